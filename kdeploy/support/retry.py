"""Repeats work that failed in a way that can pass."""

import random
import threading
from collections.abc import Callable
from typing import TypeVar

from kdeploy.support.errors import TransientError

Value = TypeVar("Value")
_MAX_PAUSE_SECONDS = 32


def retry(
    work: Callable[[], Value],
    again: Callable[[TransientError, int], bool],
    pause: float,
    stop: threading.Event | None = None,
) -> Value:
    """Call `work` until it succeeds, retrying after a TransientError for as long as `again` returns true.

    `again` gets the error and the number of tries so far. `pause` is in seconds and doubles each time.
    Setting `stop` ends the pause and raises the last error.
    """
    tries = 0
    while True:
        try:
            return work()
        except TransientError as error:
            tries += 1
            # The jitter keeps many threads from all retrying at once.
            if not again(error, tries) or (stop or threading.Event()).wait(pause * random.uniform(1, 1.5)):
                raise
            pause = min(2 * pause, _MAX_PAUSE_SECONDS)

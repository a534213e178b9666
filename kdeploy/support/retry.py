"""Repeats work that failed in a way that can pass."""

import random
import threading
from collections.abc import Callable
from typing import TypeVar

from kdeploy.support.errors import TransientError

Value = TypeVar("Value")
_LONGEST_PAUSE = 32


def retry(
    work: Callable[[], Value],
    again: Callable[[TransientError, int], bool],
    pause: float,
    stop: threading.Event | None = None,
) -> Value:
    """`again` gets the failure and the number of tries so far. `pause` doubles each time, and `stop` cuts it short."""
    tries = 0
    while True:
        try:
            return work()
        except TransientError as error:
            tries += 1
            # Uneven, so that many threads do not all come back at once.
            if not again(error, tries) or (stop or threading.Event()).wait(pause * random.uniform(1, 1.5)):
                raise
            pause = min(2 * pause, _LONGEST_PAUSE)

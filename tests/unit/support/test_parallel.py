import threading

import pytest

from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, RefusedError


def test_a_block_that_fails_lets_its_task_end_and_keeps_its_own_error():
    failing = threading.Event()

    def task():
        failing.wait()
        threading.Event().wait(0.05)
        raise KdeployError("the task's error")

    with pytest.raises(RefusedError), parallel.meanwhile(task) as future:
        failing.set()
        raise RefusedError("the block's error")
    assert future.done()


def test_a_signal_does_not_wait_for_the_task():
    release = threading.Event()
    with pytest.raises(KeyboardInterrupt), parallel.meanwhile(lambda: release.wait(30)) as future:
        raise KeyboardInterrupt
    assert not future.done()
    release.set()

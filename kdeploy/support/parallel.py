"""Runs one function over many items on a bounded number of threads."""

from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from kdeploy.support.errors import KdeployError

Item = TypeVar("Item")
Value = TypeVar("Value")


def each(function: Callable[[Item], Value], items: Iterable[Item], limit: int = 32) -> list[Value]:
    """Call the function on each item, at most `limit` at once, and return the results in order.

    The first failure in that order is raised.
    """
    pool = ThreadPoolExecutor(limit)
    try:
        return list(pool.map(function, items))
    finally:
        # Not waiting lets a signal through; closing the connections ends the threads.
        pool.shutdown(wait=False, cancel_futures=True)


def started(task: Callable[[], Value]) -> Future[Value]:
    """Start a task in the background. Its failure is raised only if `result` is called."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(task)
    pool.shutdown(wait=False)
    return future


@contextmanager
def meanwhile(task: Callable[[], Value]) -> Iterator[Future[Value]]:
    """Run a task in the background of a block. If the block fails, let the task end before the error goes on.

    This is for a task that works on hosts, which must not outlast the run's locks and its cleaning up.
    A signal does not wait.
    """
    future = started(task)
    try:
        yield future
    except KdeployError:
        wait([future])
        raise


def together(*tasks: Callable[[], Any]) -> list[Any]:
    """Run different tasks at once, and return their results in order."""
    return each(lambda task: task(), tasks, max(len(tasks), 1))


def attempt_each(
    function: Callable[[Item], Value], items: Iterable[Item], limit: int = 32
) -> list[Value | KdeployError]:
    """Work like `each`, but return an item's KdeployError in place of its result."""

    def attempt(item: Item) -> Value | KdeployError:
        try:
            return function(item)
        except KdeployError as error:
            return error

    return each(attempt, items, limit)


def outcomes(
    function: Callable[[Item], Value], items: Collection[Item], limit: int = 32
) -> list[tuple[Item, Value | KdeployError]]:
    """Work like `attempt_each`, but return each item paired with its result or error."""
    return list(zip(items, attempt_each(function, items, limit), strict=True))

"""A watch wakes a wait, and never holds one up."""

import queue
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from kdeploy.clients import watch as watching
from kdeploy.clients.watch import Watch
from kdeploy.support.errors import TransientError

FOR_EVER = 600


def watch_of(subscribe):
    return Watch(SimpleNamespace(preferred_server=SimpleNamespace(subscribe=subscribe)), ["/pods?a=b"])


def test_each_change_ends_a_pause_and_the_end_of_the_wait_ends_the_watch():
    sent = queue.SimpleQueue()
    pipe = Mock(recv=lambda _: sent.get())
    subscribe = Mock(return_value=pipe)
    with watch_of(subscribe) as watch:
        subscribe.assert_not_called()
        for data in (b"HTTP/1.1 200 OK\r\n\r\n", b'{"type": "MODIFIED"}'):
            sent.put(data)
            watch.pause(FOR_EVER)
            assert sent.empty()
    subscribe.assert_called_once_with("/pods?a=b&watch=1&resourceVersion=0")
    pipe.close.assert_called()
    sent.put(b"")


@pytest.mark.parametrize(
    "outcome", [TransientError("refused"), None, Mock(recv=lambda _: b"HTTP/1.1 403 Forbidden\r\n\r\n")]
)
def test_without_a_watch_the_wait_polls(monkeypatch, outcome):
    monkeypatch.setattr(watching, "_POLL_SECONDS_WHILE_WATCHING", FOR_EVER)
    with watch_of(subscribe := Mock(side_effect=[outcome])) as watch:
        for _ in range(20):
            watch.pause(0.005)
    subscribe.assert_called_once()

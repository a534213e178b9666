"""More time is advised only where it may help."""

from itertools import count
from unittest.mock import Mock

import pytest

from kdeploy.steps import control
from kdeploy.support.errors import KdeployError, TransientError
from tests.unit.plan.world import config_for


def remedy_after(check, monkeypatch):
    clock = count(step=5)
    monkeypatch.setattr(control, "time", Mock(monotonic=lambda: next(clock)))
    waiter = control.Control(config_for({"n1": "ecw"}), Mock())
    waiter.stopping = Mock(wait=lambda _: False)
    with pytest.raises(KdeployError) as caught:
        waiter.wait("something", check)
    return caught.value.remedy


@pytest.mark.parametrize(
    ("answers", "words"),
    [
        ((f"{number} of 500 pods" for number in count()), "raise `timeouts.component`"),
        (TransientError("no answer", code="timeout"), "raise `timeouts.component`"),
        (lambda: "/readyz answered 500: etcd failed", "did not change in the last"),
        (TransientError("refused", code="connection_refused", remedy="Start it."), "Start it."),
        (TransientError("etcdserver: mvcc: database space exceeded"), "etcd is full"),
        (lambda: "write /var/lib/etcd: no space left on device", "A disk is full"),
        (TransientError('failed calling webhook "a": timed out', code="timeout"), "webhook"),
    ],
)
def test_the_remedy_fits_what_the_wait_saw(monkeypatch, answers, words):
    remedy = remedy_after(Mock(side_effect=answers), monkeypatch)
    assert words in remedy and ("timeouts." in remedy) == ("timeouts." in words)

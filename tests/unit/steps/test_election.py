"""A lease is given up only for a process that is known to have stopped."""

from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from kdeploy.steps import election
from kdeploy.support.errors import TransientError


def lease(holder, version="1"):
    return {"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": holder}}


def patches(monkeypatch, before, after, *, node="n1", others=("n2",), is_its_own=True, stop=lambda: None):
    monkeypatch.setattr(election.health, "renewed_since_start", lambda *_: is_its_own)
    state = SimpleNamespace(nodes=[SimpleNamespace(name=name) for name in (node, *others)])
    context = SimpleNamespace(api=Mock(), state=state, starts={})
    context.api.get.side_effect = [before, after]
    with suppress(OSError), election.freeing_lease(context, "kube-scheduler", node):
        assert not context.api.patch.called
        stop()
    return [call.args[1] for call in context.api.patch.call_args_list]


def test_a_stopped_leaders_lease_is_emptied_unless_it_has_been_written_since(monkeypatch):
    assert patches(monkeypatch, lease("n1_a"), lease("n1_a", "7")) == [lease("", "7")]


@pytest.mark.parametrize(
    ("before", "after", "circumstances"),
    [
        (lease("n2_a"), lease("n2_a"), {}),
        (lease("n1_a"), lease("n2_b"), {}),
        (lease("n1_a"), lease("n1_successor"), {}),
        (lease("n1_a"), lease("n1_a"), {"is_its_own": False}),
        (lease("n1_a"), lease("n1_a"), {"stop": Mock(side_effect=OSError)}),
        (lease("x" * 63 + "_a"), lease("x" * 63 + "_a"), {"node": "x" * 64, "others": ("x" * 65,)}),
        (TransientError("no API"), lease("n1_a"), {}),
        (lease("n1_a"), TransientError("no API"), {}),
        (None, None, {}),
    ],
)
def test_any_other_lease_is_left_to_run_out(monkeypatch, before, after, circumstances):
    assert patches(monkeypatch, before, after, **circumstances) == []

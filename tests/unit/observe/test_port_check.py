"""Which UDP ports the `ports-open` check reports, on a model of a network that drops some datagrams."""

from types import SimpleNamespace

import pytest

from kdeploy.desired.model import Port
from kdeploy.observe.preflight import reach
from kdeploy.observe.preflight.port_check import PortCheck
from kdeploy.observe.preflight.ports import Flow
from tests.unit.config.helpers import NODE, config_of

PODS, SPEAKERS = Port(8472, "pod traffic", protocol="udp"), Port(7946, "speakers", protocol="udp")


@pytest.fixture
def warnings_with(monkeypatch):
    """Call it with the blocked pairs of source and port. Both sources try both ports of one target."""

    def check(blocked):
        heard = set()

        def probe(source, _, datagrams):
            dropped = {port.number for name, port in blocked if name == source}
            heard.update(token for _, number, token in datagrams if number not in dropped)
            return {}

        class Listeners:
            def __init__(self, *_):
                self.unheard = lambda tokens: set(tokens) - heard

            def close(self):
                heard.clear()

        monkeypatch.setattr(reach, "probe", probe)
        monkeypatch.setattr(reach, "Listeners", Listeners)
        peer = SimpleNamespace(
            ip="192.0.2.3", is_ours=False, facts=SimpleNamespace(device="eth0"), listener=lambda *_: None
        )
        names = ("a", "b", "target")
        flows = [Flow(source, "target", port) for source in "ab" for port in (PODS, SPEAKERS)]
        port_check = PortCheck(config_of(NODE), {name: name for name in names}, dict.fromkeys(names, peer))
        return sorted(finding.message for finding in port_check.run(flows, names))

    return check


def lost(sources, port):
    return f"nothing from {sources} arrived on port {port}, so it may be blocked"


@pytest.mark.parametrize(
    ("blocked", "expected"),
    [
        ([], []),
        ([("a", PODS)], [lost("a", PODS)]),
        ([("a", SPEAKERS), ("b", SPEAKERS)], [lost("a, b", SPEAKERS)]),
        ([("a", PODS), ("a", SPEAKERS), ("b", PODS)], [lost("a", SPEAKERS), lost("a, b", PODS)]),
    ],
)
def test_each_blocked_port_is_named_with_its_own_sources(warnings_with, blocked, expected):
    assert warnings_with(blocked) == sorted(expected)

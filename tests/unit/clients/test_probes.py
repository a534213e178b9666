"""When an API server's answer to a health check counts."""

from unittest.mock import MagicMock, Mock

import pytest

from kdeploy.clients.cluster import ClusterClients
from kdeploy.desired.components.api_server import PROBE

READY = Mock(status=200, text="ok")


def failing(*checks):
    lines = ["[+]ping ok", *(f"[-]{check} failed: reason withheld" for check in checks)]
    return Mock(status=500, text="\n".join(lines))


def probe(*replies):
    """Return the verdict on a server that gives these replies, and how often it was asked."""
    http = Mock(request=Mock(side_effect=replies))
    clients = ClusterClients({"n1": Mock(http=lambda *_: http)}, MagicMock(rke=None), (), ())
    return clients.probe("n1", PROBE), http.request.call_count


@pytest.mark.parametrize("dead_members", [0, 1, 2])
def test_a_server_that_still_tries_dead_etcd_members_is_healthy(dead_members):
    assert probe(*[failing("etcd", "etcd-readiness")] * dead_members, READY) == (None, dead_members + 1)


def test_a_server_that_reaches_no_member_is_unhealthy():
    problem = "/readyz answered 500: etcd-readiness failed: reason withheld"
    assert probe(*[failing("etcd-readiness")] * 3, READY) == (problem, 3)


@pytest.mark.parametrize("reply", [failing("shutdown"), failing("etcd", "informer-sync"), failing()])
def test_any_other_failure_counts_at_once(reply):
    problem, asked = probe(reply, READY)
    assert problem.startswith("/readyz answered 500") and asked == 1

"""Reads etcd's member list, and which members are up."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from kdeploy.clients.cluster import ClusterClients
from kdeploy.model.observed import Alarm, Member
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError

UNKNOWN = "whether etcd has a quorum is not known"
# How a member behaves that is down, or that has started and is still waiting for its peers.
_SILENCE = ("timeout", "connection_refused", "connection_closed")


class EtcdUnknownError(TransientError):
    """A member could not be asked, which says nothing about the quorum."""

    default_code = "etcd_unknown"


@dataclass(frozen=True)
class EtcdView:
    members: tuple[Member, ...]
    nodes: dict[str, str]
    """Member ID to node, for the healthy members that SSH reaches."""
    leader: str
    alarms: tuple[Alarm, ...] = ()


def read_etcd(
    clients: ClusterClients, cluster_id: str | None, nodes: Collection[str] | None = None
) -> EtcdView:
    """Raises TransientError unless some member has a quorum."""
    nodes = clients.etcd_nodes if nodes is None else nodes

    def status(node: str) -> dict[str, Any]:
        client = clients.etcd(node)
        return client.status() if client.has_quorum() else {}

    replies = dict(parallel.outcomes(status, nodes))
    statuses = {
        node: reply
        for node, reply in replies.items()
        if reply
        and not isinstance(reply, KdeployError)
        and cluster_id in (None, reply["header"]["cluster_id"])
    }
    if not statuses:
        for node, reply in replies.items():
            if isinstance(reply, KdeployError) and reply.code not in _SILENCE:
                message = f"{UNKNOWN}: {reply.message}"
                raise EtcdUnknownError(message, node=node, remedy=reply.remedy)
        raise TransientError(f"no etcd member on {', '.join(nodes) or 'any host'} has a quorum")
    healthy = {reply["header"]["member_id"]: node for node, reply in statuses.items()}
    witness = next(iter(statuses))

    def member(entry: dict[str, Any]) -> Member:
        learner = entry.get("isLearner", False)
        # SSH may fail to a member that its peers still reach.
        addresses = [] if learner else [urlsplit(url).hostname for url in entry.get("clientURLs", ())]
        up = entry["ID"] in healthy or any(
            _answers_as(clients, witness, a, entry["ID"]) for a in addresses if a
        )
        return Member(entry["ID"], entry.get("name", ""), entry["peerURLs"][0], learner, up and not learner)

    members = parallel.each(member, clients.etcd(witness).member_list()["members"])
    alarms = clients.etcd(witness).alarms() if statuses[witness].get("errors") else ()
    leader = statuses[witness].get("leader", "")
    return EtcdView(tuple(sorted(members, key=lambda m: m.name)), healthy, leader, alarms)


def _answers_as(clients: ClusterClients, witness: str, address: str, member_id: str) -> bool:
    client = clients.etcd(witness, address)
    try:
        return client.is_healthy() and client.status()["header"]["member_id"] == member_id
    except TransientError:
        return False

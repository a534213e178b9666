"""Reads etcd's member list, and which members are up."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from kdeploy.clients.cluster import ClusterClients
from kdeploy.model.observed import Alarm, Member
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError

UNKNOWN = "cannot tell whether etcd has a quorum"
# How a member behaves that is down, or that has started and is still waiting for its peers.
_DOWN_ERROR_CODES = ("timeout", "connection_refused", "connection_closed")


class EtcdUnknownError(TransientError):
    """A member could not be asked, which says nothing about the quorum."""

    default_code = "etcd_unknown"


@dataclass(frozen=True)
class EtcdView:
    """etcd's members, leader and alarms, as reported by a member that has quorum."""

    members: tuple[Member, ...]
    nodes: dict[str, str]
    """Member ID to node, for the healthy members that SSH reaches."""
    leader: str
    alarms: tuple[Alarm, ...] = ()


def read_etcd(
    clients: ClusterClients, cluster_id: str | None, nodes: Collection[str] | None = None
) -> EtcdView:
    """Ask the etcd nodes for the member list and each member's health.

    Members of a cluster other than `cluster_id` are ignored. Raises TransientError unless some member has
    quorum, and EtcdUnknownError if a member could not be asked.
    """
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
            if isinstance(reply, KdeployError) and reply.code not in _DOWN_ERROR_CODES:
                message = f"{UNKNOWN}: {reply.message}"
                raise EtcdUnknownError(message, node=node, remedy=reply.remedy)
        raise TransientError(f"no etcd member on {', '.join(nodes) or 'any host'} has a quorum")
    healthy = {reply["header"]["member_id"]: node for node, reply in statuses.items()}
    witness = next(iter(statuses))

    def member(entry: dict[str, Any]) -> Member:
        learner = entry.get("isLearner", False)
        # SSH may fail to a member that its peers still reach.
        addresses = [] if learner else [urlsplit(url).hostname for url in entry.get("clientURLs", ())]
        is_up = entry["ID"] in healthy or any(
            _is_healthy_member_at(clients, witness, address, entry["ID"]) for address in addresses if address
        )
        return Member(
            entry["ID"], entry.get("name", ""), entry["peerURLs"][0], learner, is_up and not learner
        )

    members = parallel.each(member, clients.etcd(witness).member_list()["members"])
    alarms = clients.etcd(witness).alarms() if statuses[witness].get("errors") else ()
    leader = statuses[witness].get("leader", "")
    return EtcdView(tuple(sorted(members, key=lambda m: m.name)), healthy, leader, alarms)


def _is_healthy_member_at(clients: ClusterClients, witness: str, address: str, member_id: str) -> bool:
    """Return whether a healthy member with this ID answers at `address`, when asked from the node `witness`."""
    client = clients.etcd(witness, address)
    try:
        return client.is_healthy() and client.status()["header"]["member_id"] == member_id
    except TransientError:
        return False

"""Volumes that exist only on nodes that are leaving."""

from collections.abc import Iterable

from kdeploy.engine.host_observations import HostObservations
from kdeploy.model.observed import Json
from kdeploy.state.model import NodeRecord


def stranded(observations: HostObservations, nodes_that_go: Iterable[NodeRecord]) -> list[str]:
    """List the claims whose local volumes are on these nodes, each with its node."""
    leaving = {record.name for record in nodes_that_go if record.joined}
    volumes = observations.clients.api.items("/api/v1/persistentvolumes") if leaving else []
    homes = ((volume["spec"].get("claimRef"), _nodes_of(volume)) for volume in volumes)
    return sorted(
        f"{claim['namespace']}/{claim['name']} on {min(nodes)}"
        for claim, nodes in homes
        if claim and nodes and nodes <= leaving
    )


def _nodes_of(volume: Json) -> set[str]:
    """Return the nodes that a volume is bound to."""
    terms = volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ())
    rules = (
        rule for term in terms for rule in (*term.get("matchExpressions", ()), *term.get("matchFields", ()))
    )
    named = (rule for rule in rules if rule["key"] in ("kubernetes.io/hostname", "metadata.name"))
    return {node for rule in named if rule["operator"] == "In" for node in rule["values"]}

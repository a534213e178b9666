"""The cluster as it runs, which is all that maintenance concerns. Pending edits are left for `up`."""

from collections.abc import Collection, Iterable

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.components import api_server
from kdeploy.desired.components.declaration import Tier
from kdeploy.desired.components.registry import COMPONENTS, components_of
from kdeploy.engine import node_names
from kdeploy.engine.desired_cluster import worker_batch
from kdeploy.engine.host_observations import observe_recorded
from kdeploy.engine.node_specs import node_specs
from kdeploy.engine.session import Session
from kdeploy.model.observed import member_name
from kdeploy.observe.etcd import read_etcd
from kdeploy.state.model import names_with
from kdeploy.support.errors import InputError, KdeployError, RefusedError


class Running:
    """The observed cluster, and the nodes that a maintenance command was given."""

    def __init__(self, session: Session, names: Iterable[str] = ()) -> None:
        """Observe the cluster. Without `names`, every node is chosen."""
        session.require_state()
        session.check_takeover()
        chosen = node_names.resolve(session, names, joined_only=True)
        self.session = session
        self.observations = observations = observe_recorded(session, check_settings=False)
        self.records = {record.name: record for record in observations.staying if record.joined}
        self.chosen = chosen or tuple(self.records)
        self.batch = worker_batch(session.config, self.records.values())
        specs = node_specs(session.config, observations.state, observations)
        self.specs = {name: spec for name, spec in specs.items() if name in self.records}

    def components_on(self, name: str) -> list[str]:
        """Return the names of the components that a node should run."""
        return [component.name for component in components_of(self.session.config, self.records[name].roles)]

    def require_up(self, nodes: Iterable[str]) -> None:
        """Refuse if any of the nodes did not answer."""
        for name in filter(self.observations.absent.__contains__, nodes):
            error = self.observations.absent[name]
            remedy = (
                f"{error.remedy or 'Bring the host back up.'} To skip this node, name only the other nodes."
            )
            raise RefusedError(
                f"this host is down: {error.message}", code="host_down", node=name, remedy=remedy
            )

    def require_peers(self, component: str, stopping: Collection[str], excused: Collection[str] = ()) -> None:
        """Refuse to stop a component on each of `stopping` in turn, unless its other copies work."""
        tier = COMPONENTS[component].tier
        role = {Tier.DATASTORE: Role.ETCD, Tier.API: Role.CONTROLPLANE}.get(tier)
        copies = names_with(role, self.records.values()) if role else []
        if not (affected := set(copies) & set(stopping)):
            return
        healthy = self._healthy_members(copies) if tier is Tier.DATASTORE else self._healthy_servers(copies)
        for name in copies:
            if name not in healthy and name not in excused and affected != {name}:
                raise RefusedError(
                    f"{component} is down on this node, so it is not safe to stop {component} on another node",
                    code="quorum" if tier is Tier.DATASTORE else "host_down",
                    node=name,
                    remedy=f"Repair the node with `kdeploy up`, or run `kdeploy remove-node {name}`.",
                )

    def _healthy_servers(self, nodes: list[str]) -> set[str]:
        clients = self.observations.clients
        return {name for name in nodes if name in self.specs and clients.is_healthy(name, api_server.PROBE)}

    def _healthy_members(self, nodes: list[str]) -> set[str]:
        """Return the nodes whose etcd member is healthy, or, if etcd cannot be read, is running."""
        clients, reached = self.observations.clients, [name for name in nodes if name in self.specs]
        try:
            members = read_etcd(clients, self.observations.state.etcd_cluster_id).members
        except KdeployError:
            return {name for name in reached if self.observations.seen[name].runs(layout.ETCD)}
        return {name for name in reached if any(m.healthy and m.name == member_name(name) for m in members)}


def component_named(word: str, *others: str) -> str:
    """Return the component that a word means: its container's name, or its key under `services`."""
    known = {c.service: name for name, c in COMPONENTS.items()} | {
        name: name for name in (*COMPONENTS, *others)
    }
    if word.lower() not in known:
        raise InputError(
            f"there is no component {word!r}", remedy=f"Give one of {', '.join((*COMPONENTS, *others))}."
        )
    return known[word.lower()]

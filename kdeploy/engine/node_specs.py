"""The one producer of specs: what each node should run, given configurations, a state and the hosts' facts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from kdeploy.config import ClusterConfig, Node, Role
from kdeploy.desired import certificates, node
from kdeploy.desired.inputs import ClusterInputs, NodeInputs
from kdeploy.desired.model import Container, NodeSpec, Setup
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.missing_values import NO_CERTIFICATE, placeholders_in
from kdeploy.model.observed import HostSeen
from kdeploy.pki.certificates import KeyPair
from kdeploy.state import history
from kdeploy.state.model import NodeRecord, State

Part = TypeVar("Part", Container, Setup)
_NO_CERTIFICATE = KeyPair(NO_CERTIFICATE, NO_CERTIFICATE)


def node_specs(
    config: ClusterConfig, state: State, observations: HostObservations, role: Role | None = None
) -> dict[str, NodeSpec]:
    """Describe each staying node that answered, or those with `role`, as it is to run under `state`.

    If the observations carry applied configurations, each part comes from the revision that it runs, and
    `config` is not used.
    """
    records = [
        r for r in observations.staying if r.name in observations.seen and (not role or role in r.roles)
    ]
    if not observations.configs:
        cluster = ClusterInputs(config, state, observations.staying)
        return {
            r.name: _describe(
                cluster, r, observations.entries.get(r.name), observations, observations.revision
            )
            for r in records
        }
    revisions = {n: _Revision(n, c, state, observations) for n, c in observations.configs.items()}
    present = observations.fallback
    fallback = _Revision(observations.revision, present, state, observations) if present else None
    return {r.name: _as_applied(r, state, observations.seen[r.name], revisions, fallback) for r in records}


class _Revision:
    """Describes nodes under one applied configuration."""

    def __init__(
        self, number: int, config: ClusterConfig, state: State, observations: HostObservations
    ) -> None:
        self._number, self._observations = number, observations
        self._cluster = ClusterInputs(config, state, observations.staying)
        self._by_name = {entry.name: entry for entry in config.nodes}
        self._by_login = {(entry.address, entry.port): entry for entry in config.nodes}

    def describe(self, record: NodeRecord) -> NodeSpec:
        entry = (
            self._by_name.get(record.name)
            or self._by_login.get((record.login.address, record.login.port))
            or self._observations.entries.get(record.name)
        )
        # The state's certificates follow the newest revision, which may have dropped a component of this one.
        needed = dict.fromkeys(certificates.node_requests(self._cluster, record), _NO_CERTIFICATE)
        completed = record.but(certificates=needed | record.certificates)
        spec = _describe(self._cluster, completed, entry, self._observations, self._number)
        return replace(spec, record=record)


def _describe(
    cluster: ClusterInputs,
    record: NodeRecord,
    entry: Node | None,
    observations: HostObservations,
    revision: int,
) -> NodeSpec:
    """Describe a node under one configuration, and mark each of its parts with that revision."""
    spec = node.describe(NodeInputs(cluster, record, entry, observations.seen[record.name].facts))
    return replace(
        spec,
        containers={name: replace(part, revision=revision) for name, part in spec.containers.items()},
        setups={name: replace(part, revision=revision) for name, part in spec.setups.items()},
    )


def _as_applied(
    record: NodeRecord,
    state: State,
    seen: HostSeen,
    revisions: Mapping[int, _Revision],
    fallback: _Revision | None,
) -> NodeSpec:
    """Describe a node from its own revision, but for the parts that an unfinished `up` has brought further."""
    own = history.revision_number(state, record)
    stamps = {name: history.revision_number(state, record, stamp) for name, stamp in seen.revisions.items()}
    specs = {number: revisions[number].describe(record) for number in sorted({own, *stamps.values()})}
    containers = _stamped_parts({n: spec.containers for n, spec in specs.items()}, own, stamps)
    setups = _stamped_parts({n: spec.setups for n, spec in specs.items()}, own, stamps)
    if fallback:
        present = fallback.describe(record)
        if not (record.joined and seen.setups):  # a new host has no applied value to keep
            containers, setups = dict(present.containers), dict(present.setups)
        containers = {n: present.containers[n] if placeholders_in(c) else c for n, c in containers.items()}
    unknown = frozenset(name for name, setup in setups.items() if placeholders_in(setup))
    return replace(specs[own], containers=containers, setups=setups, left_alone=unknown)


def _stamped_parts(
    by_revision: Mapping[int, Mapping[str, Part]], own: int, stamps: Mapping[str, int]
) -> dict[str, Part]:
    """Take each part from the revision that its host has recorded for it, and the others from the node's own."""
    parts = dict(by_revision[own])
    for number, newer in by_revision.items():
        parts |= {name: part for name, part in newer.items() if stamps.get(name) == number}
    return parts

"""Observes every host that a run concerns, and settles which nodes stay and which leave."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from kdeploy.clients.cluster import ClusterClients
from kdeploy.clients.host import Host
from kdeploy.config import ClusterConfig, Node, Role
from kdeploy.desired import issuing, layout
from kdeploy.engine import logins, state_copies
from kdeploy.engine.applied_config import AppliedConfig
from kdeploy.engine.custom_encryption import with_dropped_config
from kdeploy.engine.session import Session
from kdeploy.engine.user_sources import UserSources
from kdeploy.model.cluster_name import name_from_path
from kdeploy.model.observed import HostSeen
from kdeploy.pki.outside import CertDir
from kdeploy.plan import clocks, guards, next_state, versions
from kdeploy.plan.membership import Listing, Membership, OutsideLimitError, Sighting, match, recorded
from kdeploy.state import history
from kdeploy.state.model import NodeRecord, State, names_with, place_of
from kdeploy.support.errors import InputError, KdeployError, RefusedError, combine


@dataclass(frozen=True)
class HostObservations:
    state: State
    """As the run will record it."""
    membership: Membership
    hosts: Mapping[str, Host]
    seen: Mapping[str, HostSeen]
    entries: Mapping[str, Node]
    absent: Mapping[str, KdeployError]
    """Why each node that should have answered did not."""
    unlisted: tuple[str, ...] = ()
    """Nodes that cluster.yml does not list, and that stay all the same."""
    outside: tuple[str, ...] = ()
    """Workers outside the limit, which were not asked."""
    revision: int = 0
    """The revision that this run applies to its nodes, if it applies one."""
    sources: UserSources | None = None
    """The cluster file's manifests and charts, if the run has read them already."""
    applied: AppliedConfig | None = None
    """What the run works from, unless that is the cluster file."""
    configs: Mapping[int, ClusterConfig] = field(default_factory=dict)
    """With `applied`: the configuration of each revision that a part of some node runs."""
    fallback: ClusterConfig | None = None
    """In a restore: the configuration for new hosts, and for containers whose applied values are gone."""

    def with_records(self, change: Callable[[NodeRecord], NodeRecord]) -> "HostObservations":
        """Return these observations with each node's record changed, in the state and in the membership."""
        staying, leaving, replaced = (
            tuple(map(change, records))
            for records in (self.staying, self.membership.leaving, self.membership.replaced)
        )
        return replace(
            self,
            state=self.state.but(nodes=tuple(map(change, self.state.nodes))),
            membership=replace(self.membership, staying=staying, leaving=leaving, replaced=replaced),
        )

    def working_from(self, applied: AppliedConfig) -> "HostObservations":
        """Return these observations with the applied configurations that their nodes run."""
        numbers = {
            history.revision_number(self.state, record, stamp)
            for record in self.membership.everyone
            if record.name in self.seen
            for stamp in {0, *self.seen[record.name].revisions.values()}
        }
        return replace(self, applied=applied, configs={n: applied.config_of(n) for n in numbers})

    @property
    def staying(self) -> tuple[NodeRecord, ...]:
        return self.membership.staying

    @cached_property
    def own(self) -> dict[str, HostSeen]:
        """The hosts that hold their nodes. A removed host that was listed again is not among them."""
        records = {record.name: record for record in self.membership.everyone}
        return {
            name: seen
            for name, seen in self.seen.items()
            if (is_host_of(records[name], seen) if seen.facts.identity else self.state.is_converting)
        }

    def running(self, container: str) -> list[str]:
        """List the nodes on which this container runs."""
        return [name for name, seen in self.own.items() if seen.runs(container)]

    @cached_property
    def clients(self) -> ClusterClients:
        """The clients of etcd and the API. They try staying nodes first, which still answer when the run ends."""

        def nodes(role: Role, container: str) -> list[str]:
            staying = [name for name in names_with(role, self.staying) if name in self.hosts]
            return list(dict.fromkeys(staying + self.running(container)))

        api_nodes, etcd_nodes = nodes(Role.CONTROLPLANE, layout.API_SERVER), nodes(Role.ETCD, layout.ETCD)
        return ClusterClients(self.hosts, self.state, api_nodes, etcd_nodes)

    @property
    def state_holders(self) -> list[str]:
        """The nodes that keep a copy of the state. An etcd host puts its copy into each recurring snapshot."""
        return [r.name for r in self.membership.everyone if r.is_critical and r.name in self.hosts]


def observe_listed(
    session: Session, cert_dir: Path | None = None, outside: Mapping[str, NodeRecord] | None = None
) -> HostObservations:
    """Observe the nodes that cluster.yml lists, as `up` does. `outside` are workers not to ask, by entry name."""
    listings = _listings(session, (), outside or {})
    _check_own_clock(listings)
    failures = [
        (listing.entry, listing.sighting)
        for listing in listings
        if isinstance(listing.sighting, KdeployError)
    ]
    if blocking := [error for entry, error in failures if _is_founding(session) and entry.is_critical]:
        raise combine(blocking)
    state = next_state.with_settings(session.config, session.store.state)
    if not session.store.state:
        state = state.but(default_name=name_from_path(session.files.state))
    supplied = CertDir(cert_dir) if cert_dir else None
    if supplied:
        state = issuing.with_outside_authorities(state, supplied, is_new=not session.store.state)
    issuing.check_authorities(state)
    state, membership = next_state.with_nodes(session.config, state, listings, supplied)
    lost = [error for entry, error in failures if Role.CONTROLPLANE in entry.roles]
    if len(lost) == sum(Role.CONTROLPLANE in entry.roles for entry in session.config.nodes):
        raise combine(lost)
    state = logins.pinning_jump_hosts(session.config, state, session.pool.bastion_keys())
    return _complete(session, state, membership, listings)


def observe_recorded(
    session: Session, removing: Collection[str] = (), *, check_settings: bool = True
) -> HostObservations:
    """Observe the nodes that the state records. Those whose names are in `removing` leave."""
    listings = [listing for listing in _listings(session, removing, {}) if listing.record]
    state = session.require_state()
    if session.may_change:
        _check_own_clock(listings)
    if check_settings:
        guards.check_fixed(state.fixed, guards.fixed_settings(session.config))
        state = versions.unless_withdrawn(state, session.config.kubernetes_version)
    named = {item.record.host_id for item in listings if item.record and item.entry.name in removing}
    named |= {r.host_id for r in state.nodes if r.name in removing}
    newest = {record.name: record for record in state.nodes}
    membership = Membership(
        staying=tuple(sorted((r for r in newest.values() if r.host_id not in named), key=lambda r: r.name)),
        leaving=tuple(record for record in newest.values() if record.host_id in named),
        replaced=tuple(record for record in state.nodes if newest[record.name] is not record),
    )
    if session.applied:
        return _complete(session, state, membership, listings, follows_file=False).working_from(
            session.applied
        )
    return _complete(session, state, membership, listings, follows_file=check_settings)


def observe_joining(session: Session, cert_dir: Path | None) -> HostObservations:
    """Observe the recorded nodes, which stay as they are, and the session's own entries, which join."""
    state, joining = session.require_state(), {entry.name for entry in session.own_entries}
    listings = [item for item in _listings(session, (), {}) if item.record or item.entry.name in joining]
    _check_own_clock(listings)
    new = [item for item in listings if item.entry.name in joining]
    if failures := [item.sighting for item in new if isinstance(item.sighting, KdeployError)]:
        raise combine(failures)
    for listing in new:
        _refuse_changed_node(listing)
    others = {record.name: record for record in state.nodes if record.name not in joining}
    unchanged = [Listing(session.pool.entry_for(r), OutsideLimitError(r), r) for r in others.values()]
    # The state's certificates follow the newest revision, finished or not.
    config = session.applied.newest_config if session.applied else session.config
    supplied = CertDir(cert_dir) if cert_dir else None
    issuing.check_authorities(state)
    state, membership = next_state.with_nodes(config, state, [*unchanged, *new], supplied)
    state = logins.pinning_jump_hosts(session.config, state, session.pool.bastion_keys())
    return _complete(session, state, membership, listings, follows_file=False)


def _refuse_changed_node(listing: Listing) -> None:
    """Refuse a joining host that is a node already, unless it is as its entry says. Only `up` changes a node."""
    entry, node = listing.entry, listing.record
    wanted = (entry.name, place_of(entry.address, entry.port), entry.roles)
    if (
        node
        and (node.joined or node.name != entry.name)
        and (node.name, node.login.place, node.roles) != wanted
    ):
        roles = ",".join(sorted(node.roles))
        raise InputError(
            f"this host is already the node {node.name} at {node.login.place}, with the roles {roles}",
            code="duplicate_host",
            node=entry.name,
            remedy="To change its address or its roles, edit its entry in cluster.yml and run `kdeploy up`.",
        )


def _check_own_clock(listings: Sequence[Listing]) -> None:
    clocks.check_own_clock([item.sighting for item in listings if isinstance(item.sighting, HostSeen)])


def _is_founding(session: Session) -> bool:
    """Whether the cluster has yet to start for the first time."""
    state = session.store.state
    return not (state and state.has_started)


def _listings(
    session: Session, removing: Collection[str], outside: Mapping[str, NodeRecord]
) -> list[Listing]:
    """Observe the hosts of the configuration's entries, and match each entry to its node."""
    entries, state = session.config.nodes, session.store.state
    asked = iter(session.pool.observe([entry for entry in entries if entry.name not in outside]))
    sightings = [OutsideLimitError(outside[e.name]) if e.name in outside else next(asked) for e in entries]
    pairs = list(zip(entries, sightings, strict=True))
    for entry, sighting in pairs:
        # A changed host key or a bad key file stops the run, unless that host is the one being removed.
        if isinstance(sighting, InputError | RefusedError):
            record = recorded(entry, state.nodes) if state else None
            if not (entry.name in removing or (record and record.name in removing)):
                raise sighting
    _check_fresh(session, {entry.name: sighting for entry, sighting in pairs})
    holders = {
        entry.name: session.pool.host(entry)
        for entry, seen in pairs
        if isinstance(seen, HostSeen) and layout.STATE_COPY in seen.files
    }
    state_copies.require_agreement(session, holders)
    return match(entries, sightings, state)


def _check_fresh(session: Session, sightings: Mapping[str, Sighting]) -> None:
    """Refuse to go on if a host has a newer copy of the state than the local file."""
    copies = {
        name: seen.state_copy
        for name, seen in sightings.items()
        if isinstance(seen, HostSeen) and seen.state_copy
    }
    if session.store.header:
        guards.check_fresh(session.store.header, copies)


def _complete(
    session: Session,
    state: State,
    membership: Membership,
    listings: Sequence[Listing],
    follows_file: bool = True,
) -> HostObservations:
    """Also observe the recorded nodes that have no entry, and put all observations together."""
    pool = session.pool
    entries = {listing.name: listing.entry for listing in listings}
    sightings = {listing.name: listing.sighting for listing in listings}
    unlisted = [record for record in membership.everyone if record.name not in entries]
    contacts = {record.name: pool.entry_for(record) for record in unlisted}
    blank = set()
    for record, sighting in zip(unlisted, pool.observe(list(contacts.values())), strict=True):
        if isinstance(sighting, HostSeen) and not is_host_of(record, sighting):
            blank.add(record.name)
            sighting = KdeployError(
                f"the host at {record.login.address} is no longer this node", node=record.name
            )
        sightings[record.name] = sighting
    _check_fresh(session, sightings)

    seen = {name: sighting for name, sighting in sightings.items() if isinstance(sighting, HostSeen)}
    outside = tuple(name for name, sighting in sightings.items() if isinstance(sighting, OutsideLimitError))
    excused = {*outside, *(record.name for record in membership.leaving)}
    observations = HostObservations(
        state=state,
        membership=replace(membership, blank=frozenset(blank)),
        hosts={name: pool.host(contacts.get(name) or entries[name]) for name in seen},
        seen=seen,
        entries=entries,
        absent={
            name: s for name, s in sightings.items() if isinstance(s, KdeployError) and name not in excused
        },
        unlisted=tuple(name for name in contacts if name not in excused),
        outside=outside,
    )
    if not follows_file:
        return observations
    return replace(
        observations, state=with_dropped_config(session.config, state, observations.hosts, observations.own)
    )


def is_host_of(record: NodeRecord, seen: HostSeen) -> bool:
    """Return whether a host carries this node's ID."""
    return seen.facts.identity is not None and seen.facts.identity.host_id == record.host_id

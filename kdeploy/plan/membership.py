"""Matches cluster.yml's entries to the state's nodes, by what their hosts say they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kdeploy.config import Node
from kdeploy.model.observed import HostSeen
from kdeploy.state.model import NodeRecord, State, place_of
from kdeploy.support.errors import InputError, KdeployError, RefusedError

Sighting = HostSeen | KdeployError


class OutsideLimitError(KdeployError):
    """Stands for a worker that was not observed, as it is outside `--limit`. It stays as it is recorded."""

    def __init__(self, record: NodeRecord) -> None:
        super().__init__("the node is outside --limit", node=record.name)
        self.record = record


@dataclass(frozen=True)
class Listing:
    """An entry of cluster.yml, and the node that it turned out to be."""

    entry: Node
    sighting: Sighting
    record: NodeRecord | None

    @property
    def name(self) -> str:
        return self.record.name if self.record else self.entry.name


@dataclass(frozen=True)
class Membership:
    """Which nodes stay, leave or are replaced in a run."""

    staying: tuple[NodeRecord, ...]
    leaving: tuple[NodeRecord, ...] = ()
    replaced: tuple[NodeRecord, ...] = ()
    """Nodes that are gone, and whose name a new host takes."""
    blank: frozenset[str] = frozenset()
    """Leaving nodes whose address answers with no trace of them, so there is nothing to clean."""

    @property
    def everyone(self) -> tuple[NodeRecord, ...]:
        return *self.staying, *self.leaving

    def was_reinstalled(self, replaced: NodeRecord) -> bool:
        """Whether a replaced node's successor has its very addresses, so that nothing is left of it.

        The SSH address alone may be a name or a floating address that has moved to another machine.
        """
        return any((r.login.place, r.ip) == (replaced.login.place, replaced.ip) for r in self.staying)


class Records:
    """An index of the state's nodes, by name and by SSH address."""

    def __init__(self, records: Sequence[NodeRecord]) -> None:
        # The newest wins: while a node is being replaced, two records share a name.
        self._by_name = {record.name: record for record in records}
        self._by_login = {(record.login.address, record.login.port): record for record in records}

    def find(self, entry: Node) -> NodeRecord | None:
        """Return the node that an entry stands for, as far as one can tell without asking its host."""
        return self._by_name.get(entry.name) or self._by_login.get((entry.address, entry.port))


def recorded(entry: Node, records: Sequence[NodeRecord]) -> NodeRecord | None:
    """Return the node that one entry stands for. To look up many, use `Records`."""
    return Records(records).find(entry)


def match(entries: Sequence[Node], sightings: Sequence[Sighting], state: State | None) -> list[Listing]:
    """Pair each entry with its node in the state, or with none if it is new. Refuse duplicate hosts."""
    _reject_duplicate_hosts(entries, sightings)
    records = state.nodes if state else ()
    by_id = {record.host_id: record for record in records}
    pairs = list(zip(entries, sightings, strict=True))

    def identify(entry: Node, sighting: Sighting) -> NodeRecord | None:
        if isinstance(sighting, OutsideLimitError):
            return sighting.record
        return _match_by_identity(entry, sighting, state, by_id) if isinstance(sighting, HostSeen) else None

    identified = [identify(entry, sighting) for entry, sighting in pairs]
    taken = {record.host_id for record in identified if record}
    unclaimed = [record for record in records if record.host_id not in taken]
    listings = []
    for (entry, sighting), record in zip(pairs, identified, strict=True):
        if not record and (record := _match_by_name_or_address(entry, sighting, unclaimed, state)):
            unclaimed.remove(record)
        listings.append(Listing(entry, sighting, record))
    _reject_shared_names(listings)
    return listings


def _match_by_identity(
    entry: Node, seen: HostSeen, state: State | None, by_id: Mapping[str, NodeRecord]
) -> NodeRecord | None:
    """Return the node that a host's identity file names, or None if the host is blank or retired.

    Refuse a host that belongs to another cluster, is unknown to the state, or has another name or host key.
    """
    identity = seen.facts.identity
    if not identity:
        return None
    state = require_own_cluster(entry, identity.cluster_id, state)
    if identity.host_id in state.retired_hosts:
        return None
    if not (record := by_id.get(identity.host_id)):
        raise RefusedError(
            "the state file is out of date: this host was added by a later run",
            code="state_stale",
            node=entry.name,
            remedy="Get the newer state file, or run `kdeploy state recover`.",
        )
    if entry.name not in (record.name, entry.address.lower()):
        raise RefusedError(
            f"this host is the live node {record.name}, and Kubernetes cannot rename a node",
            code="rename",
            node=entry.name,
            remedy=f"Restore the old name in cluster.yml, or run `kdeploy remove-node {record.name}` and "
            "add the host again under the new name.",
        )
    # At a new address, or before the state was recovered, the connection could not know which key to expect.
    if not entry.host_key and seen.host_key not in (record.host_key, state.trusted_host_keys.get(entry.name)):
        raise RefusedError(
            f"this host identifies itself as {record.name}, but its SSH host key differs from the recorded one",
            code="host_key_changed",
            node=entry.name,
            remedy=f"If the key was changed on purpose, run `kdeploy trust {entry.name}`.",
        )
    return record


def require_own_cluster(entry: Node, cluster_id: str, state: State | None) -> State:
    """Refuse a host whose identity names a cluster other than the state's. Return the state."""
    if not state:
        raise RefusedError(
            "this host is part of a cluster, but there is no state file",
            code="state_missing",
            node=entry.name,
            remedy="Run `kdeploy state recover` to fetch the copy from the control-plane hosts. If that "
            f"cluster no longer exists, clean this host with `{_reset(entry)}`.",
        )
    if cluster_id != state.cluster_id:
        raise RefusedError(
            f"this host belongs to another cluster ({cluster_id})",
            code="foreign_host",
            node=entry.name,
            remedy="Check the node's address. To move the host to this cluster, first run "
            "`kdeploy remove-node` or `kdeploy remove` for the other cluster. "
            f"If that cluster no longer exists, run `{_reset(entry)}`.",
        )
    return state


def _reset(entry: Node) -> str:
    return f"kdeploy reset-host {place_of(entry.address, entry.port)} --yes"


def _match_by_name_or_address(
    entry: Node, sighting: Sighting, unclaimed: Sequence[NodeRecord], state: State | None
) -> NodeRecord | None:
    """Return the node of an entry whose host gave no identity, going by its name and address."""
    record = recorded(entry, unclaimed)
    if not isinstance(sighting, HostSeen):
        return record or next((other for other in unclaimed if other.ip == entry.internal_address), None)
    if not record or not state or sighting.facts.identity or record.host_id in state.retired_hosts:
        return None
    # It was imported, or a run ended between recording this host and writing its identity on it.
    same_place = (record.name, record.login.address) == (entry.name, entry.address)
    return record if same_place and (state.is_converting or not record.joined) else None


def _reject_duplicate_hosts(entries: Sequence[Node], sightings: Sequence[Sighting]) -> None:
    """Refuse two entries with the same machine, internal address or identity."""
    first = {s.record.ip: s.record.name for s in sightings if isinstance(s, OutsideLimitError)}
    for entry, seen in zip(entries, sightings, strict=True):
        if not isinstance(seen, HostSeen):
            continue
        marks = {
            seen.facts.machine: ("are the same machine", "Remove one of the two entries."),
            seen.facts.ip: (
                f"have the same internal address, {seen.facts.ip}",
                "Give each node its own `internal_address`.",
            ),
        }
        if seen.facts.identity:
            marks[seen.facts.identity.host_id] = (
                "have the same kdeploy host ID, so they are copies of one disk",
                "Reinstall the cloned host, or remove it from cluster.yml.",
            )
        for mark, (problem, remedy) in marks.items():
            if mark and first.setdefault(mark, entry.name) != entry.name:
                message = f"{first[mark]} and {entry.name} {problem}"
                raise InputError(message, code="duplicate_host", node=entry.name, remedy=remedy)


def _reject_shared_names(listings: Sequence[Listing]) -> None:
    """Refuse two hosts that would have the same node name."""
    first: dict[str, Listing] = {}
    for listing in listings:
        if (other := first.setdefault(listing.name, listing)) is not listing:
            raise InputError(
                f"the hosts at {other.entry.address} and {listing.entry.address} would both have this node name",
                code="duplicate_host",
                node=listing.name,
                remedy="A node keeps its name when its address changes. Give the new host a `hostname_override`.",
            )

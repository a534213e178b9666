"""The hosts' copies of the state, and what they say of the local file."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.engine.session import Session
from kdeploy.model.events import Notice
from kdeploy.model.observed import HostSeen
from kdeploy.state import codec
from kdeploy.state.model import Header, State
from kdeploy.state.store import Store
from kdeploy.support.errors import RefusedError


@dataclass(frozen=True)
class Copy:
    node: str
    header: Header
    state: State
    content: bytes


def read(session: Session, holders: Mapping[str, Host]) -> list[Copy]:
    """Read the hosts' copies of the state, and warn of each that is damaged."""
    copies = []
    for node, host in holders.items():
        content = host.root.run(f"cat {layout.STATE_COPY}", repeatable=True).encode()
        try:
            header, state = codec.decode(content, f"the copy on {node}", session.store.passphrase)
        except RefusedError as error:
            if error.code != "state_unreadable":
                raise
            session.control.warn(error.message, node)
        else:
            copies.append(Copy(node, header, state, content))
    return copies


def newest(copies: list[Copy]) -> Copy:
    """Return the newest copy. Of equally new ones, take the one that most hosts have."""
    votes = Counter(copy.content for copy in copies)
    return max(copies, key=lambda copy: (copy.header.generation, votes[copy.content]))


def contradict(store: Store, copies: list[Copy]) -> bool:
    """Whether a local file of format 1, which has no checksum, differs from every host's copy of its generation."""
    if not store.header or store.header.format > 1:
        return False
    twins = [copy.state for copy in copies if copy.header.revisions[0] == store.header.revisions[0]]
    return bool(twins) and codec.decode(store.content, str(store.path), store.passphrase)[1] not in twins


def require_agreement(session: Session, holders: Mapping[str, Host]) -> None:
    """Refuse a local file of format 1 that the hosts' copies contradict."""
    store = session.store
    if store.header and store.header.format == 1 and contradict(store, read(session, holders)):
        raise codec.unreadable(
            str(store.path), "has been damaged or edited: the hosts' copies differ from it"
        )


def fetch_newest(session: Session, *, keep: bool = True) -> list[HostSeen]:
    """Take the hosts' newest readable copy, unless the local state descends from it. `keep` writes it here."""
    store, entries = session.store, session.config.nodes
    pairs = [
        (e, seen)
        for e, seen in zip(entries, session.pool.observe(entries), strict=True)
        if isinstance(seen, HostSeen)
    ]
    clusters = {seen.facts.identity.cluster_id for _, seen in pairs if seen.facts.identity}
    if len(clusters | ({store.header.cluster_id} if store.header else set())) > 1:
        raise RefusedError(
            "the listed hosts and the state file do not all belong to one cluster",
            code="foreign_host",
            remedy="Check the addresses in cluster.yml. If the state file belongs to another cluster, move it away.",
        )
    holders = {
        entry.name: session.pool.host(entry)
        for entry, seen in pairs
        if layout.STATE_COPY in seen.files and seen.facts.identity
    }
    if copies := read(session, holders):
        copy = newest(copies)
        header = copy.header
        if store.header and store.header.descends_from(header) and not contradict(store, copies):
            session.control.emit(Notice("the state file is already as new as the hosts' copies"))
        else:
            store.use(copy.content, f"the copy on {copy.node}")
            if keep:
                store.replace(copy.content)
            verb = "recovered" if keep else "using the hosts' state of"
            session.control.emit(Notice(f"{verb} generation {header.generation}, written by {header.writer}"))
    return [seen for _, seen in pairs]

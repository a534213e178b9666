"""The hosts' copies of the state, and what they say of the local file."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.errors import RefusedError
from kdeploy.operations.session import Session
from kdeploy.state import codec
from kdeploy.state.model import Header, State
from kdeploy.state.store import Store


@dataclass(frozen=True)
class Copy:
    node: str
    header: Header
    state: State
    content: bytes


def read(session: Session, holders: Mapping[str, Host]) -> list[Copy]:
    """Those that are not damaged."""
    copies = []
    for node, host in holders.items():
        content = host.root.run(f"cat {layout.STATE_COPY}").encode()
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
    """Of equally new copies, the one that most hosts have."""
    votes = Counter(copy.content for copy in copies)
    return max(copies, key=lambda copy: (copy.header.generation, votes[copy.content]))


def contradict(store: Store, copies: list[Copy]) -> bool:
    """Format 1 has no checksum. It is damaged if the hosts have the same revision, and none has its content."""
    if not store.header or store.header.format > 1:
        return False
    twins = [copy.state for copy in copies if copy.header.revisions[0] == store.header.revisions[0]]
    return bool(twins) and codec.decode(store.content, str(store.path), store.passphrase)[1] not in twins


def require_agreement(session: Session, holders: Mapping[str, Host]) -> None:
    store = session.store
    if store.header and store.header.format == 1 and contradict(store, read(session, holders)):
        raise codec.unreadable(
            str(store.path), "has been damaged or edited: the hosts' copies differ from it"
        )

"""How far a round of reboots has come. It is the state's intent, so it is known even while a host is off."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from kdeploy.state.model import Intent, State

COMMAND = "reboot"
# Whatever may be needed to mend a host that did not come back, and whatever cannot disturb the round.
_ALLOWED_COMMANDS = (
    *("up", "plan", "remove-node", "etcd recover", "etcd snapshot-restore"),
    *("etcd snapshot-save", "etcd defrag", "restart"),
)
_NODE_KEY_PREFIX = "node "


@dataclass(frozen=True)
class Round:
    """A round of reboots, and the nodes that still wait for their turn."""

    request: str
    """A digest of the arguments."""
    run: str
    waiting: Mapping[str, str]
    """For each node whose turn is not over: the boot that it was told to end, or else empty text."""

    @classmethod
    def new(cls, request: str, nodes: Iterable[str], earlier: "Round | None") -> "Round":
        """Start a round over `nodes`. A node that an earlier round left halfway is still proved and uncordoned."""
        return cls(
            request, secrets.token_hex(4), dict.fromkeys(nodes, "") | (earlier.begun if earlier else {})
        )

    @classmethod
    def of(cls, state: State | None) -> "Round | None":
        """Return the round that the state records, less the nodes that have left, or None."""
        if not (state and state.intent and state.intent.command == COMMAND):
            return None
        details, members = state.intent.details, {record.name for record in state.nodes}
        waiting = {
            key.removeprefix(_NODE_KEY_PREFIX): boot
            for key, boot in details.items()
            if key.startswith(_NODE_KEY_PREFIX)
        }
        return cls(
            details["request"], details["run"], {n: boot for n, boot in waiting.items() if n in members}
        )

    @property
    def begun(self) -> dict[str, str]:
        """The nodes that have been told to reboot, each with its boot ID from before."""
        return {node: boot for node, boot in self.waiting.items() if boot}

    def recorded_in(self, state: State) -> State:
        """Return the state with this round as its intent, or with no intent once no node waits."""
        details = {"request": self.request, "run": self.run} | {
            _NODE_KEY_PREFIX + n: b for n, b in self.waiting.items()
        }
        return state.but(
            intent=Intent(command=COMMAND, details=details, allows=_ALLOWED_COMMANDS)
            if self.waiting
            else None
        )


def with_node(state: State, node: str, boot: str | None) -> State:
    """Return the state with the boot ID that a node was told to end. None ends the node's turn."""
    current = Round.of(state)
    assert current
    waiting = {name: mark for name, mark in {**current.waiting, node: boot}.items() if mark is not None}
    return replace(current, waiting=waiting).recorded_in(state)

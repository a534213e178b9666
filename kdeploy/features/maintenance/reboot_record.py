"""How far a round of reboots has come. It is the state's intent, so it is known even while a host is off."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from kdeploy.state.model import BUSY_KEY, WAITING_KEY, Intent, State

COMMAND = "reboot"
# Whatever may be needed to mend a host that did not come back, and whatever cannot disturb the round.
_ALLOWED_COMMANDS = (
    *("up", "plan", "remove-node", "etcd recover", "etcd snapshot-restore"),
    *("etcd snapshot-save", "etcd defrag", "restart"),
)


@dataclass(frozen=True)
class Round:
    """A round of reboots, and the nodes that still wait for their turn."""

    request: str
    """A digest of the arguments."""
    run: str
    waiting: Mapping[str, str]
    """For each node whose turn is not over: the boot that it was told to end, or else empty text."""
    busy: frozenset[str] = frozenset()
    """The nodes whose command has been started, or that have been told to reboot."""

    @classmethod
    def new(cls, request: str, nodes: Iterable[str], earlier: "Round | None") -> "Round":
        """Start a round over `nodes`. A node that an earlier round left halfway is still proved and uncordoned."""
        waiting = dict.fromkeys(nodes, "") | (earlier.begun if earlier else {})
        return cls(request, secrets.token_hex(4), waiting, earlier.busy if earlier else frozenset())

    @classmethod
    def of(cls, state: State | None) -> "Round | None":
        """Return the round that the state records, less the nodes that have left, or None."""
        if not (state and state.intent and state.intent.command == COMMAND):
            return None
        details, members = state.intent.details, {record.name for record in state.nodes}
        waiting = {name: boot for name, boot in state.intent.nodes(WAITING_KEY).items() if name in members}
        return cls(details["request"], details["run"], waiting, frozenset(state.busy_nodes & members))

    @property
    def half_patched(self) -> list[str]:
        """The nodes whose command has been started, and that have not been told to reboot."""
        return sorted(self.busy - self.begun.keys())

    @property
    def begun(self) -> dict[str, str]:
        """The nodes that have been told to reboot, each with its boot ID from before."""
        return {node: boot for node, boot in self.waiting.items() if boot}

    def recorded_in(self, state: State) -> State:
        """Return the state with this round as its intent, or with no intent once no node waits."""
        details = {"request": self.request, "run": self.run}
        details |= {WAITING_KEY + name: boot for name, boot in self.waiting.items()}
        details |= {BUSY_KEY + name: "" for name in sorted(self.busy & self.waiting.keys())}
        return state.but(
            intent=Intent(command=COMMAND, details=details, allows=_ALLOWED_COMMANDS)
            if self.waiting
            else None
        )


def with_node(state: State, node: str, boot: str | None) -> State:
    """Return the state with the boot ID that a node was told to end, or with empty text before that.

    None ends the node's turn.
    """
    current = Round.of(state)
    assert current
    waiting = {name: mark for name, mark in {**current.waiting, node: boot}.items() if mark is not None}
    return replace(current, waiting=waiting, busy=current.busy | {node}).recorded_in(state)

"""Turns the names, addresses, pools and lists with commas on a command line into hosts, for every command."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from kdeploy.config import Node
from kdeploy.config.problems import closest
from kdeploy.engine.session import Session
from kdeploy.plan.membership import Records
from kdeploy.state.model import Leftover, place_of
from kdeploy.support.errors import InputError, some


@dataclass(frozen=True)
class Named:
    """A host that a word can mean: a node, an entry that is none yet, or a leftover."""

    name: str
    place: str = field(compare=False)
    leftover: Leftover | None = None

    def __str__(self) -> str:
        return f"{'the former ' if self.leftover else ''}{self.name} at {self.place}"


def resolve(session: Session, words: Iterable[str], *, joined_only: bool = False) -> tuple[str, ...]:
    """Return the names of the nodes that the words mean. `joined_only` leaves out new ones."""
    names = Names(session, joined_only=joined_only)
    return tuple(dict.fromkeys(host.name for word in split(words) for host in names.require(word)))


def entries_within(session: Session, limit: Iterable[str]) -> list[Node]:
    """Return the entries that a `--limit` means, or all of them if it is empty."""
    names, record_of = set(resolve(session, limit)), session.pool.record_of
    return [entry for entry in session.config.nodes if not names or (record_of(entry) or entry).name in names]


def resolve_one(session: Session, word: str) -> str:
    """Return the name of the one node that a word means."""
    name, *others = resolve(session, [word])
    if others:
        raise InputError(
            f"`kdeploy {session.command}` works on one node only", remedy="Give one name or address."
        )
    return name


def split(words: Iterable[str]) -> list[str]:
    """Return the items of the words, which may be lists with commas."""
    return [part.strip() for word in words for part in word.split(",")]


class Names:
    """Everything by which a cluster's hosts can be named."""

    def __init__(self, session: Session, *, joined_only: bool = False, for_removal: bool = False) -> None:
        """`for_removal` adds the leftovers, and the entries that the cluster file has gained since the last `up`."""
        state = session.store.state
        records = state.nodes if state else ()
        self._hosts: dict[str, dict[Named, None]] = defaultdict(dict)
        self._pools: dict[str, dict[Named, None]] = {name.lower(): {} for name in session.config.pools}
        for recorded in {record.name: record for record in records}.values():
            if recorded.joined or not joined_only:
                self._add(Named(recorded.name, recorded.login.place), recorded.aliases)
        find = Records(records).find
        for entry in (*session.config.nodes, *(session.cluster_file.nodes if for_removal else ())):
            if ((record := find(entry)) and record.joined) or not joined_only:
                host = Named(record.name if record else entry.name, place_of(entry.address, entry.port))
                self._add(host, _aliases(entry))
                if for_removal and record and record.login.place != host.place:
                    # The node may have moved there, or the entry may be meant for its successor.
                    for alias in {entry.address.lower(), host.place} - record.aliases:
                        self._hosts[alias][Named(f"a new host for {record.name}", host.place)] = None
        for entry in session.config.nodes:
            if entry.pool and (((record := find(entry)) and record.joined) or not joined_only):
                host = Named(record.name if record else entry.name, place_of(entry.address, entry.port))
                self._pools.setdefault(entry.pool.lower(), {})[host] = None
        for leftover in state.leftovers if state and for_removal else ():
            self._add(Named(leftover.name, leftover.login.place, leftover), leftover.aliases)
        self._joined = {record.name for record in records if record.joined}
        self._former = {alias for node in (state.former_nodes if state else ()) for alias in node.aliases}

    def find(self, word: str) -> list[Named]:
        """Return the hosts that a word means, which may be none. Refuse a word that could mean two things."""
        hosts, pool = list(self._hosts.get(_key(word), ())), list(self._pools.get(_key(word), ()))
        if self._are_several(hosts) or (hosts and pool and hosts != pool):
            meanings = [*map(str, hosts), *(["the pool of that name"] if pool else [])]
            raise InputError(
                f"{word!r} could mean {' or '.join(meanings)}",
                code="ambiguous_node",
                remedy="Use a name that matches only one host: its address, ADDRESS:PORT, or its node name.",
            )
        return hosts or pool

    def find_place(self, word: str) -> Named | None:
        """Return the one host that a word leads to. Where several have that address, it is the leftover."""
        hosts = sorted(self._hosts.get(_key(word), ()), key=lambda host: not host.leftover)
        if len({host.place for host in hosts}) > 1:
            self.find(word)  # it says what the word could mean
        return hosts[0] if hosts else None

    def require(self, word: str) -> list[Named]:
        """Return the hosts that a word means, or raise an error if there is none."""
        if hosts := self.find(word):
            return hosts
        names = sorted({host.name for hosts in self._hosts.values() for host in hosts if not host.leftover})
        hint = f" (did you mean {similar}?)" if (similar := closest(word, names)) else ""
        raise InputError(
            f"there is no node {word!r}{hint}; the nodes are {some(names)}",
            code="unknown_node",
            remedy="Give a node's name or address, or the name of a pool that has nodes.",
        )

    def is_gone(self, word: str) -> bool:
        """Whether a word means no host, but is a removed node's or an empty pool's name."""
        return not self.find(word) and (_key(word) in self._former or _key(word) in self._pools)

    def _are_several(self, hosts: Sequence[Named]) -> bool:
        """Whether these are different hosts.

        A leftover still has its entry after a removal that was cut short, or that left the file alone. Those two
        are one host, unless a live node has their name.
        """
        if any(host.name in self._joined for host in hosts):
            return len(hosts) > 1
        return len({(host.name, host.place) for host in hosts}) > 1

    def _add(self, host: Named, aliases: Iterable[str]) -> None:
        # A host on SSH's usual port can be told from others at its address by naming that port.
        for alias in (*aliases, f"{host.place}:22"):
            self._hosts[alias][host] = None


def _aliases(entry: Node) -> Iterator[str]:
    yield from (entry.name, entry.address.lower(), entry.internal_address.lower())
    yield place_of(entry.address, entry.port)


def _key(word: str) -> str:
    return word.lower().removesuffix(".")

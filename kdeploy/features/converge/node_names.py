"""Turns the names and addresses on a command line into nodes."""

from collections.abc import Iterable

from kdeploy.engine.session import Session
from kdeploy.plan.membership import Records
from kdeploy.support.errors import InputError


def resolve(session: Session, words: Iterable[str], *, joined_only: bool = False) -> tuple[str, ...]:
    """Return the nodes that these names, addresses, pools and lists with commas mean.

    `joined_only` leaves out new ones.
    """
    records = session.store.state.nodes if session.store.state else ()
    known = {alias: r.name for r in records if r.joined or not joined_only for alias in r.aliases}
    find = Records(records).find
    for entry in session.config.nodes:
        record = find(entry)
        if (record and record.joined) or not joined_only:
            aliases = (entry.name, entry.address.lower(), entry.internal_address.lower())
            known |= dict.fromkeys(aliases, record.name if record else entry.name)
    names = [part.strip() for word in words for part in word.split(",")]
    for pool in session.config.pools:
        members = [known[e.name] for e in session.config.nodes if e.pool == pool and e.name in known]
        names = [found for name in names for found in (members if name == pool and members else [name])]
    for name in names:
        if name.lower() not in known:
            raise InputError(
                f"there is no node {name!r}; the nodes are {', '.join(sorted(set(known.values())))}",
                code="unknown_node",
                remedy="Give one of these names, its address, or a pool that has nodes.",
            )
    return tuple(dict.fromkeys(known[name.lower()] for name in names))

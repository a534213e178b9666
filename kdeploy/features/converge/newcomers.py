"""A `--limit` that only adds workers, and so costs the same in a cluster of any size."""

from collections.abc import Collection
from contextlib import suppress

from kdeploy.engine import node_names
from kdeploy.engine.session import Session
from kdeploy.plan.membership import Records
from kdeploy.state.model import NodeRecord
from kdeploy.support.errors import InputError


def unconcerned_workers(session: Session, limit: Collection[str]) -> dict[str, NodeRecord]:
    """Return the workers that a run need not ask, by entry name.

    There are none unless the limit names only new workers.
    """
    state, entries = session.store.state, session.config.nodes
    # On the static network, every node needs a route to a newcomer.
    if not (limit and state) or session.config.network.plugin == "static":
        return {}
    find = Records(state.nodes).find
    settled = {
        entry.name: record
        for entry in entries
        if (record := find(entry))
        and record.joined
        and not (entry.is_critical or record.is_critical)
        and (record.name, record.login.address, record.login.port) == (entry.name, entry.address, entry.port)
    }
    new = {e.name for e in entries if not e.is_critical and not ((record := find(e)) and record.joined)}
    with suppress(InputError):  # the state may yet be recovered, and the name be known then
        if new.issuperset(node_names.resolve(session, limit)):
            return settled
    return {}

"""Works out the entry of the host that takes a node's place, for `replace-node`."""

from dataclasses import replace

from kdeploy.config import editing
from kdeploy.config.written import Settings, node_name
from kdeploy.engine.node_names import Names, resolve_one
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading
from kdeploy.features.nodes import newcomers
from kdeploy.features.nodes.host_words import is_at, login_keys
from kdeploy.features.nodes.newcomers import Newcomers
from kdeploy.support.errors import InputError

_OF_THE_MACHINE = ("internal_address", "host_key")


def find_successor(options: RunOptions, word: str, host: str, keys: Settings, *, edit: bool) -> Newcomers:
    """Return the node's entry with the new host's address, asking no host. `keys` are those of the flags."""
    with reading(options, "replace-node") as session:
        applied, asked = newcomers.require_applied(session), login_keys(host) | keys
        recorded = {node_name(entry): entry for entry in newcomers.applied_entries(applied)}
        listed = {node_name(entry): entry for entry in newcomers.listed_entries(session)}
        name = _node_meant(session, word, asked)
        if not (old := recorded.get(name) or listed.get(name)):
            raise InputError(
                "this node is neither in cluster.yml nor in the applied configuration",
                code="unknown_node",
                node=name,
                remedy=f"Add the host with `kdeploy add-node {host} --name {name}`.",
            )
        if taken := next((n for n, e in (recorded | listed).items() if n != name and is_at(e, asked)), None):
            raise InputError(
                f"{asked['address']} is the address of {taken}",
                code="duplicate_host",
                remedy=f"Choose a host that is not a node yet. To free this host, run `kdeploy remove-node {taken}`.",
            )
        of_file = listed.get(name, old)
        changes = _changes(name, of_file, asked)
        as_listed = _changed(of_file, changes)
        machine = {
            key: as_listed.get(key)
            for key in ("hostname_override", "address", "port", "user", *_OF_THE_MACHINE)
        }
        found = newcomers.build(session, applied, [as_listed], [_changed(old, machine)])
        return _with_edit(session, found, name, changes if name in listed else None, edit)


def _node_meant(session: Session, word: str, asked: Settings) -> str:
    """Return the name of the node that a word means, which an earlier run may have removed or replaced already."""
    state = session.require_state()
    if not Names(session).find(word):
        addresses = {record.name: record.login.address for record in state.nodes}
        for former in reversed(state.former_nodes):
            if word.lower() in former.aliases and addresses.get(former.name) in (None, asked["address"]):
                return former.name
    return resolve_one(session, word)


def _changes(name: str, entry: Settings, asked: Settings) -> Settings:
    """Return the keys that differ in the successor's entry. None stands for one that it does not have."""
    wanted = dict(asked)
    if not is_at(entry, asked):
        if (
            entry.get("internal_address") not in (None, "", entry["address"])
            and "internal_address" not in asked
        ):
            raise InputError(
                f"the other nodes reach this node at {entry['internal_address']}, which is not its SSH address",
                node=name,
                remedy="Give the new host's address on that network with --internal-address.",
            )
        wanted = (
            dict.fromkeys(_OF_THE_MACHINE)
            | {"hostname_override": entry.get("hostname_override") or name}
            | asked
        )
    return {key: value for key, value in wanted.items() if (entry.get(key) or None) != value}


def _changed(entry: Settings, changes: Settings) -> Settings:
    changes = {key: value for key, value in changes.items() if entry.get(key) != value}
    return {key: value for key, value in (entry | changes).items() if value is not None or key not in changes}


def _with_edit(
    session: Session, found: Newcomers, name: str, changes: Settings | None, may_edit: bool
) -> Newcomers:
    """Return the successor with the edit of its entry, or with the advice on what to change."""
    if changes is None:
        return replace(
            found,
            advice=f"{session.files.label} does not list {name}, so the next `up` will remove that node",
        )
    if not changes:
        return found
    sources = session.cluster_file.sources
    row = sources.row_of(name) if sources else None
    if may_edit and not row:
        (edit := editing.change(newcomers.file_of_entries(session), name, changes)).check()
        return replace(found, edit=edit)
    words = ", ".join(
        f"{row.place_of(key).key if row else key}: {value or '(none)'}" for key, value in changes.items()
    )
    place = f"at the source of {row}" if row else f"in {session.files.label}"
    return replace(found, advice=f"before the next `up`, change the entry of {name} {place} to have {words}")

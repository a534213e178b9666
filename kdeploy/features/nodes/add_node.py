"""`add-node`."""

from collections.abc import Sequence
from dataclasses import replace

from kdeploy.config import Role, editing, starter
from kdeploy.config.fields import as_list
from kdeploy.config.merging import with_defaults
from kdeploy.config.written import Settings, node_name
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, changing, reading
from kdeploy.features.nodes import join, newcomers
from kdeploy.features.nodes.host_words import is_at, login_keys
from kdeploy.features.nodes.join import JoinRequest
from kdeploy.features.nodes.newcomers import Newcomers
from kdeploy.model.results import Result
from kdeploy.support.errors import InputError, RefusedError

_OF_THE_NODE = ("hostname_override", "internal_address", "role", "pool", "labels", "taints")
_SHARED_LOGIN = ("user", "port", "sudo", "ssh_key_path", "ssh_cert_path", "ssh_agent_auth", "docker_socket")


def add_nodes(options: RunOptions, request: JoinRequest) -> Result:
    """Join the newcomers, which `options` lists among its nodes."""
    with (reading if request.dry_run else changing)(options, "add-node") as session:
        observations = join.examine(session, request)
        for old in observations.membership.replaced:
            if old.name in request.newcomers.names:
                raise _name_in_use(old.name, old.login.place)
        return join.carry_out(join.plan(session, observations, request), request)


def find_newcomers(options: RunOptions, hosts: Sequence[str], keys: Settings, *, edit: bool) -> Newcomers:
    """Work out the entry for each `[USER@]HOST[:PORT][=ROLE,...]`, asking no host. `keys` are those of the flags."""
    if not hosts or (len(hosts) > 1 and keys.keys() - {"pool"}):
        raise InputError(
            "give at least one host, and exactly one if you use --name, --internal-address or --host-key",
            remedy="Add one host at a time, or list the hosts in cluster.yml and run `kdeploy up`.",
        )
    with reading(options, "add-node") as session:
        applied = newcomers.require_applied(session)
        nodes = {record.name for record in applied.state.nodes}
        recorded = [entry for entry in newcomers.applied_entries(applied) if node_name(entry) in nodes]
        listed = newcomers.listed_entries(session)
        as_listed: dict[str, Settings] = {}
        wanted: dict[str, Settings] = {}
        to_write: list[Settings] = []
        for word in hosts:
            asked, known = _asked(word, keys), newcomers.merged_entries(listed, list(as_listed.values()))
            of_cluster, of_file = _find(recorded, asked), _find(known, asked)
            if not of_file:
                to_write.append(_new_entry(session, _as_recorded(asked, of_cluster)))
                of_file = with_defaults(to_write[-1], _defaults(session))
            _require_own_name(of_file, [*recorded, *known])
            name = node_name(of_cluster or of_file)
            login = {key: asked[key] for key in ("user", "host_key") if key in asked}
            as_listed[name] = of_file | login | {"hostname_override": name}
            wanted[name] = of_cluster or of_file
        found = newcomers.build(session, applied, list(as_listed.values()), list(wanted.values()))
        return _with_edit(session, found, to_write, edit) if to_write else found


def _asked(word: str, keys: Settings) -> Settings:
    """Return the keys that the command line gives a host."""
    login, _, roles = word.partition("=")
    return login_keys(login) | ({"role": starter.parse_roles(roles)} if roles else {}) | keys


def _find(entries: Sequence[Settings], asked: Settings) -> Settings | None:
    """Return the entry that has the host already. Refuse one that says something else of it."""
    if not (matches := [entry for entry in entries if is_at(entry, asked)]):
        return None
    if len(matches) > 1:
        message = f"{' and '.join(map(node_name, matches))} have the address {asked['address']}"
        raise InputError(message, code="ambiguous_node", remedy="Give the host as ADDRESS:PORT.")
    [entry] = matches
    name, roles, pool = node_name(entry), {role.lower() for role in as_list(entry["role"])}, entry.get("pool")
    internal = entry.get("internal_address") or entry["address"]
    differences = {
        f"the name {name}": asked.get("hostname_override", name).lower() != name,
        f"the roles {','.join(sorted(roles))}": set(asked.get("role", roles)) != roles,
        f"the pool {pool}" if pool else "no pool": asked.get("pool", pool) != pool,
        f"the internal address {internal}": asked.get("internal_address", internal) != internal,
    }
    if facts := [fact for fact, differs in differences.items() if differs]:
        raise InputError(
            f"{asked['address']} is already listed, with {' and '.join(facts)}",
            code="duplicate_host",
            remedy="To change a node, edit its entry in cluster.yml and run `kdeploy up`.",
        )
    return entry


def _defaults(session: Session) -> Settings:
    return session.cluster_file.sources.node_defaults if session.cluster_file.sources else {}


def _as_recorded(asked: Settings, recorded: Settings | None) -> Settings:
    """Complete the keys of a host that is a node already, though the cluster file does not list it."""
    return {key: value for key, value in (recorded or {}).items() if key in _OF_THE_NODE} | asked


def _new_entry(session: Session, asked: Settings) -> Settings:
    """Return the entry to write. It logs in as all other nodes do, and without a role it is a worker."""
    sources, listed = session.cluster_file.sources, newcomers.listed_entries(session)
    defaults = _defaults(session)
    # A path is copied as the file that gets the entry has written it.
    is_beside = not (sources and sources.file_of_entries)
    shared = {
        key: listed[0][key]
        for key in _SHARED_LOGIN
        if key not in defaults
        and listed[0].get(key)
        and all(entry.get(key) == listed[0][key] for entry in listed)
        and (is_beside or not key.endswith("_path") or listed[0][key].startswith(("/", "~")))
    }
    role = {} if "role" in asked or defaults.get("role") else {"role": [Role.WORKER.value]}
    entry = shared | asked | role
    # The keys stand in the order of the entries above it.
    return {key: entry[key] for key in (*listed[0], *entry) if key in entry}


def _require_own_name(entry: Settings, others: Sequence[Settings]) -> None:
    for other in others:
        if node_name(other) == node_name(entry) and not is_at(other, entry):
            raise _name_in_use(node_name(entry), other["address"])


def _name_in_use(name: str, place: str) -> RefusedError:
    return RefusedError(
        f"the node at {place} already has this name",
        code="name_in_use",
        node=name,
        remedy=f"Choose another --name, or replace that node with the new host: `kdeploy replace-node {name} ADDRESS`.",
    )


def _with_edit(session: Session, found: Newcomers, entries: Sequence[Settings], may_edit: bool) -> Newcomers:
    """Return the newcomers with the edit that lists these entries, or with the advice to do that."""
    names, path = ", ".join(map(node_name, entries)), newcomers.file_of_entries(session)
    if not may_edit:
        return replace(
            found, advice=f"add {names} to {session.files.label}, or the next `up` will undo this command"
        )
    (edit := editing.addition(path, entries)).check()
    sources, advice = session.cluster_file.sources, None
    if sources and sources.has_machine_lists:
        advice = (
            f"{names} will be added under `nodes` in {path}; delete the entry there if you later add "
            "the host to a machine list"
        )
    return replace(found, edit=edit, advice=advice)

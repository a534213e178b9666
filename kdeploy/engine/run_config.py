"""The configuration of a command other than `up`: the applied one, with the file's way to log in and to run."""

from collections.abc import Sequence

from kdeploy.config import ClusterConfig, Kind, Node, PrivateRegistry, Reading, SshLogin
from kdeploy.config.nodes import SshCredentials
from kdeploy.config.placeholders import fingerprints_in
from kdeploy.config.services import Services
from kdeploy.engine.applied_config import AppliedConfig
from kdeploy.plan.membership import Records

S3_KEY = "services.etcd.backup_config.s3backupconfig"
_CREDENTIALS = tuple(name for name in SshCredentials.model_fields if name != "sudo")
NODE_LOGIN = (*SshLogin.model_fields, "internal_address", "docker_socket")
_HOW_TO_RUN = (
    *SshCredentials.model_fields,
    "bastion_host",
    "timeouts",
    "concurrency",
    "share_images",
    "upgrade_strategy",
    "pki",
)


def run_config(applied: AppliedConfig, cluster_file: Reading, *, files_nodes: bool) -> ClusterConfig:
    """Return what a command works with. `files_nodes` takes the list of nodes from the file too.

    Containers and set-ups are never made from this, but from the revisions themselves.
    """
    config, present = applied.config, cluster_file.salvaged
    nodes = _recorded_entries(applied)
    registries = config.private_registries
    if not (present and present.nodes):
        return config.model_copy(update={"nodes": nodes, "private_registries": _with_logins(registries, ())})
    flawed = _flawed_keys(cluster_file)
    taken = {name: getattr(present, name) for name in _HOW_TO_RUN if not _is_flawed(name, flawed)}
    taken["ignore_docker_version"] = present.ignore_docker_version
    taken["nodes"] = (
        present.nodes if files_nodes else _with_files_logins(applied, nodes, present.nodes, flawed)
    )
    taken["private_registries"] = _with_logins(registries, present.private_registries)
    if not _is_flawed(S3_KEY, flawed):
        taken["services"] = _with_s3(config.services, present.services)
    return config.model_copy(update=taken)


def _recorded_entries(applied: AppliedConfig) -> tuple[Node, ...]:
    """Return the newest revision's entries, without those whose hosts never became nodes or have been removed."""
    entries, find = applied.newest_config.nodes, Records(applied.state.nodes).find
    return tuple(filter(find, entries)) or entries


def _flawed_keys(cluster_file: Reading) -> set[str]:
    """Return the keys whose values the file does not really give: invalid ones, and those that a typo meant."""
    invalid = {problem.key for problem in cluster_file.errors}
    return invalid | {key for p in cluster_file.problems if p.kind is Kind.UNKNOWN for key in p.meant}


def _is_flawed(key: str, flawed: set[str]) -> bool:
    return any(f"{other}.".startswith(f"{key}.") for other in flawed)


def _with_files_logins(
    applied: AppliedConfig, entries: Sequence[Node], listed: Sequence[Node], flawed: set[str]
) -> tuple[Node, ...]:
    """Give each applied entry the login of the file's entry for the same node."""
    find = Records(applied.state.nodes).find
    by_ip = {record.ip: record for record in applied.state.nodes}
    in_file: dict[str, Node] = {}
    nameless = []
    for entry in listed:
        record = find(entry) or (None if entry.hostname_override else by_ip.get(entry.internal_address))
        if record and (record.name not in in_file or entry.name == record.name):
            in_file[record.name] = entry
        elif not entry.hostname_override:
            nameless.append(entry)
    doubtful = {key.rpartition(".")[2] for key in flawed if key.startswith("nodes.") or "." not in key}
    nodes = []
    for entry in entries:
        name = record.name if (record := find(entry)) else entry.name
        if found := in_file.get(name):
            login = {
                key: getattr(found, key) for key in NODE_LOGIN if key not in doubtful or found.is_set(key)
            }
            nodes.append(entry.model_copy(update=login | {"hostname_override": name}))
        elif not nameless:
            nodes.append(_with_usable_key(entry, listed[0]))
    # An entry without a name may be a node at a new address. Only its host can say which.
    return (*nodes, *(nameless if len(nodes) < len(entries) else ()))


def _with_usable_key(entry: Node, lender: Node) -> Node:
    """For a node that the file no longer lists: the recorded key may be a colleague's."""
    if entry.ssh_key or (entry.ssh_key_path and entry.ssh_key_path.exists()):
        return entry
    return entry.model_copy(update={name: getattr(lender, name) for name in _CREDENTIALS})


def _with_logins(
    applied: Sequence[PrivateRegistry], present: Sequence[PrivateRegistry]
) -> tuple[PrivateRegistry, ...]:
    """Give each applied registry the file's login for it. No placeholder is ever sent as a password."""
    by_url = {registry.url: registry for registry in present}

    def usable(registry: PrivateRegistry) -> PrivateRegistry:
        own = by_url.get(registry.url)
        if own and own.user and own.password:
            registry = registry.model_copy(update={"user": own.user, "password": own.password})
        if registry.password and fingerprints_in(registry.user or "", registry.password.get_secret_value()):
            registry = registry.model_copy(update={"user": None, "password": None})
        if fingerprints_in(registry.ca_cert or ""):
            registry = registry.model_copy(update={"ca_cert": own and own.ca_cert})
        return registry

    return tuple(map(usable, applied))


def _with_s3(applied: Services, present: Services) -> Services:
    """Take the S3 target for the snapshot commands from the file, if it has one."""
    if not (target := present.etcd.backup_config.s3backupconfig):
        return applied
    backups = applied.etcd.backup_config.model_copy(update={"s3backupconfig": target})
    return applied.model_copy(update={"etcd": applied.etcd.model_copy(update={"backup_config": backups})})

"""The questions that `init` asks on a terminal. A wrong answer is explained at once, and asked for again."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import typer

from kdeploy.config import starter, syntax
from kdeploy.config.model import supported_version
from kdeploy.config.nodes import Role
from kdeploy.config.starter import Draft
from kdeploy.support.errors import InputError

Answer = TypeVar("Answer")

# Three etcd members are enough for most clusters.
_HOSTS_WITH_EVERY_ROLE = 3
_SETTINGS: tuple[tuple[str, str, Callable[[str], Any]], ...] = (
    ("bastion_host", "Bastion as [USER@]HOST[:PORT] (Enter for none)", starter.parse_login),
    ("api_endpoint", "Load balancer for the API (Enter for none)", syntax.endpoint),
    ("kubernetes_version", "Kubernetes version (Enter for the default)", supported_version),
)


def interview(
    settings: dict[str, Any], user: str | None, folder: Path, suggested_name: str | None
) -> tuple[Draft, str | None]:
    """Ask for what the flags have not answered. Return the draft, and the user of hosts that name none."""
    # A mistake in a flag must not come out only after the last answer.
    starter.finish(
        Draft([starter.parse_node("example") | ({"user": user} if user else {})], settings), folder
    )
    draft = Draft(settings=dict(settings))

    def ask_setting(key: str, question: str, read: Callable[[str], Any], default: str = "") -> None:
        def checked(answer: str) -> Any:
            value = read(answer)
            _refuse_errors(Draft(draft.nodes, draft.settings | {key: value}), folder, key)
            return value

        if key not in settings and (value := _ask(question, checked, default)):
            draft.settings[key] = value

    ask_setting(
        "cluster_name", "Name of the cluster, as kubectl shows it", syntax.one_line, suggested_name or ""
    )
    _ask_for_nodes(draft, folder)
    if not user and not all("user" in entry for entry in draft.nodes):
        user = _ask("SSH user (Enter to use ~/.ssh/config)", syntax.user)
    if not settings.get("ssh_agent_auth"):
        ask_setting(
            "ssh_key_path",
            "SSH private key file (Enter for your default keys)",
            lambda text: _key_file(text, folder),
        )
    for key, question, read in _SETTINGS:
        ask_setting(key, question, read)
    return draft, user


def _ask(question: str, read: Callable[[str], Answer], default: str = "") -> Answer | None:
    """Ask until `read` accepts the answer. Return None for an empty one."""
    while (
        answer := typer.prompt(question, default=default, show_default=bool(default), err=True).strip()
        or default
    ):
        try:
            return read(answer)
        except (InputError, ValueError) as failure:
            _tell(str(failure))
    return None


def _tell(text: str) -> None:
    typer.echo(text, err=True)


def _refuse_errors(draft: Draft, folder: Path, key: str) -> None:
    """Raise ValueError if the draft has an error at this dotted key."""
    for problem in starter.errors_of(draft, folder):
        if f"{problem.key}.".startswith(f"{key}."):
            raise ValueError(problem.message)


def _ask_for_nodes(draft: Draft, folder: Path) -> None:
    """Ask for hosts until the list ends, and the cluster has the roles that it cannot do without."""
    _tell("Enter each host as [USER@]ADDRESS[:PORT]. Press Enter on an empty line to finish.")
    _tell("A node's name cannot change once the cluster is built.")
    while True:
        if login := _ask(f"Host {len(draft.nodes) + 1}", lambda text: _new_login(text, draft)):
            draft.nodes.append(_ask_about_node(login, draft, folder))
        elif not draft.nodes:
            _tell("A cluster needs at least one host. Press Ctrl-C to quit without writing a file.")
        elif _complete_roles(draft):
            return


def _new_login(text: str, draft: Draft) -> dict[str, Any]:
    """Read a host that is not in the list yet, with its roles if they follow it as in `--node`."""
    place, _, roles = text.partition("=")
    login = starter.parse_login(place)
    for entry in draft.nodes:
        if (entry["address"].lower(), entry.get("port", 22)) == (
            login["address"].lower(),
            login.get("port", 22),
        ):
            raise ValueError(f"That host is already listed as {entry['hostname_override']}.")
    is_worker = not roles and len(draft.nodes) >= _HOSTS_WITH_EVERY_ROLE
    return login | {"role": [Role.WORKER.value] if is_worker else starter.parse_roles(roles)}


def _ask_about_node(login: dict[str, Any], draft: Draft, folder: Path) -> dict[str, Any]:
    """Ask for a host's name, roles and internal address, and return its entry."""
    taken = {entry["hostname_override"] for entry in draft.nodes}

    def new_name(text: str) -> str:
        if (name := starter.parse_name(text)) in taken:
            raise ValueError(f"Another node is called {name}.")
        return name

    entry = {"hostname_override": _ask("  Name", new_name, _suggested_name(login["address"], taken)), **login}
    entry["role"] = _ask("  Roles", starter.parse_roles, ",".join(login["role"]))
    while True:
        internal = _ask("  Address that other nodes use, if different", syntax.host)
        complete = entry | ({"internal_address": internal} if internal else {})
        try:
            _refuse_errors(Draft([*draft.nodes, complete]), folder, f"nodes.{len(draft.nodes)}")
        except ValueError as failure:
            _tell(str(failure))
        else:
            return complete


def _suggested_name(address: str, taken: set[str]) -> str:
    """Return the first label of a host's DNS name, or else `node-N`. An IP address may not outlast the node."""
    label = address.lower().partition(".")[0]
    if not syntax.ip_or_none(address) and syntax.is_dns_name(label) and label not in taken:
        return label
    return next(name for number in count(len(taken) + 1) if (name := f"node-{number}") not in taken)


def _complete_roles(draft: Draft) -> bool:
    """Offer the first node the roles that no node has and a cluster needs. Return whether none is missing now."""
    held = {role for entry in draft.nodes for role in entry["role"]}
    if not (missing := [role.value for role in (Role.CONTROLPLANE, Role.ETCD) if role not in held]):
        return True
    first, roles = draft.nodes[0], " and ".join(missing)
    if not typer.confirm(
        f"A cluster needs {roles}. Add {roles} to {first['hostname_override']}?", True, err=True
    ):
        _tell(f"Then enter another host, and give it {roles}.")
        return False
    first["role"] = [*missing, *first["role"]]
    return True


def _key_file(text: str, folder: Path) -> str:
    """Check that a key file exists, and return its path as a cluster file in `folder` has to give it."""
    try:
        exists = Path(text).expanduser().is_file()
    except (OSError, RuntimeError):  # a folder that may not be read, or an unknown `~user`
        exists = False
    if not exists:
        raise ValueError(f"There is no file {text}.")
    # The user types it from the working folder, and kdeploy reads it from the cluster file's.
    return text if text.startswith("~") or folder.resolve() == Path.cwd() else str(Path(text).absolute())

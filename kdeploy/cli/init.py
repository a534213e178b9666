"""The command `init`, which writes a new cluster file."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kdeploy.cli.options import DEFAULT_CONFIG, ConfigPath, Yes
from kdeploy.cli.reporting import Report, on_terminal
from kdeploy.support.errors import InputError, RefusedError

if TYPE_CHECKING:
    from kdeploy.config.starter import Draft


def _option(*names: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def init(
    report: Report,
    config: ConfigPath = DEFAULT_CONFIG,
    name: Annotated[Path | None, _option("--name", "-n", help="The same as --config.")] = None,
    node: Annotated[
        list[str] | None,
        _option(
            metavar="USER@HOST:PORT=ROLES",
            help="A node; repeat it. Only HOST is required. Roles are comma-separated, and default to all.",
        ),
    ] = None,
    from_inventory: Annotated[Path | None, _option(help="Import a kubespray or kubeasz inventory.")] = None,
    user: Annotated[str | None, _option(help="The SSH user of hosts that name none.")] = None,
    ssh_key_path: Annotated[str | None, _option(help="The SSH private key file.")] = None,
    ssh_agent_auth: Annotated[bool, _option("--ssh-agent-auth", help="Log in with the SSH agent.")] = False,
    bastion: Annotated[str | None, _option(metavar="USER@HOST:PORT", help="The SSH bastion.")] = None,
    cluster_name: Annotated[str | None, _option(help="The cluster's name.")] = None,
    version: Annotated[
        str | None, _option("--version", "--kubernetes-version", help="The Kubernetes version.")
    ] = None,
    network: Annotated[str | None, _option(help="The network plugin.")] = None,
    api_endpoint: Annotated[str | None, _option(help="Your load balancer for the API.")] = None,
    empty: Annotated[bool, _option("--empty", "-e", help="Write a skeleton to fill in.")] = False,
    print_only: Annotated[bool, _option("--print", "-p", help="Print the file instead.")] = False,
    list_version: Annotated[
        bool, _option("--list-version", "-l", help="Print the default Kubernetes version.")
    ] = False,
    system_images: Annotated[bool, _option("--system-images", "-s", help="Print the images.")] = False,
    every_version: Annotated[bool, _option("--all", "-a", help="With -l or -s: every minor.")] = False,
    yes: Yes = False,
) -> None:
    """Write a cluster file: from flags, from an Ansible inventory, or by asking."""
    if list_version or system_images:
        _list_catalogue(report, version, every_version, system_images)
        return
    if every_version:
        raise InputError("--all needs --list-version or --system-images")
    if sum(map(bool, (node, from_inventory, empty))) > 1:
        raise InputError("--node, --from-inventory and --empty exclude each other", remedy="Give one.")

    from kdeploy.config import starter

    path = name or config
    if not print_only:
        _confirm_overwrite(path, yes, from_inventory)
    settings = {
        "cluster_name": cluster_name,
        "kubernetes_version": version,
        "api_endpoint": api_endpoint,
        "ssh_key_path": ssh_key_path,
        "ssh_agent_auth": ssh_agent_auth,
        "bastion_host": bastion and starter.parse_login(bastion),
        "network.plugin": network,
    }
    draft = _draft(node, from_inventory, empty, user, {k: v for k, v in settings.items() if v})
    text, problems = (starter.render_draft(draft), []) if empty else starter.finish(draft, path.parent)
    for note in draft.notes:
        report.note(f"Note: {note}")
    for problem in problems:
        report.note(f"Warning: {problem.describe(path)}")
    report.add(notes=draft.notes, problems=[problem.to_json() for problem in problems])
    if print_only:
        report.add(text=text)
        report.say(text.rstrip("\n"))
    else:
        starter.write(path, text)
        report.add(config=str(path))
        report.say(f"Wrote {path}. {'Fill it in' if empty else 'Look it over'}, then run `kdeploy up`.")


def _list_catalogue(report: Report, version: str | None, every_version: bool, images: bool) -> None:
    from kdeploy import catalogue

    if every_version:
        chosen = [catalogue.resolve(release.version) for release in catalogue.releases()]
    else:
        chosen = [catalogue.resolve(version) if version else catalogue.default_version()]
    if images:
        lines = list(dict.fromkeys(image for each in chosen for image in catalogue.images(each).values()))
    else:
        lines = [f"v{each}" for each in chosen]
    report.add(**{"images" if images else "versions": lines})
    report.say("\n".join(lines))


def _confirm_overwrite(path: Path, yes: bool, inventory: Path | None) -> None:
    if path.is_dir() or (inventory and inventory.resolve() == path.resolve()):
        what = "a folder" if path.is_dir() else "the inventory itself"
        raise InputError(f"{path} is {what}", remedy="Name the file to write with --config.")
    if path.exists():
        from kdeploy.config.starter import CLUSTER_FILE

        CLUSTER_FILE.check(path)
    if path.exists() and not yes and not (on_terminal() and typer.confirm(f"Replace {path}?", err=True)):
        raise RefusedError(
            f"{path} exists",
            code="exists",
            remedy="Name another file with --config, or replace it with --yes.",
        )


def _draft(
    nodes: list[str] | None, inventory: Path | None, empty: bool, user: str | None, settings: dict[str, Any]
) -> "Draft":
    """Start a cluster file from the flags, an inventory or the user's answers."""
    from kdeploy.config import starter
    from kdeploy.config.inventory import import_inventory

    if inventory:
        draft = import_inventory(inventory, user=user)
    elif nodes:
        draft = starter.Draft([starter.parse_node(text) for text in nodes])
    elif empty:
        draft = starter.Draft([{"address": "", "user": user or "", "role": list(starter.ALL_ROLES)}])
    elif on_terminal():
        draft, user = _ask(user, settings)
    else:
        raise InputError(
            "there is no terminal to ask on", remedy="Give --node for each host, --from-inventory or --empty."
        )
    draft.settings |= settings
    if user:
        for login in (*draft.nodes, draft.settings.get("bastion_host", {})):
            login.setdefault("user", user)
    return draft


def _ask(user: str | None, given: dict[str, Any]) -> tuple["Draft", str | None]:
    """Ask for what the flags have not answered, and ask again after a mistake."""
    from kdeploy.config import starter, syntax
    from kdeploy.config.model import supported_version

    def ask(question: str, read: Callable[[str], Any], default: str = "") -> Any:
        while answer := typer.prompt(question, default=default, show_default=bool(default), err=True).strip():
            try:
                return read(answer)
            except (InputError, ValueError) as failure:
                typer.echo(str(failure), err=True)
        return None

    draft = starter.Draft()
    typer.echo("Give each host's address. An empty answer ends the list.", err=True)
    while (entry := ask(f"Host {len(draft.nodes) + 1}", starter.parse_node)) or not draft.nodes:
        if entry:
            # Three etcd members are enough for most clusters.
            roles = ",".join(entry["role"]) if len(draft.nodes) < 3 else "worker"
            entry["role"] = ask("  Roles", starter.parse_roles, roles) or entry["role"]
            if internal := ask("  Address that other nodes use, if different", syntax.host):
                entry["internal_address"] = internal
            draft.nodes.append(entry)
    user = user or ask("SSH user (empty: as in ~/.ssh/config)", syntax.user)
    for key, question, read in (
        ("ssh_key_path", "SSH private key file (empty: the usual keys)", str),
        ("bastion_host", "Bastion as [USER@]HOST[:PORT] (empty: none)", starter.parse_login),
        ("api_endpoint", "Load balancer for the API (empty: none)", syntax.endpoint),
        ("kubernetes_version", "Kubernetes version (empty: the default)", supported_version),
    ):
        if key not in given and (answer := ask(question, read)):
            draft.settings[key] = answer
    return draft, user

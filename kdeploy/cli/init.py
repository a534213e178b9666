"""The command `init`, which writes a new cluster file."""

import os
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kdeploy.cli.options import DEFAULT_CONFIG, ConfigPath, Yes
from kdeploy.cli.reporting import Report, on_terminal
from kdeploy.model.cluster_name import name_from_path
from kdeploy.model.files import ClusterFiles
from kdeploy.support.errors import InputError, RefusedError, counted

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
    node_name: Annotated[
        list[str] | None,
        _option(
            metavar="NAME",
            help="A name for each --node, in order; repeat it or use commas. It cannot change later. Default: HOST.",
        ),
    ] = None,
    from_inventory: Annotated[Path | None, _option(help="Import a kubespray or kubeasz inventory.")] = None,
    user: Annotated[str | None, _option(help="The SSH user of hosts that name none.")] = None,
    ssh_key_path: Annotated[str | None, _option(help="The SSH private key file.")] = None,
    ssh_agent_auth: Annotated[bool, _option("--ssh-agent-auth", help="Log in with the SSH agent.")] = False,
    bastion: Annotated[str | None, _option(metavar="USER@HOST:PORT", help="The SSH bastion.")] = None,
    cluster_name: Annotated[str | None, _option(help="The cluster's name in the kubeconfig.")] = None,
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
    hosts, names = node or [], [each for text in node_name or () for each in text.split(",")]
    if names and len(names) != len(hosts):
        raise InputError(
            f"got {counted(len(names), 'name')} for {counted(len(hosts), 'node')}",
            remedy="Give one --node-name for each --node, in the same order.",
        )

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
    given = {key: value for key, value in settings.items() if value}
    draft = _draft(path, _named_nodes(hosts, names), from_inventory, empty, user, given)
    text, problems = (starter.render_draft(draft), []) if empty else starter.finish(draft, path.parent)
    for note in draft.notes:
        report.note(f"Note: {note}")
    if hosts and not names:
        report.note("Note: each node is named after its address, for good. To choose names, add --node-name.")
    for problem in problems:
        report.note(f"Warning: {problem.describe(path)}")
    report.add(notes=draft.notes, problems=[problem.to_json(path) for problem in problems])
    if print_only:
        report.add(text=text)
        report.say(text.rstrip("\n"))
    else:
        starter.write(path, text)
        report.add(config=str(path))
        report.say(_next_steps(path, empty))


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


def _named_nodes(nodes: list[str], names: list[str]) -> list[dict[str, Any]]:
    """Return the entries of `--node`, with the names of `--node-name` in the same order."""
    from kdeploy.config import starter

    entries = [starter.parse_node(text) for text in nodes]
    if not names:
        return entries
    return [
        {"hostname_override": starter.parse_name(name), **entry}
        for name, entry in zip(names, entries, strict=True)
    ]


def _draft(
    path: Path,
    nodes: list[dict[str, Any]],
    inventory: Path | None,
    empty: bool,
    user: str | None,
    settings: dict[str, Any],
) -> "Draft":
    """Start a cluster file from the flags, an inventory or the user's answers."""
    from kdeploy.cli.init_questions import interview
    from kdeploy.config import starter
    from kdeploy.config.inventory import import_inventory

    if inventory:
        draft = import_inventory(inventory, user=user)
    elif nodes:
        draft = starter.Draft(nodes)
    elif empty:
        blank = {"hostname_override": "", "address": "", "user": user or ""}
        draft = starter.Draft([blank | {"role": list(starter.ALL_ROLES)}])
    elif on_terminal():
        state = ClusterFiles(path).state
        # Accepting a suggestion would rename a cluster that exists.
        draft, user = interview(
            settings, user, path.parent, None if state.exists() else name_from_path(state)
        )
    else:
        raise InputError(
            "there is no terminal to ask on", remedy="Give --node for each host, --from-inventory or --empty."
        )
    draft.settings |= settings
    if user:
        for login in (*draft.nodes, draft.settings.get("bastion_host", {})):
            login.setdefault("user", user)
    return draft


def _next_steps(path: Path, empty: bool) -> str:
    """Say what to run next. No host was asked, so the command has to suit bare hosts too."""
    found_by_default = os.environ.get("KDEPLOY_CONFIG") or os.environ.get("RKE_CONFIG") or DEFAULT_CONFIG
    is_found = path == Path(found_by_default)
    command = "`kdeploy up --prepare`" if is_found else f"`kdeploy up --prepare --config {quote(str(path))}`"
    return (
        f"Wrote {path}. {'Fill it in' if empty else 'Look it over'}, then run {command}.\n"
        "--prepare installs Docker, and needs root or sudo without a password.\n"
        "Leave it out if the SSH user can already use Docker on every host."
    )

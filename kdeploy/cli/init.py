"""The command `init`, which writes a new cluster.yml."""

import os
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kdeploy.cli.options import DEFAULT_CONFIG, ConfigPath
from kdeploy.cli.reporting import Report, on_terminal
from kdeploy.model.cluster_name import name_from_path
from kdeploy.model.files import ClusterFiles
from kdeploy.support.errors import InputError, RefusedError, counted

if TYPE_CHECKING:
    from kdeploy.config.starter import Draft


def init(
    report: Report,
    config: ConfigPath = DEFAULT_CONFIG,
    name: Annotated[
        Path | None, typer.Option("--name", "-n", hidden=True, help="The same as --config.")
    ] = None,
    node: Annotated[
        list[str] | None,
        typer.Option(
            metavar="USER@HOST:PORT=ROLES",
            help="Add a node. Can be repeated. Only HOST is required. "
            "ROLES is a comma-separated list of controlplane, etcd and worker; the default is all three.",
        ),
    ] = None,
    node_name: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="The name of each --node, in the same order. Repeat the flag or use commas. "
            "The default is HOST. A node cannot be renamed after it has joined.",
        ),
    ] = None,
    from_inventory: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Import the hosts from an Ansible inventory of kubespray or kubeasz."
        ),
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="The SSH user for hosts that are given without one.")
    ] = None,
    ssh_key_path: Annotated[
        str | None, typer.Option(metavar="FILE", help="The SSH private key file.")
    ] = None,
    ssh_agent_auth: Annotated[
        bool,
        typer.Option(
            "--ssh-agent-auth", help="Set `ssh_agent_auth`, to log in with the keys in your SSH agent."
        ),
    ] = False,
    bastion: Annotated[
        str | None,
        typer.Option(
            metavar="USER@HOST:PORT", help="The SSH bastion (jump host) through which the hosts are reached."
        ),
    ] = None,
    cluster_name: Annotated[
        str | None, typer.Option(metavar="NAME", help="The cluster's name in the kubeconfig.")
    ] = None,
    version: Annotated[
        str | None,
        typer.Option(
            "--kubernetes-version",
            "--version",
            metavar="VERSION",
            help="The Kubernetes version. `kdeploy versions` lists the choices.",
        ),
    ] = None,
    network: Annotated[
        str | None, typer.Option(metavar="PLUGIN", help="The network plugin (CNI), as in `network.plugin`.")
    ] = None,
    api_endpoint: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="The address of your load balancer for the Kubernetes API."),
    ] = None,
    empty: Annotated[
        bool, typer.Option("--empty", "-e", help="Write a template with one blank node, for you to fill in.")
    ] = False,
    print_only: Annotated[
        bool, typer.Option("--print", "-p", help="Print the result instead of writing a file.")
    ] = False,
    list_version: Annotated[
        bool,
        typer.Option(
            "--list-version",
            "-l",
            hidden=True,
            help="Prints the default Kubernetes version, or with --all one for each minor version. "
            "Use `kdeploy versions`.",
        ),
    ] = False,
    system_images: Annotated[
        bool,
        typer.Option(
            "--system-images",
            "-s",
            help="Only print the system images of a Kubernetes version, without those of add-ons. "
            "Needs no cluster.yml.",
        ),
    ] = False,
    every_version: Annotated[
        bool,
        typer.Option(
            "--all", "-a", help="With --system-images: print the images of every supported minor version."
        ),
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Replace an existing file without asking.")
    ] = False,
) -> None:
    """Write a new cluster.yml.

    On a terminal, `init` asks for the hosts and the main settings. In a script, pass --node for each host, or
    import an Ansible inventory with --from-inventory. No host is contacted.
    """
    if list_version or system_images:
        _list_catalogue(report, version, every_version, system_images)
        return
    if every_version:
        raise InputError("--all needs --list-version or --system-images")
    if sum(map(bool, (node, from_inventory, empty))) > 1:
        raise InputError(
            "you cannot combine --node, --from-inventory and --empty", remedy="Use only one of them."
        )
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
        report.note(
            "Note: each node is named after its address, and cannot be renamed after it has joined. "
            "To choose the names, add --node-name."
        )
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
    """Start a cluster.yml from the flags, an inventory or the user's answers."""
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
            "init cannot ask its questions without a terminal",
            remedy="Pass --node for each host, or use --from-inventory or --empty.",
        )
    draft.settings |= settings
    if user:
        for login in (*draft.nodes, draft.settings.get("bastion_host", {})):
            login.setdefault("user", user)
    return draft


def _next_steps(path: Path, empty: bool) -> str:
    """Say what to run next. No host was contacted, so the command must also work on hosts without Docker."""
    found_by_default = os.environ.get("KDEPLOY_CONFIG") or os.environ.get("RKE_CONFIG") or DEFAULT_CONFIG
    is_found = path == Path(found_by_default)
    command = "`kdeploy up --prepare`" if is_found else f"`kdeploy up --prepare --config {quote(str(path))}`"
    return (
        f"Wrote {path}. {'Fill it in' if empty else 'Look it over'}, then run {command}.\n"
        "--prepare installs Docker, and needs root or sudo without a password.\n"
        "Leave it out if the SSH user can already use Docker on every host."
    )

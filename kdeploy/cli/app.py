"""The command tree, and the global flags, which can be given before or after a command."""

import atexit
import copy
import gc
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from kdeploy.cli import (
    access,
    backups,
    cluster,
    completion,
    configure,
    diagnostics,
    execute,
    go_flags,
    history,
    hosts,
    init,
    keys,
    lab,
    maintenance,
    nodes,
    recovery,
)
from kdeploy.cli.help_pages import Command, Group, Task
from kdeploy.cli.options import Format, refuse_second_file
from kdeploy.cli.reporting import Report, command, group_command, verbosity
from kdeploy.support.errors import InputError

_GLOBAL = ("--debug", "-d", "--trace", "--quiet", "-q")
# Rich's help costs a fifth of a second to import.
app = typer.Typer(cls=Group, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _add(
    group: typer.Typer,
    *functions: Callable[..., None],
    task: Task = Task.OTHER,
    name: str | None = None,
    hidden: bool = False,
) -> None:
    """Add a command for each function, named after it unless `name` is given. Help lists it under `task`."""
    for function in functions:
        group.command(name, cls=Command, hidden=hidden, rich_help_panel=task)(command(function))


def _group(name: str, help: str, *, task: Task = Task.OTHER, hidden: bool = False) -> typer.Typer:
    """Add a group of commands, and return it."""
    group = typer.Typer(help=help, no_args_is_help=True)
    app.add_typer(group, name=name, cls=Group, hidden=hidden, rich_help_panel=task)
    return group


_add(app, init.init, configure.validate, cluster.plan, cluster.up, cluster.remove, task=Task.CLUSTER)
_add(app, hosts.check, hosts.prepare, task=Task.NODES)
_add(app, nodes.add_node, nodes.replace_node, nodes.remove_node, nodes.reset_host, task=Task.NODES)
_add(app, access.kubeconfig, hosts.tunnel, task=Task.DAILY)
_add(app, maintenance.reboot, maintenance.drain, maintenance.uncordon, maintenance.restart, task=Task.DAILY)
_add(app, execute.execute, name="exec", task=Task.DAILY)
_add(app, diagnostics.status, diagnostics.verify, maintenance.logs, task=Task.HEALTH)
_add(app, diagnostics.support_bundle, diagnostics.version, task=Task.HEALTH)
_add(app, recovery.trust, task=Task.SECURITY)
_add(app, cluster.import_rke, task=Task.RKE)
_add(app, configure.versions, configure.schema)
app.command(cls=Command, rich_help_panel=Task.OTHER)(completion.completion)

revisions = typer.Typer()
revisions.callback(invoke_without_command=True)(group_command(history.history))
app.add_typer(revisions, name="history", cls=Group, rich_help_panel=Task.DAILY)
_add(revisions, history.show, history.diff)

images = _group("images", "List, save and load images for an air-gapped install.", task=Task.NODES)
_add(images, hosts.list_images, name="list")
_add(images, hosts.save, hosts.load)

cert = _group("cert", "List and rotate certificates, or write CSRs for your CA.", task=Task.SECURITY)
_add(cert, keys.list_certificates, name="list")
_add(cert, keys.rotate, keys.generate_csr)
_add(_group("encrypt", "Rotate the key that encrypts Secrets at rest.", task=Task.SECURITY), keys.rotate_key)

etcd = _group("etcd", "Back up, restore, recover, check and defragment etcd.", task=Task.BACKUP)
_add(etcd, backups.snapshot_save, backups.snapshot_list, backups.snapshot_download, backups.snapshot_restore)
_add(etcd, recovery.recover_etcd, name="recover")
_add(etcd, maintenance.etcd_status, name="status")
_add(etcd, maintenance.defrag, maintenance.move_data)
state = _group("state", "Recover or encrypt the state file, or clear a stale lock.", task=Task.BACKUP)
_add(state, recovery.recover, recovery.passphrase, recovery.unlock)

labs = _group("lab", "Try kdeploy on test hosts on this machine (Linux, as root).")
_add(labs, lab.build, lab.up, lab.ssh, lab.stop, lab.start, lab.cut, lab.heal, lab.down)

# RKE's names for commands that have another name here. They work, but help does not list them.
_add(app, init.init, name="config", hidden=True)
util = _group("util", "RKE's names for `state recover` and `kubeconfig`.", hidden=True)
_add(util, keys.get_state_file, access.get_kubeconfig)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"kdeploy {version('kdeploy')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _global_flags(
    debug: Annotated[
        bool,
        typer.Option(
            "--debug",
            "-d",
            "--trace",
            help="Log every request that kdeploy makes, and show a traceback for errors.",
        ),
    ] = False,
    quiet: Annotated[
        bool,
        typer.Option("--quiet", "-q", help="Print only results and errors, without progress or warnings."),
    ] = False,
    log_format: Annotated[
        Format,
        typer.Option(
            "--log-format",
            metavar="FORMAT",
            help="The format of progress and errors on standard error: `text`, or `json` for one JSON "
            "object per line.",
        ),
    ] = Format.TEXT,
    _: Annotated[
        bool,
        typer.Option(
            "--version",
            "-v",
            callback=_print_version,
            is_eager=True,
            help="Print kdeploy's version and exit.",
        ),
    ] = False,
) -> None:
    """Run highly available Kubernetes on your own hosts, over SSH, from one cluster.yml.

    To start, write cluster.yml with `kdeploy init`, then create the cluster with `kdeploy up`.
    """
    verbosity.debug, verbosity.quiet, verbosity.log_format = debug, quiet, log_format


def run() -> None:
    """Run the command that the process's arguments name, and exit with its code."""
    # Python would otherwise trace every loaded module's objects on its way out, for a twentieth of a second.
    atexit.register(gc.freeze)
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    head = _global_flags_first(go_flags.respelled(words[:end], lambda: typer.main.get_command(app)))
    name = next((word for word in head if not word.startswith("--log-format=") and word not in _GLOBAL), "")
    try:
        refuse_second_file(head)
        sys.exit(_narrowed_to(name)([*head, *words[end:]], prog_name="kdeploy", standalone_mode=False))
    except Exception as error:
        # Typer does not export the class of its usage errors.
        if not (hasattr(error, "format_message") and hasattr(error, "show")):
            raise
        output = _format(head, "--output ", "--output=", "-o ", "-o")
        verbosity.log_format = _format(head, "--log-format ", "--log-format=")
        if Format.JSON in (output, verbosity.log_format):
            sys.exit(
                Report(output).finish(InputError(error.format_message(), remedy="See `kdeploy --help`."))
            )
        error.show()
        sys.exit(InputError.exit_code)


def _narrowed_to(name: str) -> typer.Typer:
    """Return the app with only the named command. Typer would spend 50 ms on the flags of the others."""
    wanted = [
        entry
        for entry in app.registered_commands
        if name
        == (entry.name or typer.main.get_command_name(entry.callback.__name__ if entry.callback else ""))
    ]
    narrowed = copy.copy(app)
    if wanted:
        narrowed.registered_commands, narrowed.registered_groups = wanted, []
    return narrowed


def _global_flags_first(words: list[str]) -> list[str]:
    """Move the global flags to the front, where typer expects them."""
    flags: list[str] = []
    others: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word == "--log-format":
            flags.append(f"{word}={next(remaining, '')}")
        elif word in _GLOBAL or word.startswith("--log-format="):
            flags.append(word)
        else:
            others.append(word)
    return flags + others


def _format(words: list[str], *spellings: str) -> Format:
    """Guess the output format of a command line that could not be parsed."""
    line = f" {' '.join(words)} "
    return Format.JSON if any(f" {flag}json " in line for flag in spellings) else Format.TEXT

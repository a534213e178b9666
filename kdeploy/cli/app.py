"""The command tree, and the flags that may stand anywhere in it."""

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
from kdeploy.cli.options import Format, refuse_second_file
from kdeploy.cli.reporting import Report, command, group_command, verbosity
from kdeploy.support.errors import InputError

_GLOBAL = ("--debug", "-d", "--trace", "--quiet", "-q")
# Rich's help costs a fifth of a second to import.
app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _add(group: typer.Typer, *functions: Callable[..., None]) -> None:
    """Add a command for each function, named after it."""
    for function in functions:
        group.command()(command(function))


def _group(name: str, help: str) -> typer.Typer:
    group = typer.Typer(help=help, no_args_is_help=True)
    app.add_typer(group, name=name)
    return group


_add(app, init.init, configure.validate, configure.schema, configure.versions)
_add(app, cluster.plan, cluster.up, nodes.add_node, nodes.replace_node, nodes.remove_node, nodes.reset_host)
_add(app, cluster.remove, cluster.import_rke)
_add(app, maintenance.reboot, maintenance.drain, maintenance.uncordon, maintenance.restart, maintenance.logs)
app.command("exec")(command(execute.execute))
_add(app, access.kubeconfig, hosts.check, hosts.prepare, hosts.tunnel, recovery.trust)
_add(app, diagnostics.status, diagnostics.verify, diagnostics.support_bundle, diagnostics.version)
app.command("config", hidden=True)(command(init.init))
app.command()(completion.completion)

revisions = typer.Typer()
revisions.callback(invoke_without_command=True)(group_command(history.history))
app.add_typer(revisions, name="history")
_add(revisions, history.show, history.diff)

images = _group("images", "List images, and carry them to hosts that reach no registry.")
images.command("list")(command(hosts.list_images))
_add(images, hosts.save, hosts.load)

cert = _group("cert", "List, rotate and request certificates.")
cert.command("list")(command(keys.list_certificates))
_add(cert, keys.rotate, keys.generate_csr)
_add(_group("encrypt", "Manage the key that encrypts Secrets."), keys.rotate_key)
_add(_group("util", "Get the state file or a kubeconfig."), keys.get_state_file, access.get_kubeconfig)

etcd = _group("etcd", "Back up, restore, recover and defragment etcd.")
_add(etcd, backups.snapshot_save, backups.snapshot_list, backups.snapshot_download, backups.snapshot_restore)
etcd.command("recover")(command(recovery.recover_etcd))
etcd.command("status")(command(maintenance.etcd_status))
_add(etcd, maintenance.defrag, maintenance.move_data)
state = _group("state", "Recover or encrypt the state file, or clear its lock.")
_add(state, recovery.recover, recovery.passphrase, recovery.unlock)

labs = _group("lab", "Trial hosts on this machine (Linux, as root).")
_add(labs, lab.build, lab.up, lab.ssh, lab.stop, lab.start, lab.cut, lab.heal, lab.down)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"kdeploy {version('kdeploy')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _global_flags(
    debug: Annotated[
        bool, typer.Option("--debug", "-d", "--trace", help="Log each request, and show tracebacks.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
    log_format: Annotated[
        Format, typer.Option("--log-format", help="With json, progress and errors are JSON lines.")
    ] = Format.TEXT,
    _: Annotated[
        bool,
        typer.Option(
            "--version", "-v", callback=_print_version, is_eager=True, help="Show kdeploy's version."
        ),
    ] = False,
) -> None:
    """Run highly available Kubernetes on your own hosts, over SSH, from one cluster.yml."""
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
    """Move the flags that may stand anywhere to the front, where typer expects them."""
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

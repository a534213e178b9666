"""The command tree, and the flags that may stand anywhere in it."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from kdeploy.cli import (
    backups,
    cluster,
    completion,
    configure,
    diagnostics,
    hosts,
    keys,
    lab,
    migration,
    recovery,
)
from kdeploy.cli.options import Format
from kdeploy.cli.reporting import Report, verbosity
from kdeploy.support.errors import InputError

# Rich's help costs a fifth of a second to import.
app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _group(name: str, help: str) -> typer.Typer:
    group = typer.Typer(help=help, no_args_is_help=True)
    app.add_typer(group, name=name)
    return group


app.command()(configure.init)
app.command("config", hidden=True)(configure.init)
app.command()(configure.validate)
app.command()(configure.schema)
app.command()(configure.versions)
app.command()(cluster.plan)
app.command()(cluster.up)
app.command()(cluster.remove_node)
app.command()(cluster.remove)
app.command()(recovery.trust)
app.command()(migration.import_rke)

for module in (hosts, diagnostics, keys):
    app.add_typer(module.app)

etcd = _group("etcd", "Back up, restore and recover etcd.")
etcd.command("recover")(recovery.etcd_recover)
etcd.add_typer(backups.app)

state = _group("state", "Recover the state file, or clear its lock.")
state.command("recover")(recovery.state_recover)
state.command("unlock")(recovery.state_unlock)

app.add_typer(lab.app, name="lab")
app.command()(completion.completion)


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
    # Python would otherwise trace every loaded module's objects on its way out, for a twentieth of a second.
    atexit.register(gc.freeze)
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    words[:end] = _global_flags_first(words[:end])
    try:
        sys.exit(app(words, prog_name="kdeploy", standalone_mode=False))
    except Exception as error:
        # Typer does not export the class of its usage errors.
        if not (hasattr(error, "format_message") and hasattr(error, "show")):
            raise
        output = _format(words[:end], "--output ", "--output=", "-o ", "-o")
        verbosity.log_format = _format(words[:end], "--log-format ", "--log-format=")
        if Format.JSON in (output, verbosity.log_format):
            sys.exit(
                Report(output).finish(InputError(error.format_message(), remedy="See `kdeploy --help`."))
            )
        error.show()
        sys.exit(InputError.exit_code)


def _global_flags_first(words: list[str]) -> list[str]:
    flags: list[str] = []
    others: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word == "--log-format":
            flags.append(f"{word}={next(remaining, '')}")
        elif word in ("--debug", "--quiet") or word.startswith("--log-format="):
            flags.append(word)
        else:
            others.append(word)
    return flags + others


def _format(words: list[str], *spellings: str) -> Format:
    """For a command line that could not be parsed."""
    line = f" {' '.join(words)} "
    return Format.JSON if any(f" {flag}json " in line for flag in spellings) else Format.TEXT

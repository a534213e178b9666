"""Turns a command's results and errors into output and an exit code."""

import errno
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from datetime import UTC, datetime
from functools import wraps
from inspect import Parameter, Signature, signature
from itertools import chain
from typing import cast

import typer

from kdeploy.cli.options import Format, Output
from kdeploy.support.errors import InterruptedRunError, KdeployError

# A failed write names no file.
_OF_THIS_MACHINE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.EMFILE)


@dataclass
class Verbosity:
    debug: bool = False
    quiet: bool = False
    log_format: Format = Format.TEXT


# Set once, from the global flags.
verbosity = Verbosity()


def log(text: str, event: str, **keys: object) -> None:
    """Print on standard error: the text, or with `--log-format json` the event and its keys."""
    if verbosity.log_format is Format.JSON:
        log_json(event, **keys)
    else:
        typer.echo(text, err=True)


def log_json(event: str, **keys: object) -> None:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    typer.echo(json.dumps({"time": time, "event": event, **keys}), err=True)


@dataclass
class Report:
    output: Output = Format.TEXT

    def __post_init__(self) -> None:
        self.keys: dict[str, object] = {}
        self.exit_code = 0

    def add(self, **keys: object) -> None:
        """Add keys to the JSON document."""
        self.keys.update(keys)

    def say(self, text: str) -> None:
        """Print a result for people; JSON output leaves it out."""
        if self.output is Format.TEXT:
            typer.echo(text)

    def note(self, text: str) -> None:
        """Print progress on standard error."""
        if not verbosity.quiet:
            message = text.removeprefix("Warning: ")
            log(text, "notice", message=message, node=None, warning=message != text)

    def finish(self, error: KdeployError | None) -> int:
        """Print the error and the JSON document, and return the exit code."""
        if error:
            _log_error(error)
        try:
            if self.output is Format.JSON:
                document = {"ok": error is None, "error": error.to_json() if error else None, **self.keys}
                typer.echo(json.dumps(document, indent=2, default=str))
            typer.echo("", nl=False)  # it flushes
        except OSError as failure:
            # Python would try the unwritten text again on its way out, and print a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not error:
                _log_error(error := _file_error("standard output", failure))
        return error.exit_code if error else self.exit_code


def _log_error(error: KdeployError) -> None:
    log(f"Error: {error}", "error", **error.to_json())


def on_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Make a command of a function whose first parameter is a `Report`. A dataclass stands for one flag per field."""
    parameters = signature(function).parameters.values()
    groups = {p.name: signature(p.annotation).parameters for p in parameters if _is_group(p.annotation)}

    @wraps(function)
    def invoke(**values: object) -> None:
        arguments = [
            p.annotation(*map(values.get, groups[p.name])) if p.name in groups else values[p.name]
            for p in parameters
        ]
        with _reported(cast(Report, arguments[0])):
            function(*arguments)

    own = [p for p in parameters if p.name not in groups]
    flags = [
        p.replace(kind=p.KEYWORD_ONLY) for p in chain(own, *(group.values() for group in groups.values()))
    ]
    vars(invoke).update(__signature__=Signature(flags))
    invoke.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return invoke


def group_command(function: Callable[..., None]) -> Callable[..., None]:
    """The same as `command`, for what a group of commands does when none of them is named."""
    inner = command(function)

    @wraps(inner)
    def invoke(ctx: typer.Context, **values: object) -> None:
        if not ctx.invoked_subcommand:
            inner(**values)
        elif any(getattr(ctx.get_parameter_source(name), "name", "") == "COMMANDLINE" for name in values):
            ctx.fail(f"Put the options after `{ctx.invoked_subcommand}`.")

    context = Parameter("ctx", Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
    vars(invoke).update(__signature__=Signature([context, *signature(inner).parameters.values()]))
    invoke.__annotations__ = {"ctx": typer.Context, **inner.__annotations__}
    return invoke


def _is_group(annotation: object) -> bool:
    return isinstance(annotation, type) and is_dataclass(annotation)


@contextmanager
def _reported(report: Report) -> Iterator[None]:
    """Run a command, print its result or its error, and exit with its code."""
    error = None
    if verbosity.debug:
        from kdeploy.cli import debugging

        debugging.start_log()
    # Ending through an exception is what releases the locks.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and not (name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN):
            signal.signal(number, signal.default_int_handler)
    try:
        yield
    except typer.Exit:
        raise
    except (Exception, KeyboardInterrupt) as caught:
        if verbosity.debug:
            traceback = debugging.describe_failure(caught)
            log(traceback, "debug", message=traceback)
        error = _explain(caught)
    if exit_code := report.finish(error):
        raise typer.Exit(exit_code)


def _explain(caught: BaseException) -> KdeployError:
    """Turn any exception into an error with a code and a remedy."""
    if isinstance(caught, KdeployError):
        return caught
    if isinstance(caught, KeyboardInterrupt | typer.Abort):
        return InterruptedRunError("interrupted", remedy="Run the same command again to continue.")
    if isinstance(caught, OSError) and (caught.filename or caught.errno in _OF_THIS_MACHINE):
        return _file_error(caught.filename or "on this machine", caught)
    return KdeployError(
        f"{type(caught).__name__}: {caught}",
        code="internal",
        remedy="This is a fault in kdeploy. Run again with --debug and report the traceback.",
    )


def _file_error(place: str, cause: OSError) -> KdeployError:
    return KdeployError(
        f"{place}: {cause.strerror}",
        code="file",
        remedy="Check the path, its permissions and the free space, then run the command again.",
    )

"""`exec`."""

import re
import sys
from contextlib import suppress
from typing import Annotated

import typer

from kdeploy.cli.options import Format, Limit, seconds
from kdeploy.cli.reporting import log
from kdeploy.cli.run import Run
from kdeploy.model.reports import ExecResult, HostOutput
from kdeploy.support.errors import InputError, InterruptedRunError, KdeployError, counted, some

# With these, one host's output could move the cursor and overwrite another's.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MOST_CAUSES = 10


def execute(
    run: Run,
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="-- COMMAND...", help="The command and its arguments. They must come after `--`."
        ),
    ],
    limit: Limit = None,
    root: Annotated[
        bool, typer.Option("--root", help="Run the command as root, instead of as the SSH user.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            parser=seconds,
            metavar="DURATION",
            help="How long the command may run on each host, such as 90s or 5m. The default is `timeouts.command`.",
        ),
    ] = None,
) -> None:
    """Run a command on all hosts in parallel.

    For example: `kdeploy exec -- df -h /`

    The command does not run in a shell. For pipes, variables or wildcards, use `kdeploy exec -- sh -c 'SCRIPT'`.
    """
    hosts: list[dict[str, object]] = []
    run.add(hosts=hosts)
    _require_separator(command)

    def report(output: HostOutput) -> None:
        if run.output is Format.JSON:
            hosts.append(_as_json(output))
        else:
            _show(run, output)

    try:
        result = run.cluster.exec(*command, limit=limit or None, root=root, timeout=timeout, on_output=report)
    except KeyboardInterrupt:
        raise InterruptedRunError(
            "interrupted",
            remedy="kdeploy stopped the command on the hosts where it was still running. "
            "It may have done part of its work.",
        ) from None
    run.add(hosts=list(map(_as_json, result.hosts)))
    if not result.ok:
        raise _failure(result)


def _require_separator(command: list[str]) -> None:
    """Refuse a command that does not follow `--`. In `exec ls -d /`, kdeploy would take -d for its own flag."""
    if sys.argv[-len(command) - 1 :] != ["--", *command]:
        raise InputError(
            "the command must follow `--`",
            remedy="Put kdeploy's options before `--`, and your command after it: `kdeploy exec --root -- uptime`.",
        )


def _show(run: Run, output: HostOutput) -> None:
    """Print a host's standard output on ours, and its standard error and exit code on our standard error."""
    with suppress(BrokenPipeError):  # a reader such as `head` must not cut the other hosts' commands short
        if output.truncated:
            run.note(f"Warning: {output.node}: the output is too long, so only its end is shown")
        if output.stdout:
            run.say("\n".join(_labelled_lines(output.node, output.stdout)))
        for line in _labelled_lines(output.node, output.stderr):
            log(line, "notice", message=line, node=output.node, warning=False)
        run.note(f"{output.node}: {_outcome(output)}")


def _labelled_lines(node: str, text: str) -> list[str]:
    """Return the lines with the node's name before each, and with escapes for what a terminal cannot show."""
    encoding = sys.stdout.encoding or "utf-8"
    text = _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", text.replace("\r\n", "\n"))
    text = text.encode(encoding, errors="backslashreplace").decode(encoding)
    return [f"{node} | {line}" for line in text.removesuffix("\n").split("\n")] if text else []


def _outcome(output: HostOutput) -> str:
    return output.error.message if output.error else f"exit code {output.exit_code}"


def _as_json(output: HostOutput) -> dict[str, object]:
    return vars(output) | {"error": output.error.to_json() if output.error else None}


def _failure(result: ExecResult) -> KdeployError:
    """Return the error that names the hosts that failed, grouped by their cause."""
    failed = [output for output in result.hosts if not output.ok]
    nodes_by_cause: dict[str, list[str]] = {}
    for output in failed:
        nodes_by_cause.setdefault(_outcome(output), []).append(output.node)
    causes = [f"{some(nodes)}: {cause}" for cause, nodes in nodes_by_cause.items()]
    summary = f"the command failed on {len(failed)} of {counted(len(result.hosts), 'host')}:"
    remedy = next((output.error.remedy for output in failed if output.error), None)
    return KdeployError(
        "\n  ".join((summary, *causes[:_MOST_CAUSES])),
        code="command_failed",
        remedy=f"{remedy or ''} To run the command again on only some hosts, name them with --limit.".lstrip(),
    )

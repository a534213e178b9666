"""Tries new flags and images on the real programs, in throwaway containers, before anything is stopped."""

import re
from collections.abc import Iterable
from shlex import join, quote
from typing import Any

from kdeploy.clients.host import Host
from kdeploy.desired.components.declaration import FlagTrial
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Container
from kdeploy.steps import containers
from kdeploy.steps.context import Context
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, RefusedError

_UNKNOWN_FLAG = re.compile(
    r"(unknown flag|flag provided but not defined|unrecognized feature gate): [^\s\"]+"
)
_ERROR_LINE = re.compile(r'^(Error:|error:|docker:|invalid |panic:|exec )|command failed|"(fatal|panic)"')


def try_restarts(context: Context, replacements: Iterable[tuple[str, Container]]) -> None:
    """Try each component that is to be replaced, on one of the nodes that share its settings."""
    first: dict[tuple[str, str | None], tuple[str, Container]] = {}
    for node, container in replacements:
        group = context.behaviours[container.name].settings_group(context.config, node)
        first.setdefault((container.name, group), (node, container))

    def attempt(node: str, container: Container) -> None:
        _try_flags(context, node, container)
        context.behaviours[container.name].check_settings(context, node, container)

    parallel.each(lambda pair: context.control.retry(lambda: attempt(*pair)), first.values())


def judge(name: str, status: int, output: str, node: str) -> None:
    """Raise an error that names the cause, unless a trial's exit status and output show that it passed."""
    service, trial = COMPONENTS[name].service, COMPONENTS[name].flag_trial
    if status == 0 or (trial and trial.far_enough and trial.far_enough in output):
        return
    setting = f"`services.{service}`" if service else None
    if setting and (unknown := _UNKNOWN_FLAG.search(output)):
        raise RefusedError(
            f"the new {name} would not start: {unknown[0]}",
            code="unknown_flag",
            node=node,
            remedy=f"Correct `extra_args` under {setting}. Nothing was stopped.",
        )
    lines = output.strip().splitlines() or [f"it exited with status {status}"]
    cause = next(filter(_ERROR_LINE.search, lines), lines[-1])
    raise KdeployError(
        f"the new {name} would not start: {cause[:600]}",
        code="trial_failed",
        node=node,
        remedy=f"Correct {f'{setting} or ' if setting else ''}`system_images`. Nothing was stopped.",
    )


def _try_flags(context: Context, node: str, spec: Container) -> None:
    """Run a component's new image and flags in a throwaway container, unless it runs with them already."""
    host, trial = context.host(node), COMPONENTS[spec.name].flag_trial
    if not trial or _runs_already(containers.inspect(host, spec.name), spec):
        return
    context.images.fetch_if_missing(host, spec.image)
    status, output = run_isolated(host, spec.image, (*command_without_files(spec, trial), trial.exit_flag))
    judge(spec.name, status, output, node)
    context.behaviours[spec.name].check_trial_output(context, output)


def _runs_already(details: dict[str, Any] | None, spec: Container) -> bool:
    """Return whether the running container has the wanted image and flags."""
    if not details or not containers.is_running(details) or details["Config"]["Image"] != spec.image:
        return False
    first_start = tuple(f"{argument.partition('=')[0]}=" for argument in spec.first_start_args)
    commands = ((details["Path"], *details["Args"]), spec.command)
    running, wanted = ([word for word in words if not word.startswith(first_start)] for words in commands)
    return running == wanted


def command_without_files(spec: Container, trial: FlagTrial) -> tuple[str, ...]:
    """Return a container's program and flags, but for `--config`, as a trial has none of its files."""
    flags = [word for word in spec.command if re.match("--(?!config=).", word)]
    return trial.program or spec.command[0], *flags


def run_isolated(host: Host, image: str, command: tuple[str, ...], stdin: str = "") -> tuple[int, str]:
    """Run a command in a container with no network and no host files. Return its exit status and output."""
    options = "--rm --pull never --network none --log-driver none --user 0"
    start = f"printf %s {quote(stdin)} | docker run --interactive" if stdin else "docker run"
    run = f"{start} {options} --entrypoint {join((command[0], image, *command[1:]))}"
    output, _, status = host.root.run(
        f"status=0; {run} 2>&1 || status=$?; printf '\\n%s' $status"
    ).rpartition("\n")
    return int(status), output

"""Tries new flags and images on the real programs, in throwaway containers, before anything is stopped."""

import re
from collections.abc import Iterable
from shlex import join
from typing import Any

from kdeploy.catalogue import Version, version_in
from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.desired.components.declaration import FlagTrial
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Container
from kdeploy.plan import versions
from kdeploy.steps import containers, images
from kdeploy.steps.context import Context
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, RefusedError

_UNKNOWN = re.compile(r"(unknown flag|flag provided but not defined|unrecognized feature gate): [^\s\"]+")
_CAUSE = re.compile(r'^(Error:|error:|docker:|invalid |panic:|exec )|command failed|"(fatal|panic)"')


def try_restarts(context: Context, replacements: Iterable[tuple[str, Container]]) -> None:
    """Every node gets the same image and `extra_args`, so one trial speaks for a component."""
    first: dict[str, tuple[str, Container]] = {}
    for node, container in replacements:
        first.setdefault(container.name, (node, container))
    parallel.each(lambda pair: context.control.retry(lambda: _try(context, *pair)), first.values())


def etcd_version(host: Host, image: str) -> Version | None:
    return version_in(_run(host, image, ("/usr/local/bin/etcd", "--version"))[1])


def judge(name: str, status: int, output: str, node: str) -> None:
    service, trial = COMPONENTS[name].service, COMPONENTS[name].flag_trial
    if status == 0 or (trial and trial.far_enough and trial.far_enough in output):
        return
    setting = f"`services.{service}`" if service else None
    if setting and (unknown := _UNKNOWN.search(output)):
        raise RefusedError(
            f"the new {name} would not start: {unknown[0]}",
            code="unknown_flag",
            node=node,
            remedy=f"Correct `extra_args` under {setting}. Nothing was stopped.",
        )
    lines = output.strip().splitlines() or [f"it exited with status {status}"]
    cause = next(filter(_CAUSE.search, lines), lines[-1])
    raise KdeployError(
        f"the new {name} would not start: {cause[:600]}",
        code="trial_failed",
        node=node,
        remedy=f"Correct {f'{setting} or ' if setting else ''}`system_images`. Nothing was stopped.",
    )


def _try(context: Context, node: str, spec: Container) -> None:
    host, trial = context.host(node), COMPONENTS[spec.name].flag_trial
    if not trial or _runs_already(containers.inspect(host, spec.name), spec):
        return
    if not host.docker.call(lambda client: client.images(spec.image, quiet=True)):
        images.fetch(host, spec.image, context.config)
    status, output = _run(host, spec.image, _command(spec, trial))
    judge(spec.name, status, output, node)
    if spec.name == layout.ETCD and (target := version_in(output)):
        # The plan could judge only the image's tag.
        versions.check_etcd_step(context.clients.etcd_versions(), target)


def _runs_already(details: dict[str, Any] | None, spec: Container) -> bool:
    if not details or not containers.is_running(details) or details["Config"]["Image"] != spec.image:
        return False
    first_start = tuple(f"{argument.partition('=')[0]}=" for argument in spec.first_start_args)
    commands = ((details["Path"], *details["Args"]), spec.command)
    running, wanted = ([word for word in words if not word.startswith(first_start)] for words in commands)
    return running == wanted


def _command(spec: Container, trial: FlagTrial) -> tuple[str, ...]:
    """Without `--config`, as a trial has none of the component's files."""
    flags = [word for word in spec.command if re.match("--(?!config=).", word)]
    return trial.program or spec.command[0], *flags, trial.exit_flag


def _run(host: Host, image: str, command: tuple[str, ...]) -> tuple[int, str]:
    """Without a network or any of the host's files, it cannot disturb what runs."""
    options = "--rm --pull never --network none --log-driver none --user 0"
    run = f"docker run {options} --entrypoint {join((command[0], image, *command[1:]))}"
    output, _, status = host.root.run(
        f"status=0; {run} 2>&1 || status=$?; printf '\\n%s' $status"
    ).rpartition("\n")
    return int(status), output

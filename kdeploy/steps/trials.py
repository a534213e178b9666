"""Tries new flags and images on the real programs, in throwaway containers, before anything is stopped."""

import re
from shlex import join
from typing import Any

from kdeploy import parallel
from kdeploy.catalogue import Version, version_in
from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.desired.model import Container
from kdeploy.errors import KdeployError, RefusedError
from kdeploy.plan import versions
from kdeploy.plan.actions import RunContainer
from kdeploy.plan.graph import Plan
from kdeploy.plan.takeover import ConvertNode
from kdeploy.steps import containers, health, images
from kdeploy.steps.context import Context

# The kubelet checks its flags and feature gates before it looks for this file.
_NO_CONFIG = "/kdeploy-trial"
_EXITING = {layout.KUBELET: f"--config={_NO_CONFIG}", layout.KUBE_PROXY: "--write-config-to=/dev/null"}
# Failures that come after those checks. Asked to write its settings, kube-proxy fills in fewer defaults.
_FAR_ENOUGH = {layout.KUBELET: "failed to load kubelet config file", layout.KUBE_PROXY: "failed validate"}
_UNKNOWN = re.compile(r"(unknown flag|flag provided but not defined|unrecognized feature gate): [^\s\"]+")
_CAUSE = re.compile(r'^(Error:|error:|docker:|invalid |panic:|exec )|command failed|"(fatal|panic)"')


def try_restarts(context: Context, plan: Plan) -> None:
    """Every node gets the same image and `extra_args`, so one trial speaks for a component."""
    first: dict[str, tuple[str, Container]] = {}
    for step in plan.steps:
        if isinstance(step.action, RunContainer) and step.action.replaces and step.node:
            first.setdefault(step.action.container.name, (step.node, step.action.container))
        elif isinstance(step.action, ConvertNode) and step.node:
            for container in step.action.spec.containers.values():
                first.setdefault(container.name, (step.node, container))
    parallel.each(lambda pair: context.control.retry(lambda: _try(context, *pair)), first.values())


def etcd_version(host: Host, image: str) -> Version | None:
    return version_in(_run(host, image, ("/usr/local/bin/etcd", "--version"))[1])


def judge(name: str, status: int, output: str, node: str) -> None:
    if status == 0 or (name in _FAR_ENOUGH and _FAR_ENOUGH[name] in output):
        return
    setting = f"`services.{health.SERVICE_KEYS[name]}`" if name in health.SERVICE_KEYS else None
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
    host = context.host(node)
    if _runs_already(containers.inspect(host, spec.name), spec):
        return
    if not host.docker.call(lambda client: client.images(spec.image, quiet=True)):
        images.fetch(host, spec.image, context.config)
    status, output = _run(host, spec.image, _command(spec))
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


def _command(spec: Container) -> tuple[str, ...]:
    """The component's flags, and one that makes it exit once it has checked them."""
    if spec.name == layout.API_PROXY:
        return spec.command[0], "-v"
    flags = [word for word in spec.command if word.startswith("--") and word != "--"]
    if spec.name == layout.KUBE_PROXY:
        flags = [flag for flag in flags if not flag.startswith("--config=")]  # a trial has none of its files
    return f"/usr/local/bin/{spec.name}", *flags, _EXITING.get(spec.name, "--version")


def _run(host: Host, image: str, command: tuple[str, ...]) -> tuple[int, str]:
    """Without a network or any of the host's files, it cannot disturb what runs."""
    options = "--rm --pull never --network none --log-driver none --user 0"
    run = f"docker run {options} --entrypoint {join((command[0], image, *command[1:]))}"
    output, _, status = host.root.run(
        f"status=0; {run} 2>&1 || status=$?; printf '\\n%s' $status"
    ).rpartition("\n")
    return int(status), output

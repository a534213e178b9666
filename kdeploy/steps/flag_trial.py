"""Tries new flags and images on the real programs, in throwaway containers, before anything is stopped."""

import re
from collections.abc import Iterable
from shlex import join, quote
from typing import Any

from kdeploy.catalogue import Version, version_in
from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.desired.components import kubelet
from kdeploy.desired.components.declaration import FlagTrial
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Container
from kdeploy.plan import versions
from kdeploy.steps import containers, images
from kdeploy.steps.context import Context
from kdeploy.support import parallel
from kdeploy.support.errors import InputError, KdeployError, RefusedError

_BAD_SETTINGS = re.compile(
    r"(?:strict decoding error|failed to decode|failed to validate kubelet configuration|setting defaults)"
    r"[:,] (?:error: )?(.*?)(?:, path: |\"?$)",
    re.M,
)
_UNKNOWN = re.compile(r"(unknown flag|flag provided but not defined|unrecognized feature gate): [^\s\"]+")
_CAUSE = re.compile(r'^(Error:|error:|docker:|invalid |panic:|exec )|command failed|"(fatal|panic)"')


def try_restarts(context: Context, replacements: Iterable[tuple[str, Container]]) -> None:
    """One trial speaks for a component on every node, and for the kubelet in a pool."""
    pools = {node.name: node.pool for node in context.config.nodes}
    first: dict[tuple[str, str | None], tuple[str, Container]] = {}
    for node, container in replacements:
        pool = pools.get(node) if container.name == layout.KUBELET else None
        first.setdefault((container.name, pool), (node, container))

    def attempt(node: str, container: Container) -> None:
        _try(context, node, container)
        try_kubelet_config(context, node, container)

    parallel.each(lambda pair: context.control.retry(lambda: attempt(*pair)), first.values())


def try_kubelet_config(context: Context, node: str, spec: Container) -> None:
    """A kubelet only logs a field that it does not know, and runs without it."""
    config, host, trial = context.config, context.host(node), COMPONENTS[spec.name].flag_trial
    has_own = config.services.kubelet.config or any(pool.kubelet.config for pool in config.pools.values())
    if spec.name != layout.KUBELET or not (has_own and trial):
        return
    images.fetch_if_missing(host, spec.image, context.config)
    settings = next(file.content for file in spec.files if file.path.endswith(kubelet.CONFIG_FILE))
    flags = (word for word in _command(spec, trial)[:-1] if not word.startswith("--config-dir"))
    # It goes on until it misses its certificates.
    _, output = _run(host, spec.image, (*flags, "--config=/dev/stdin"), settings)
    if complaint := _BAD_SETTINGS.search(output):
        raise InputError(
            "the kubelet does not accept its `config`: " + complaint[1].replace('\\"', "'")[:600],
            code="bad_config",
            node=node,
            remedy="Correct `config` under `services.kubelet`, or in the node's pool. Nothing was stopped.",
        )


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
    images.fetch_if_missing(host, spec.image, context.config)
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


def _run(host: Host, image: str, command: tuple[str, ...], stdin: str = "") -> tuple[int, str]:
    """Without a network or any of the host's files, it cannot disturb what runs."""
    options = "--rm --pull never --network none --log-driver none --user 0"
    start = f"printf %s {quote(stdin)} | docker run --interactive" if stdin else "docker run"
    run = f"{start} {options} --entrypoint {join((command[0], image, *command[1:]))}"
    output, _, status = host.root.run(
        f"status=0; {run} 2>&1 || status=$?; printf '\\n%s' $status"
    ).rpartition("\n")
    return int(status), output

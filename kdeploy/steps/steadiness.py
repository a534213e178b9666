"""Finds the components that keep restarting. Between two crashes, their health endpoints answer."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from kdeploy.desired.components.declaration import Tier
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.model.observed import ContainerSeen, HostSeen
from kdeploy.steps import containers, health
from kdeploy.steps.context import Context

_STEADY_SECONDS = 20
# Each copy of an elected component may crash only in its turn as leader.
_TURN_SECONDS = 180


def proofs(
    context: Context, hosts: Mapping[str, HostSeen], seconds: float | None = None
) -> list[Callable[[], None]]:
    """Return a test for each component that has crashed lately. Each raises an error if the crashes go on."""
    seen = [
        (node, name, found)
        for node, host in hosts.items()
        for name, found in host.containers.items()
        if name in COMPONENTS and found.restarts
    ]
    elected = {
        name
        for _, name, found in seen
        if COMPONENTS[name].tier is Tier.CONTROLLER and _started_within(found, _TURN_SECONDS)
    }
    return [
        *(partial(context.behaviours[name].prove_at_work, context, seconds) for name in sorted(elected)),
        *(
            partial(_wait_steady, context, node, name)
            for node, name, found in seen
            if found.restarts >= health.CRASHES and _started_within(found, _STEADY_SECONDS)
        ),
    ]


def _started_within(container: ContainerSeen, seconds: float) -> bool:
    return container.uptime is not None and 0 <= container.uptime < seconds


def _wait_steady(context: Context, node: str, name: str) -> None:
    """Wait until a container has run for a while without another crash, unless the run has replaced it."""

    def restarts() -> int:
        details = context.control.retry(lambda: containers.inspect(context.host(node), name))
        return int(details["RestartCount"]) if details else 0

    before, end = restarts(), time.monotonic() + _STEADY_SECONDS

    def check() -> str | None:
        if (count := restarts()) > before:
            raise health.crash_error(context, node, name, f"keeps restarting ({count} times so far)")
        return "it has only just restarted" if before and time.monotonic() < end else None

    context.control.wait(f"{name} to keep running", check, node, seconds=2 * _STEADY_SECONDS)

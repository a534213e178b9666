"""Waits after the last step until the cluster is usable, which is what exit 0 promises."""

import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from http import HTTPStatus
from typing import Any

from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Probe
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.session import Session
from kdeploy.features.converge import proofs
from kdeploy.model import findings
from kdeploy.observe.endpoint import REMEDY as ENDPOINT_REMEDY
from kdeploy.observe.endpoint import endpoint_fault
from kdeploy.plan.actions import ApplyAddon, ApplySetup, RunContainer, SnapshotEtcd, SyncNode
from kdeploy.plan.graph import Plan
from kdeploy.plan.inputs import PlanInput
from kdeploy.steps import etcd_alarms, health, pod_trial, readiness
from kdeploy.steps.context import Context
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, combine

# After longer waits for leaders and add-ons, what the components said before them is asked again.
_STAYS_TRUE_FOR = 2.0
_RESTART_NO_CONTAINER = (ApplySetup, SyncNode, SnapshotEtcd)


def wait(
    context: Context, given: PlanInput, plan: Plan, failed: set[str], absent: Collection[str]
) -> tuple[str, ...]:
    """Wait until components, nodes, the network and add-ons work. Return the add-ons that cannot run yet.

    Nodes that `failed` in this run, and what the plan left for a later one, are not waited for.
    """
    unchanged = {step.node for step in plan.left if step.node and not given.scope.covers(step.node)}
    is_removal = given.scope.membership_only and not given.scope.joining
    if given.scope.joining:
        unchanged |= _workers_that_were_not_ready(context, given)
    # A node outside the limit may have yet to join, or be waiting for its repair.
    specs = [
        spec
        for name, spec in given.specs.items()
        if name not in failed and (spec.record.is_critical or name not in unchanged)
    ]
    checked_specs = [spec for spec in specs if spec.record.name not in unchanged]
    waiting = {step.action.addon.name for step in plan.left if isinstance(step.action, ApplyAddon)}
    addons = [addon for addon in given.desired.addons if addon.name not in waiting]
    names = [layout.ETCD, layout.API_SERVER] if is_removal else list(COMPONENTS)
    if plan.held:
        names.remove(layout.ETCD)  # a member may be among what was held back
    if not any(layout.API_SERVER in spec.containers for spec in specs):
        return ()

    context.starts.update(_undisturbed_starts(given, plan))
    seen, checked = None if plan.steps else _just_seen(given), 0.0

    def check_components() -> None:
        nonlocal seen, checked
        readiness.wait_components(context, checked_specs, names, seen)
        seen, checked = None, time.monotonic()

    def check_alarms() -> None:
        if not plan.held:
            etcd_alarms.require_writable(context)

    checks = (check_components, check_alarms)
    _all_at_once(context, *checks, partial(readiness.wait_controllers, context, specs))
    # What add-ons report counts only once the nodes and controllers work. A broken network may hold them up too.
    nodes = [] if is_removal else [spec.record.name for spec in checked_specs]
    *_, pending = _all_at_once(
        context,
        *proofs.due(context, given, plan, nodes),
        partial(readiness.wait_addons, context, specs, addons, not (failed or absent)),
    )
    if nodes and (failures := pod_trial.try_doubtful_nodes(context, nodes)):
        raise combine(failures)
    if time.monotonic() - checked > _STAYS_TRUE_FOR:
        _all_at_once(context, *checks)
    return tuple(pending)


def _workers_that_were_not_ready(context: Context, given: PlanInput) -> set[str]:
    """Return the workers that were broken before others joined. Only `up` mends them."""
    live = given.observed.api.nodes if given.observed.api else {}
    return {
        name
        for name, spec in given.specs.items()
        if given.scope.only_follows(name)
        and not spec.record.is_critical
        and health.node_problem(live.get(name), needs_network=context.config.network.is_installed)
    }


def _all_at_once(context: Context, *waits: Callable[[], object]) -> list[Any]:
    """Run the waits in parallel. Raise the first failure in their order, which goes from causes to symptoms."""
    try:
        return parallel.together(*waits)
    except KdeployError:
        context.control.stopping.set()
        raise


def _just_seen(given: PlanInput) -> readiness.JustSeen:
    """Return the Nodes and the healthy components that were observed, for a run without steps to rely on."""
    healthy = {
        (node, name)
        for node, spec in given.specs.items()
        for name, container in spec.containers.items()
        if _shows_health(container.probe, given.observed.hosts[node].answers)
    }
    return readiness.JustSeen(healthy, given.observed.api.nodes if given.observed.api else {})


def _shows_health(probe: Probe, answers: Mapping[int, int]) -> bool:
    """Whether the status that a port gave to a plain `GET /healthz` can stand in for the probe."""
    if probe.is_proxied:
        # The proxy connects only to servers that it has found ready, and they answer plain HTTP with 400.
        return answers.get(probe.port) == HTTPStatus.BAD_REQUEST
    return probe == Probe(probe.port, "/healthz") and answers.get(probe.port) == HTTPStatus.OK


def _undisturbed_starts(given: PlanInput, plan: Plan) -> dict[tuple[str, str], str]:
    """Return the observed start time of each container on the nodes where the plan restarts none."""
    disturbed = {step.node for step in plan.steps if not isinstance(step.action, _RESTART_NO_CONTAINER)}
    elected = {
        s.action.container.name
        for s in plan.steps
        if isinstance(s.action, RunContainer) and s.action.must_lead
    }
    return {
        (node, name): container.started
        for node, host in given.observed.hosts.items()
        for name, container in host.containers.items()
        if container.started and node not in disturbed and name not in elected
    }


def require_endpoint(session: Session, observations: HostObservations) -> None:
    """Wait until `api_endpoint` answers, as a load balancer takes a few checks to notice a new API server."""
    fault = None

    def check() -> str | None:
        nonlocal fault
        fault = endpoint_fault(session.config, observations.clients, observations.state.trusted("cluster"))
        return fault.message if fault and not fault.is_only_here else None

    try:
        session.control.wait(
            "`api_endpoint` to answer", check, limit="ssh", seconds=2 * session.config.timeouts.ssh
        )
    except KdeployError as error:
        raise KdeployError(
            f"the cluster is ready, but {fault.message if fault else error.message}",
            code="endpoint_unreachable",
            remedy=f"{ENDPOINT_REMEDY} If you will set up the endpoint later, pass `--skip-check {findings.ENDPOINT}`.",
        ) from None
    if fault:
        session.control.warn(fault.message)

"""What has to hold after the last step, for a run to exit 0."""

import time

from kdeploy.desired import layout
from kdeploy.errors import KdeployError
from kdeploy.observe.endpoint import REMEDY as ENDPOINT_REMEDY
from kdeploy.observe.endpoint import endpoint_fault
from kdeploy.operations.assessment import Assessment
from kdeploy.operations.session import Session
from kdeploy.plan.graph import Plan
from kdeploy.preflight import findings
from kdeploy.runner.graph_run import combine
from kdeploy.steps import etcd_alarms, pod_trial, readiness
from kdeploy.steps.context import Context

# After longer waits for leaders and add-ons, what the components said before them is asked again.
_STAYS_TRUE_FOR = 2.0


def wait(context: Context, assessment: Assessment, made: Plan, failed: set[str]) -> tuple[str, ...]:
    situation = assessment.situation
    specs = [spec for name, spec in situation.specs.items() if name not in failed]
    names = [layout.ETCD, layout.API_SERVER] if situation.membership_only else list(layout.CONTAINERS)
    if made.held:
        names.remove(layout.ETCD)  # a member may be among what was held back
    if not any(layout.API_SERVER in spec.containers for spec in specs):
        return ()

    def check_components() -> None:
        readiness.wait_components(context, specs, names)
        if not made.held:
            etcd_alarms.require_writable(context)

    check_components()
    checked = time.monotonic()
    readiness.wait_controllers(context, specs)
    pending = readiness.wait_addons(
        context, specs, situation.addons, not (failed or assessment.survey.absent)
    )
    nodes = [] if situation.membership_only else [spec.record.name for spec in specs]
    if nodes and (failures := pod_trial.try_doubtful_nodes(context, nodes)):
        raise combine(failures)
    if time.monotonic() - checked > _STAYS_TRUE_FOR:
        check_components()
    return tuple(pending)


def require_endpoint(session: Session, assessment: Assessment) -> None:
    """A load balancer takes a few health checks to notice a new API server."""
    fault = None

    def check() -> str | None:
        nonlocal fault
        fault = endpoint_fault(session.config, assessment.clients, assessment.survey.state.trusted("cluster"))
        return fault.message if fault and not fault.is_only_here else None

    try:
        session.control.wait(
            "`api_endpoint` to answer", check, "ssh", seconds=2 * session.config.timeouts.ssh
        )
    except KdeployError as error:
        raise KdeployError(
            f"the cluster is ready, but {fault.message if fault else error.message}",
            code="endpoint_unreachable",
            remedy=f"{ENDPOINT_REMEDY} If it is to be set up later, pass `--skip-check {findings.ENDPOINT}`.",
        ) from None
    if fault:
        session.control.warn(fault.message)

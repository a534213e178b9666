"""RKE's ways of running only a part of `up`."""

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.errors import InputError
from kdeploy.operations.session import Session
from kdeploy.operations.survey import Survey
from kdeploy.plan import actions
from kdeploy.plan.encryption import RecordEncryption
from kdeploy.plan.graph import Plan, Step
from kdeploy.plan.upgrade import RecordUpgrade
from kdeploy.results import Result, Status, StepReport
from kdeploy.state.model import State


def write_first_state(session: Session, survey: Survey) -> Result:
    """`--init`: a new cluster's keys go into the local state file, and nothing starts."""
    if session.store.state:
        return Result()
    session.store.save(survey.state, session.command)
    return Result((StepReport(None, actions.SaveState.verb, "new cluster", Status.DONE),))


def spare_control_plane(session: Session, survey: Survey, made: Plan) -> Plan:
    """`--update-only`: etcd and control-plane containers that run are not replaced."""
    before = session.store.state
    if survey.state.is_converting:
        raise InputError("--update-only cannot take over from RKE", remedy="Run `kdeploy up` without it.")
    if not before or _critical(before) != _critical(survey.state.but(nodes=survey.roster.staying)):
        session.control.warn("--update-only has no effect while etcd or control-plane nodes come or go")
        return made
    if before.kubernetes_version != survey.state.kubernetes_version:
        raise InputError(
            "--update-only cannot change the Kubernetes version: the control plane has to go first",
            remedy="Run `kdeploy up` without it.",
        )
    spared = [step for step in made.steps if _restarts_control_plane(step, survey)]
    if spared and any(isinstance(step.action, RecordEncryption | RecordUpgrade) for step in made.steps):
        raise InputError(
            "--update-only would leave out restarts that an upgrade or a change of encryption depends on",
            remedy="Run `kdeploy up` without it.",
        )
    for step in spared:
        session.control.warn(f"left for a full `up`: {step.report().action} ({step.reason})", step.node)
        step.action = None
    return made


def _restarts_control_plane(step: Step, survey: Survey) -> bool:
    if not (step.node and isinstance(step.action, actions.RunContainer)):
        return False
    name = step.action.container.name
    return name in (layout.ETCD, *layout.CONTROL_PLANE) and survey.seen[step.node].runs(name)


def _critical(state: State) -> set[tuple[str, str, frozenset[Role], bool]]:
    return {
        (record.host_id, record.ip, frozenset(record.roles) - {Role.WORKER}, record.joined)
        for record in state.nodes
        if record.is_critical
    }

"""`cert rotate --all-keys`: ends all access that an old copy of the state gives, while the cluster serves.

The intent names the stage, and is saved together with that stage's keys. So a killed run repeats its stage.
"""

from dataclasses import replace

from kdeploy.config import Role
from kdeploy.desired import issuing
from kdeploy.engine.desired_cluster import worker_batch
from kdeploy.engine.execution import StepLog, context_for, run_plan
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.node_specs import node_specs
from kdeploy.engine.run_options import Confirm, RunOptions
from kdeploy.engine.session import Session, changing, reading
from kdeploy.features.converge.change import Change
from kdeploy.features.rotation import consequences, new_keys, planner, stages, token_steps
from kdeploy.model.events import Notice
from kdeploy.model.results import Result, StepReport
from kdeploy.observe.tokens import token_secrets
from kdeploy.plan.defragmentation import plan_defragmentation
from kdeploy.state import codec
from kdeploy.state.model import State, names_with
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, RefusedError

COMMAND = "cert rotate --all-keys"
ACCEPT, SIGN, RENEW, DROP = "accept", "sign", "renew", "drop"
_STAGES = {
    ACCEPT: "API servers accept a new service account token key, and Secrets get a new encryption key",
    SIGN: "tokens are signed with the new key, and every component gets certificates from new CAs",
    RENEW: "pods, the network plugin and token Secrets get new tokens",
    DROP: "the old CAs and the old token key are rejected, and old versions of Secrets are deleted from etcd",
}


def preview(options: RunOptions) -> Result:
    """Return the stages that remain, and warn of what will stop working."""
    with reading(options, COMMAND) as session:
        return _announce(session, _observe(session))


def rotate(options: RunOptions, *, yes: bool, confirm: Confirm | None) -> Result:
    """Replace the CAs, the token key and the encryption key."""
    codec.renew_salt()  # and with it the hosts' key for uploads
    with changing(options, COMMAND) as session, StepLog() as log:
        observations = _observe(session)
        state = observations.state
        if not state.intent:
            _ask(session, _announce(session, observations), yes=yes, confirm=confirm)
            state = new_keys.with_next_token_key(stages.issuing_config(session), state)
            state = _at(session, ACCEPT, new_keys.with_new_encryption_key(state))

        if _begins(session, state, ACCEPT):
            log.add(stages.roll(session, observations, state)[0])
            observations = _observe(session)
            state = _at(session, SIGN, _with_new_signers(session, observations.state))
        if _begins(session, state, SIGN):
            log.add(stages.roll(session, observations, state)[0])
            observations = _observe(session)
            state = _at(session, RENEW, observations.state)
        if _begins(session, state, RENEW):
            log.add(_renew_tokens(session, observations, state))
            observations = _observe(session)
            state = _at(session, DROP, new_keys.without_former_keys(observations.state))
        _begins(session, state, DROP)
        result, change = stages.roll(session, observations, state)
        log.add(result)
        log.add(stages.publish_authorities(change))
        result = replace(result, steps=log.add(_drop_old_secrets(change)).steps)
        change.end_intent()
        _require_no_outside_authority(state)
        return result


def _observe(session: Session) -> HostObservations:
    """Observe the nodes. Each stage needs all of them, as one that missed it would keep trusting the old keys."""
    observations = stages.observe(session)
    stages.require_up(observations, observations.absent)
    if not observations.state.intent:
        issuing.check_authorities(observations.state)
        if observations.state.encryption_stage:
            raise stages.unsettled("a change to Secrets encryption")
    return observations


def _announce(session: Session, observations: HostObservations) -> Result:
    """Warn of what stops working and of what stays, and return the remaining stages as the plan."""
    control, state = session.control, observations.state
    for sentence in consequences.what_stops(control.retry(lambda: token_secrets(observations.clients.api))):
        control.warn(sentence)
    if staying := list(consequences.what_stays(session.config, state)):
        control.warn(f"kdeploy cannot replace {'; '.join(staying)}")
    names = list(_STAGES)
    remaining = names[names.index(_stage_of(state) or ACCEPT) :]
    return Result(tuple(StepReport(None, _title(name), _STAGES[name]) for name in remaining))


def _ask(session: Session, plan: Result, *, yes: bool, confirm: Confirm | None) -> None:
    lines = [f"{step.action}: {step.reason}" for step in plan.steps]
    session.control.emit(Notice("\n  ".join(("The plan:", *lines))))
    if not (yes or (confirm and confirm("Replace every key?"))):
        raise RefusedError("no key was replaced", code="not_confirmed", remedy="Pass --yes to confirm.")


def _title(stage: str) -> str:
    return f"stage {list(_STAGES).index(stage) + 1} of {len(_STAGES)}"


def _stage_of(state: State) -> str | None:
    return state.intent.details["stage"] if state.intent else None


def _at(session: Session, stage: str, state: State) -> State:
    return state.but(intent=stages.intent_of(session, stage=stage))


def _begins(session: Session, state: State, stage: str) -> bool:
    """Whether the state is at this stage. If so, tell the user."""
    if is_due := _stage_of(state) == stage:
        session.control.emit(Notice(f"starting {_title(stage)}: {_STAGES[stage]}"))
    return is_due


def _with_new_signers(session: Session, state: State) -> State:
    own = state.authorities.keys() - new_keys.outside_authorities(state)
    state = new_keys.with_new_authorities(stages.issuing_config(session), state, own)
    return new_keys.signing_with_next_token_key(state)


def _renew_tokens(session: Session, observations: HostObservations, state: State) -> Result:
    """Record the stage, and renew what is old. Most kubelets have done so when they took their new certificates."""
    context = context_for(session, observations)
    context.writer.save(state)
    specs = node_specs(session.config, state, observations)
    found = parallel.each(
        lambda node: session.control.retry(lambda: token_steps.old_tokens_on(context, node)),
        specs,
        session.config.concurrency,
    )
    old = dict(zip(specs, found, strict=True))
    plan = planner.plan_token_renewal(
        specs,
        with_pods={node for node in specs if old[node].pods},
        with_network={node for node in specs if old[node].network_files},
        batch=worker_batch(session.config, state.nodes),
    )
    return run_plan(context, plan, token_steps.PERFORMERS).require()


def _drop_old_secrets(change: Change) -> Result:
    """Take the Secrets that the old key opens out of etcd's history and free pages, and so out of later snapshots."""
    if not (members := names_with(Role.ETCD, change.plan_input.state.nodes)):
        return Result()
    plan = plan_defragmentation(members, compact=True, is_full=False)
    return run_plan(context_for(change.session, change.observations), plan).require()


def _require_no_outside_authority(state: State) -> None:
    """Fail if a CA has stayed, as the old copy's certificates then still work."""
    if staying := new_keys.outside_authorities(state):
        raise KdeployError(
            f"all other keys were replaced, but the old certificates of the {staying[0]} CA stay valid, because "
            "it is an external CA",
            code="outside_authority",
            remedy="If those certificates have leaked, run `kdeploy etcd snapshot-save`, build a cluster with a "
            "new CA, and restore that snapshot there.",
        )

"""`cert rotate` and `encrypt rotate-key`: each stage records new keys, then is an ordinary rolling change."""

from collections.abc import Collection
from dataclasses import replace

from kdeploy.clients.kubernetes import ApiError
from kdeploy.config import ClusterConfig
from kdeploy.desired import issuing
from kdeploy.engine.execution import StepLog, context_for
from kdeploy.engine.host_observations import HostObservations, observe_recorded
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, changing
from kdeploy.features.converge.change import Change, change_for
from kdeploy.features.rotation import new_keys
from kdeploy.model.events import Notice
from kdeploy.model.results import Result
from kdeploy.plan.guards import fixed_settings
from kdeploy.plan.membership import Records
from kdeploy.plan.scope import Scope
from kdeploy.state.model import ENCRYPTION, Intent, State
from kdeploy.support.errors import InputError, KdeployError, RefusedError

# A host may die midway, and a rotation cannot finish while it is a member.
_RESCUES = ("remove-node", "etcd recover")
_PUBLISHED = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"


def rotate_certificates(options: RunOptions, services: Collection[str]) -> Result:
    """Give these services, or all of them, new keys and certificates, and restart them in turn."""
    names = new_keys.certificates_of(services)
    with changing(options, "cert rotate") as session:
        observations = _observe(session)
        state, intent = observations.state, _intent(session, certificates=" ".join(sorted(names)))
        issuing.check_authorities(state)
        if state.intent != intent:
            state = new_keys.with_new_certificates(_issuing_config(session), state, names).but(intent=intent)
        result, change = _roll(session, observations, state)
        change.end_intent()
        return result


def rotate_authorities(options: RunOptions) -> Result:
    """Replace the CAs and every certificate, in two stages, so that the cluster serves throughout."""
    with changing(options, "cert rotate --rotate-ca") as session, StepLog() as log:
        observations, intent = _observe(session), _intent(session)
        state = observations.state
        if not (state.intent or state.former_authorities):
            _require_up(observations, observations.absent)
            state = new_keys.with_new_authorities(_issuing_config(session), state)
        if state.former_authorities:
            session.control.emit(Notice("stage 1 of 2: new certificates, with both authorities trusted"))
            log.add(_roll(session, observations, state.but(intent=intent))[0])
            observations = _observe(session)
            state = new_keys.without_former_authorities(observations.state)
        session.control.emit(Notice("stage 2 of 2: only the new authorities are trusted"))
        result, change = _roll(session, observations, state.but(intent=intent))
        result = log.add(result)
        session.control.obtain("the API to publish the new authorities", lambda: _publish(change))
        change.end_intent()
        return result


def rotate_encryption_key(options: RunOptions) -> Result:
    """Encrypt every Secret with a new key, and drop the old one."""
    settings = options.config.services.kube_api.secrets_encryption_config
    if settings.custom_config or not settings.enabled:
        raise InputError(
            "its keys are in your `custom_config`" if settings.enabled else "Secrets are not encrypted",
            code="no_encryption_key",
            remedy=f"Edit `{ENCRYPTION}` and run `kdeploy up`.",
        )
    with changing(options, "encrypt rotate-key") as session:
        observations = _observe(session)
        state = observations.state
        if not state.intent:
            if state.encryption != "on":
                raise _unsettled("a change of encryption")
            state = new_keys.with_new_encryption_key(state).but(intent=_intent(session))
        result, change = _roll(session, observations, state)
        change.end_intent()
        return result


def cancel(options: RunOptions, command: str) -> bool:
    """Give up an unfinished rotation whose command starts with `command`. Return whether there was one.

    The new keys are saved, and some nodes use them. So they stay, and the next `up` takes them to the others.
    """
    with changing(options, command) as session:
        intent = session.require_state().intent
        if not (intent and intent.command.startswith(command)):
            return False
        writer = context_for(session, observe_recorded(session, check_settings=False)).writer
        writer.update(lambda state: state.but(intent=None))
        return True


def _intent(session: Session, **details: str) -> Intent:
    return Intent(command=session.command, details=details, allows=_RESCUES)


def _observe(session: Session) -> HostObservations:
    """Observe the nodes, and refuse to rotate while another change is unfinished or a critical host is down."""
    session.check_intent()
    observations = observe_recorded(session)
    state = observations.state
    if state.upgrade or session.require_state().upgrade:
        raise _unsettled("an upgrade")
    if not state.intent and (
        _has_unlisted_nodes(session, observations)
        or observations.membership.replaced
        or not all(record.joined or record.name in observations.absent for record in observations.staying)
    ):
        raise _unsettled("a change of nodes")
    _require_up(observations, [r.name for r in observations.staying if r.is_critical])
    if (
        session.applied
        and not state.intent
        and state.encryption != fixed_settings(session.config)[ENCRYPTION]
    ):
        raise _unsettled("a change of encryption")
    return observations


def _has_unlisted_nodes(session: Session, observations: HostObservations) -> bool:
    """Whether a node is on its way out: the last `up`, or without a revision the cluster file, does not list it."""
    if not session.applied:
        return bool(observations.unlisted)
    listed = map(Records(observations.state.nodes).find, session.applied.newest_config.nodes)
    return bool(
        {record.name for record in observations.staying} - {record.name for record in listed if record}
    )


def _issuing_config(session: Session) -> ClusterConfig:
    """Return what new certificates follow: the last `up`, as the present ones do, and the file's `pki`."""
    if not session.applied:
        return session.config
    return session.applied.newest_config.model_copy(update={"pki": session.config.pki})


def _unsettled(what: str) -> RefusedError:
    return RefusedError(f"{what} has not finished", code="unfinished", remedy="Run `kdeploy up` first.")


def _require_up(observations: HostObservations, names: Collection[str]) -> None:
    """Refuse to rotate while any of these nodes is down."""
    for name in filter(observations.absent.__contains__, names):
        raise RefusedError(
            f"keys cannot be rotated while {name} is down: {observations.absent[name].message}",
            code="host_down",
            node=name,
            remedy=f"Bring it back, or run `kdeploy remove-node {name}`.",
        )


def _roll(session: Session, observations: HostObservations, state: State) -> tuple[Result, Change]:
    """Record `state`, and restart what it changes on every node that answers. No add-on or chart is touched."""
    records = {record.host_id: record for record in state.nodes}
    staying = tuple(records[record.host_id] for record in observations.staying)
    observations = replace(
        observations, state=state, membership=replace(observations.membership, staying=staying)
    )
    # Pods go on running while a kubelet takes its new certificate.
    change = change_for(session, observations, Scope(may_drain=False), with_addons=False)
    result = change.apply()
    if change.plan.held:
        remedy = f"Run `kdeploy {session.command}` again."
        raise result.failing(KdeployError(change.held_back, code="incomplete", remedy=remedy))
    return result, change


def _publish(change: Change) -> None:
    """Replace the CAs that extension servers such as metrics-server trust. API servers only ever add to them."""
    state = change.plan_input.state
    data = {
        "client-ca-file": state.trusted("cluster"),
        "requestheader-client-ca-file": state.trusted("front-proxy"),
    }
    try:
        change.observations.clients.api.patch(_PUBLISHED, {"data": data})
    except ApiError as error:
        if error.status != 404:
            raise

"""What every rotation does for a stage: observe, record new keys, and make an ordinary rolling change."""

from collections.abc import Collection
from dataclasses import replace

from kdeploy.config import ClusterConfig
from kdeploy.engine.execution import context_for, run_plan
from kdeploy.engine.host_observations import HostObservations, observe_recorded
from kdeploy.engine.session import Session
from kdeploy.features.converge.change import Change, change_for
from kdeploy.model.results import Result
from kdeploy.plan.graph import Graph
from kdeploy.plan.guards import fixed_settings
from kdeploy.plan.membership import Records
from kdeploy.plan.published_authorities import PublishAuthorities
from kdeploy.plan.scope import Scope
from kdeploy.state.model import ENCRYPTION, Intent, State
from kdeploy.support.errors import KdeployError, RefusedError

# A host may die midway, and a rotation cannot finish while it is a member.
_RESCUES = ("remove-node", "etcd recover")


def intent_of(session: Session, **details: str) -> Intent:
    """Return the record that keeps other commands out until this rotation has ended."""
    return Intent(command=session.command, details=details, allows=_RESCUES)


def observe(session: Session) -> HostObservations:
    """Observe the nodes, and refuse to rotate while another change is unfinished or a critical host is down."""
    session.check_intent()
    observations = observe_recorded(session)
    state = observations.state
    if state.upgrade or session.require_state().upgrade:
        raise unsettled("an upgrade")
    if not state.intent and (
        _has_unlisted_nodes(session, observations)
        or observations.membership.replaced
        or not all(record.joined or record.name in observations.absent for record in observations.staying)
    ):
        raise unsettled("adding or removing a node")
    require_up(observations, [r.name for r in observations.staying if r.is_critical])
    if (
        session.applied
        and not state.intent
        and state.encryption != fixed_settings(session.config)[ENCRYPTION]
    ):
        raise unsettled("a change to Secrets encryption")
    return observations


def _has_unlisted_nodes(session: Session, observations: HostObservations) -> bool:
    """Whether a node is on its way out: the last `up`, or without a revision the cluster file, does not list it."""
    if not session.applied:
        return bool(observations.unlisted)
    listed = map(Records(observations.state.nodes).find, session.applied.newest_config.nodes)
    return bool(
        {record.name for record in observations.staying} - {record.name for record in listed if record}
    )


def issuing_config(session: Session) -> ClusterConfig:
    """Return what new certificates follow: the last `up`, as the present ones do, and the file's `pki`."""
    if not session.applied:
        return session.config
    return session.applied.newest_config.model_copy(update={"pki": session.config.pki})


def unsettled(what: str) -> RefusedError:
    """Build the refusal for a change that `up` has to finish first."""
    return RefusedError(f"{what} has not finished", code="unfinished", remedy="Run `kdeploy up` first.")


def require_up(observations: HostObservations, names: Collection[str]) -> None:
    """Refuse to rotate while any of these nodes is down."""
    for name in filter(observations.absent.__contains__, names):
        raise RefusedError(
            f"keys cannot be rotated while {name} is down: {observations.absent[name].message}",
            code="host_down",
            node=name,
            remedy=f"Bring the host back up, or run `kdeploy remove-node {name}`.",
        )


def roll(session: Session, observations: HostObservations, state: State) -> tuple[Result, Change]:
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


def publish_authorities(change: Change) -> Result:
    """End the extension servers' trust in the former CAs."""
    graph = Graph()
    graph.add(None, PublishAuthorities(), "the old CAs are no longer trusted")
    return run_plan(context_for(change.session, change.observations), graph.finish()).require()

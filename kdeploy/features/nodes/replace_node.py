"""`replace-node`.

Two hosts cannot have one name at a time. So a live node leaves first, once its successor has passed the checks and
has its images. A dead one is replaced in a single plan. Each run finds from the state how far an earlier one came.
"""

from kdeploy.engine.execution import StepLog, context_for, run_plan
from kdeploy.engine.host_observations import HostObservations, is_host_of, observe_recorded
from kdeploy.engine.logins import unlisted_entry
from kdeploy.engine.node_specs import node_specs
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, changing, reading
from kdeploy.features.converge import volumes
from kdeploy.features.converge.change import Change, change_for
from kdeploy.features.converge.consent import Consent
from kdeploy.features.nodes import join
from kdeploy.features.nodes.join import JoinRequest
from kdeploy.model.events import Notice
from kdeploy.model.observed import HostSeen
from kdeploy.model.results import Result
from kdeploy.plan import images
from kdeploy.plan.graph import Graph
from kdeploy.plan.scope import MEMBERSHIP
from kdeploy.state.model import NodeRecord
from kdeploy.steps.context import DrainOptions
from kdeploy.support.errors import KdeployError, RefusedError

_COMMAND = "replace-node"


def replace_node(options: RunOptions, request: JoinRequest, consent: Consent, drain: DrainOptions) -> Result:
    """Give a node's name, roles and pool to the one newcomer, which `options` lists in its place."""
    [name], opening = request.newcomers.names, reading if request.dry_run else changing
    with StepLog() as log:
        with opening(options, _COMMAND) as session:
            observations = _examine(session, request)
            if not (old := _predecessor(session, observations, name)):
                return join.carry_out(join.plan(session, observations, request), request)
            if change := _plan_if_dead(session, observations, old, request):
                if not request.dry_run:
                    _require_consent(change, old, consent)
                return join.carry_out(change, request)
            log.add(_fetch_images(session, observations, name, dry_run=request.dry_run))

        # The cluster file may have the new address already.
        with opening(options.with_own_entries([unlisted_entry(options.config, old)]), _COMMAND) as session:
            removed = log.add(_remove(session, old, consent, drain, dry_run=request.dry_run))
        if request.dry_run:
            options.listener(
                Notice(
                    f"the new host then joins as {name}; a dry run cannot list those steps, because "
                    "they depend on the removal"
                )
            )
            return removed

        with changing(options, _COMMAND) as session:
            return log.add(
                join.carry_out(join.plan(session, join.examine(session, request), request), request)
            )


def _examine(session: Session, request: JoinRequest) -> HostObservations:
    """Examine the successor. Its errors say so, as they carry a name that the old host still has."""
    [successor] = request.newcomers.nodes
    try:
        return join.examine(session, request)
    except KdeployError as error:
        if error.node == successor.name:
            error.step = error.step or f"the new host {successor.address}"
        raise


def _predecessor(session: Session, observations: HostObservations, name: str) -> NodeRecord | None:
    """Return the node to replace, unless an earlier run has removed it or recorded its successor."""
    newest = {record.name: record.host_id for record in session.require_state().nodes}
    return next((old for old in observations.membership.replaced if old.host_id == newest.get(name)), None)


def _plan_if_dead(
    session: Session, observations: HostObservations, old: NodeRecord, request: JoinRequest
) -> Change | None:
    """Return the plan that replaces a dead node. Return None if its host, kubelet or etcd member shows life."""
    [seen] = session.pool.observe([session.pool.entry_for(old)])
    if isinstance(seen, HostSeen) and is_host_of(old, seen):
        return None
    try:
        return join.plan(session, observations, request)
    except RefusedError as refusal:
        if refusal.code != "name_in_use":
            raise
    return None


def _require_consent(change: Change, old: NodeRecord, consent: Consent) -> None:
    """Ask before a dead node is given up. If claims lose their volumes with it, a script has to pass --yes."""
    if consent.yes:
        return
    claims = []
    if change.plan_input.observed.api:
        claims = change.session.control.retry(lambda: volumes.stranded(change.observations, [old]))
    loss = f"these PersistentVolumeClaims would lose their volumes: {', '.join(claims)}" if claims else ""
    if loss and not consent.confirm:
        raise RefusedError(
            loss,
            code="not_confirmed",
            remedy="Bring the old host back up, or pass --yes to replace it anyway.",
        )
    question = f"{old.name} at {old.login.place} is dead. Replace it{f', although {loss}' if loss else ''}?"
    if consent.confirm and not consent.confirm(question):
        raise RefusedError(
            f"the replacement was not confirmed, so {old.name} stays as it is", code="removal_declined"
        )


def _fetch_images(session: Session, observations: HostObservations, name: str, *, dry_run: bool) -> Result:
    """Bring the successor its images, so that a registry that fails costs no node."""
    spec, seen = node_specs(session.config, observations.state, observations)[name], observations.seen[name]
    needed = [container.image for container in spec.containers.values()]
    needed += (image for setup in spec.setups.values() for image in setup.images)
    graph, bundle = Graph(), session.bundle
    loaded = images.load(graph, name, seen, needed, bundle) if bundle else None
    images.pull(graph, name, seen, (image for image in needed if image not in (bundle or ())), loaded)
    plan = graph.finish()
    return Result(plan.reports) if dry_run else run_plan(context_for(session, observations), plan).require()


def _remove(
    session: Session, old: NodeRecord, consent: Consent, drain: DrainOptions, *, dry_run: bool
) -> Result:
    """Take the old node out. Its entry stays in the applied configuration, for a run that has to start again."""
    session.check_intent()
    observations = observe_recorded(session, {old.name})
    if [record.host_id for record in observations.membership.leaving] not in ([], [old.host_id]):
        raise RefusedError(
            "another kdeploy run has just replaced this node",
            code="state_stale",
            node=old.name,
            remedy="See `kdeploy history`.",
        )
    try:
        change = change_for(session, observations, MEMBERSHIP)
    except RefusedError as refusal:
        if refusal.code == "last_node":
            refusal.remedy = (
                "Add the new host under a different name with "
                f"`kdeploy add-node HOST={','.join(sorted(old.roles))}`, then run "
                f"`kdeploy remove-node {old.name}`."
            )
        raise
    change.refuse_unintended()
    if dry_run:
        return change.preview()
    consent.require_for_nodes(change)
    return change.apply(drain)

"""Observes the hosts and the cluster for `plan` and `up`, and gathers the input of the planner."""

from dataclasses import replace

from kdeploy.engine import node_names, revisions
from kdeploy.engine.etcd_path import with_etcd_series
from kdeploy.engine.host_observations import HostObservations, observe_listed
from kdeploy.engine.plan_input import gather_plan_input
from kdeploy.engine.reservations import with_reservations
from kdeploy.engine.session import Session
from kdeploy.features.converge import advice, update_only
from kdeploy.features.converge.newcomers import unconcerned_workers
from kdeploy.features.converge.request import Request
from kdeploy.features.takeover import takeover
from kdeploy.plan import guards, limit
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.scope import EVERYTHING, Scope
from kdeploy.support import parallel


def observe(session: Session, request: Request) -> tuple[HostObservations, PlanInput]:
    """Observe the hosts, and then etcd and the API."""
    observations, scope = observe_hosts(session, request)
    return observations, advised_plan_input(session, observations, scope)


def observe_hosts(session: Session, request: Request) -> tuple[HostObservations, Scope]:
    """Observe the hosts, and work out the run's scope and the state that it records."""
    sources = parallel.started(lambda: revisions.load_sources(session))
    only = frozenset(node_names.resolve(session, request.limit)) if request.limit else None
    outside = unconcerned_workers(session, request.limit)
    observations = with_etcd_series(session, observe_listed(session, request.cert_dir, outside))
    for name, seen in observations.seen.items():
        guards.check_drop_ins(name, seen)
    if observations.state.rke and observations.state.rke.stage != "done" and only:
        raise limit.unsafe("the takeover from RKE has not finished")
    if observations.state.is_converting:
        takeover.require_as_imported(session, observations)
    if observations.state.rke:  # ahead of the planner's own check, which comes after a manifest's download
        takeover.require_safe_replacements(session.config, observations.state.rke)
    scope = update_only.scope(session, observations) if request.update_only else EVERYTHING
    scope = replace(scope, only=only)
    observations = with_reservations(session, observations, scope)
    return revisions.applying_file(session, observations, sources.result()), scope


def advised_plan_input(session: Session, observations: HostObservations, scope: Scope) -> PlanInput:
    """Gather the input of the planner, and give the warnings that follow from it."""
    plan_input = gather_plan_input(session, observations, scope)
    advice.give(session, plan_input, observations.clients)
    return plan_input

"""From observed hosts to the planner's input: what etcd and the API report, and what is desired."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import compress

from kdeploy.catalogue import Version
from kdeploy.clients.charts import releases as chart_releases
from kdeploy.config import Role
from kdeploy.desired import access, layout
from kdeploy.desired.addons.builtin import access_addons, builtin_workloads, wanted_addons
from kdeploy.desired.addons.declaration import AddonInputs
from kdeploy.desired.components import api_server
from kdeploy.desired.inputs import ClusterInputs
from kdeploy.desired.model import Addon
from kdeploy.engine.desired_cluster import desired_for
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.session import Session
from kdeploy.model.charts import HelmRelease
from kdeploy.model.observed import ApiSeen, Observed, Unseen, member_name
from kdeploy.observe.api import publishes_any, read_api
from kdeploy.observe.etcd import EtcdUnknownError, EtcdView, read_etcd
from kdeploy.observe.etcd_damage import read_damage
from kdeploy.observe.unseen import read_unseen
from kdeploy.plan import guards
from kdeploy.plan.inputs import Desired, PlanInput
from kdeploy.plan.scope import EVERYTHING, Scope
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError

# Long enough for an election, and for members that were started a moment ago.
_ELECTION_SECONDS = 15


def gather_plan_input(
    session: Session, observations: HostObservations, scope: Scope = EVERYTHING, *, with_addons: bool = True
) -> PlanInput:
    """Work out what is desired, and ask etcd and the API what is there. `with_addons` also covers the charts."""
    desired, clients = desired_for(session, observations, scope), observations.clients
    for name in () if desired.state.is_converting else desired.specs:
        guards.check_not_occupied(name, observations.seen[name])
    serving = observations.running(layout.API_SERVER)

    def of_api() -> tuple[set[str], Desired, ApiSeen | None]:
        probing = parallel.started(
            lambda: parallel.each(lambda name: clients.is_healthy(name, api_server.PROBE), serving)
        )
        whole = desired
        if with_addons:
            whole = _with_addons(desired, session, observations, scope, lambda: any(probing.result()))
        ready = set(compress(serving, probing.result()))
        return ready, whole, _api(session, observations, whole.addons, whole.charts) if ready else None

    def of_etcd() -> tuple[EtcdView | None, KdeployError | None, list[Version]]:
        etcd, doubt = _etcd(session, observations)
        return etcd, doubt, clients.etcd_versions(observations.running(layout.ETCD)) if etcd else []

    (ready, whole, api), (etcd, doubt, versions) = parallel.together(of_api, of_etcd)
    damage = _etcd_damage(observations, etcd) if etcd else {}
    observed = Observed(
        hosts={
            name: replace(seen, api_ready=name in ready, etcd_damage=damage.get(name) or seen.etcd_damage)
            for name, seen in observations.seen.items()
        },
        members=etcd.members if etcd else (),
        alarms=etcd.alarms if etcd else (),
        etcd_doubt=doubt,
        etcd_versions=tuple(versions),
        api=api,
    )
    return PlanInput(whole, observed, scope)


def _with_addons(
    desired: Desired,
    session: Session,
    observations: HostObservations,
    scope: Scope,
    has_api: Callable[[], bool],
) -> Desired:
    """Add the add-ons and the releases that the run applies to what is desired."""
    staying, seen, applied = observations.staying, observations.seen, observations.applied
    cluster = ClusterInputs(applied.config if applied else session.config, observations.state, staying)
    sources = applied.sources(with_charts=not scope.membership_only) if applied else observations.sources
    if applied and not sources:
        # The user's manifests can override any built-in object, so none of those is known either.
        vip = [access.vip_access(True)] if cluster.config.api_vip else []
        return replace(desired, addons=(*access_addons(cluster), *vip))
    unseen = _unseen(session, observations, has_api)
    hosts = {record.name: seen[record.name] for record in staying if record.name in seen}
    inputs, user_objects = (
        AddonInputs(cluster, hosts, unseen or Unseen()),
        sources.objects if sources else None,
    )
    wanted = wanted_addons(inputs, membership_only=scope.membership_only, user_objects=user_objects)
    desired = replace(desired, addons=tuple(addon for addon in wanted if unseen or not addon.follows_nodes))
    if scope.joining:  # it applies few add-ons, but the new nodes run the pods of all
        with suppress(KdeployError):
            wanted = wanted_addons(inputs, user_objects=user_objects)
    if session.config.share_images:
        desired = replace(desired, addon_workloads=builtin_workloads(wanted))
    if scope.membership_only:
        return desired
    if sources or not cluster.config.charts:
        return replace(desired, charts=sources.releases if sources else ())
    return replace(desired, charts=session.control.retry(lambda: chart_releases.load(cluster.config)))


def _etcd(session: Session, observations: HostObservations) -> tuple[EtcdView | None, KdeployError | None]:
    """Return etcd's members and alarms if it has a quorum, and the reason if it could not be asked."""
    cluster_id = observations.state.etcd_cluster_id
    running = observations.running(layout.ETCD)
    if not cluster_id or not running:
        return None, None
    expected = sum(Role.ETCD in record.roles and record.joined for record in observations.state.nodes)
    view: EtcdView | None = None
    doubt: KdeployError | None = None

    def read() -> None:
        nonlocal view, doubt
        doubt = None
        try:
            view = read_etcd(observations.clients, cluster_id, running)
        except EtcdUnknownError as error:
            doubt = error
            raise

    with suppress(KdeployError):
        seconds = _ELECTION_SECONDS if len(running) > expected // 2 else 0
        session.control.wait("etcd to have a quorum", read, seconds=seconds)
    return view, doubt


def _etcd_damage(observations: HostObservations, etcd: EtcdView) -> dict[str, str]:
    """Return what is wrong with the data of each member that is down. A log that cannot be read shows nothing."""
    healthy = {member.name for member in etcd.members if member.healthy}
    down = [
        name
        for name, seen in observations.own.items()
        if layout.ETCD in seen.containers and member_name(name) not in healthy
    ]
    found = parallel.outcomes(lambda name: read_damage(observations.hosts[name]), down)
    return {name: text for name, text in found if isinstance(text, str)}


def _unseen(session: Session, observations: HostObservations, has_api: Callable[[], bool]) -> Unseen | None:
    """Ask the API about the nodes that are down. With None, the add-ons that depend on them stay as they are."""
    accounted = {*observations.seen, *observations.outside}
    if not (down := [r.name for r in observations.staying if r.joined and r.name not in accounted]):
        return Unseen()
    try:
        return (
            session.control.retry(lambda: read_unseen(observations.clients.api, down)) if has_api() else None
        )
    except TransientError:
        return None


def _api(
    session: Session,
    observations: HostObservations,
    addons: tuple[Addon, ...],
    charts: tuple[HelmRelease, ...] | None,
) -> ApiSeen | None:
    """Read the Nodes, the add-ons and the releases. Return None if the API does not answer."""
    only = observations.seen.keys() if observations.outside else None
    if only:  # what follows all nodes cannot be compared
        addons = tuple(addon for addon in addons if not addon.follows_nodes)
    api, issuers = observations.clients.api, observations.state.outside_issuers

    def read() -> ApiSeen:
        seen = read_api(api, addons, charts, only, len(observations.staying))
        # Only `up` brings every API server to the settings without those.
        is_due = session.command in ("up", "plan") and publishes_any(api, issuers)
        return replace(seen, publishes_outside_issuer=is_due)

    try:
        return session.control.retry(read)
    except TransientError:
        return None

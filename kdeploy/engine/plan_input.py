"""From observed hosts to the planner's input: what etcd and the API report, and what is desired."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress, product

from kdeploy.catalogue import Version
from kdeploy.clients import chart_sources
from kdeploy.clients.cluster import ClusterClients
from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.addons.builtin import wanted_addons
from kdeploy.desired.addons.declaration import AddonInputs
from kdeploy.desired.components import api_server, elected
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.inputs import ClusterInputs
from kdeploy.desired.model import Addon
from kdeploy.desired.objects import kinds
from kdeploy.engine.desired_cluster import desired_for
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.session import Session
from kdeploy.model.charts import HelmRelease
from kdeploy.model.observed import ApiSeen, Observed, Unseen, member_name
from kdeploy.observe.api import read_api
from kdeploy.observe.etcd import EtcdUnknownError, EtcdView, read_etcd
from kdeploy.observe.etcd_damage import read_damage
from kdeploy.observe.unseen import read_unseen
from kdeploy.plan import guards
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.scope import EVERYTHING, Scope
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError

# Long enough for an election, and for members that were started a moment ago.
_ELECTION_SECONDS = 15


def plan_input(session: Session, observations: HostObservations, scope: Scope = EVERYTHING) -> PlanInput:
    desired, clients = desired_for(session, observations, scope), observations.clients
    for name in () if desired.state.is_converting else desired.specs:
        guards.check_not_occupied(name, observations.seen[name])
    serving = observations.running(layout.API_SERVER)

    def of_api() -> tuple[set[str], tuple[Addon, ...], tuple[HelmRelease, ...] | None, ApiSeen | None]:
        probing = parallel.started(
            lambda: parallel.each(lambda name: clients.is_healthy(name, api_server.PROBE), serving)
        )
        addons = _addons(session, observations, scope, lambda: any(probing.result()))
        ready = set(compress(serving, probing.result()))
        charts = None if scope.membership_only else _charts(session)
        return ready, addons, charts, _api(session, observations, addons, charts) if ready else None

    def of_etcd() -> tuple[EtcdView | None, KdeployError | None, list[Version]]:
        etcd, doubt = _etcd(session, observations)
        return etcd, doubt, clients.etcd_versions(observations.running(layout.ETCD)) if etcd else []

    (ready, addons, charts, api), (etcd, doubt, versions) = parallel.together(of_api, of_etcd)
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
    return PlanInput(replace(desired, addons=addons, charts=charts), observed, scope)


def open_connections(session: Session, *, asks_by_name: bool) -> None:
    """To the control plane and etcd, in the background, so that the handshakes are over when they are needed."""
    pool, state = session.pool, session.store.state
    if not (state and state.etcd_cluster_id):
        return
    entries = [e for e in session.config.nodes if e.is_critical and pool.record_of(e) and not pool.failure(e)]
    clients = ClusterClients({entry.name: pool.host(entry) for entry in entries}, state, (), ())
    servers = sorted(entry.name for entry in entries if Role.CONTROLPLANE in entry.roles)
    # The first server gets the questions, several at a time. Nodes that are asked for by name add to them.
    at_once = kinds.AT_ONCE + 1 + (len(entries) if asks_by_name else 0)
    for name in servers + servers[:1] * at_once:
        parallel.started(partial(clients.api_at(name).request, "GET", "/version", timeout=10))
    parallel.started(lambda: clients.etcd_versions(e.name for e in entries if Role.ETCD in e.roles))
    for name, component in product(servers, (layout.CONTROLLER_MANAGER, layout.SCHEDULER)):
        [port] = COMPONENTS[component].ports(session.config)
        parallel.started(partial(clients.probe, name, elected.probe_on(port.number)))


def _charts(session: Session) -> tuple[HelmRelease, ...]:
    config = session.config
    return session.control.retry(lambda: chart_sources.releases(config)) if config.charts else ()


def _addons(
    session: Session, observations: HostObservations, scope: Scope, has_api: Callable[[], bool]
) -> tuple[Addon, ...]:
    staying, seen = observations.staying, observations.seen
    unseen = _unseen(session, observations, has_api)
    hosts = {record.name: seen[record.name] for record in staying if record.name in seen}
    inputs = AddonInputs(
        ClusterInputs(session.config, observations.state, staying), hosts, unseen or Unseen()
    )
    addons = wanted_addons(inputs, membership_only=scope.membership_only)
    return tuple(addon for addon in addons if unseen or not addon.follows_nodes)


def _etcd(session: Session, observations: HostObservations) -> tuple[EtcdView | None, KdeployError | None]:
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
    """A log that cannot be read shows no damage, so nothing is set aside over it."""
    healthy = {member.name for member in etcd.members if member.healthy}
    down = [
        name
        for name, seen in observations.own.items()
        if layout.ETCD in seen.containers and member_name(name) not in healthy
    ]
    found = parallel.outcomes(lambda name: read_damage(observations.hosts[name]), down)
    return {name: text for name, text in found if isinstance(text, str)}


def _unseen(session: Session, observations: HostObservations, has_api: Callable[[], bool]) -> Unseen | None:
    """None if a node is down and the API cannot speak for it. Add-ons that depend on it then stay as they are."""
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
    only = observations.seen.keys() if observations.outside else None
    if only:  # what follows all nodes cannot be compared
        addons = tuple(addon for addon in addons if not addon.follows_nodes)
    try:
        return session.control.retry(
            lambda: read_api(observations.clients.api, addons, charts, only, len(observations.staying))
        )
    except TransientError:
        return None

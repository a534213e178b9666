"""Settles which minor of etcd an `up` runs. A live cluster moves only as etcd's upgrade guide allows."""

from dataclasses import replace

from kdeploy import catalogue
from kdeploy.config import ClusterConfig, Role
from kdeploy.desired import layout
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.session import Session
from kdeploy.observe.etcd import read_etcd
from kdeploy.plan import versions
from kdeploy.support.errors import KdeployError


def with_etcd_series(session: Session, observations: HostObservations) -> HostObservations:
    """Return the observations with the etcd minor of this run in their state."""
    state = observations.state
    if not state.etcd_cluster_id or state.is_converting:
        return observations
    if user_image := session.config.system_images.overrides().get("etcd"):
        series = (
            versions.series_of(user_image) or state.etcd_series
        )  # the planner refuses a step that is not allowed
    else:
        series = _next_series(session, observations)
    return replace(observations, state=state.but(etcd_series=series))


def _next_series(session: Session, observations: HostObservations) -> str:
    """Return the etcd minor that is safe now, and warn if it is not yet the wanted one."""
    wanted = catalogue.etcd_series(catalogue.resolve(observations.state.kubernetes_version))
    current = _current_series(observations)
    if current == wanted:
        return current
    running: list[catalogue.Version] = []
    try:
        if not (obstacle := _obstacle(session.config, observations)):
            clients = observations.clients
            members = read_etcd(clients, observations.state.etcd_cluster_id).members
            running = clients.etcd_versions()
            if not (all(member.healthy for member in members) and len(running) == len(members)):
                obstacle = "every member must be healthy first"
    except KdeployError as error:
        obstacle = error.message
    series, why_not = versions.next_etcd_series(current, wanted, running, obstacle)
    if why_not:
        session.control.warn(f"etcd stays on {series}: {why_not}. A later `kdeploy up` moves it to {wanted}")
    return series


def _current_series(observations: HostObservations) -> str:
    """Return the newest etcd minor that a member has.

    The containers know better than the state: an image of the user's may have come and gone, or been rolled
    back.
    """
    nodes = [
        record.name for record in observations.state.nodes if Role.ETCD in record.roles and record.joined
    ]
    found = [
        observations.seen[name].containers.get(layout.ETCD) if name in observations.seen else None
        for name in nodes
    ]
    known = [
        (container and versions.series_of(container.image)) or observations.state.etcd_series
        for container in found
    ]
    return max(
        known, default=observations.state.etcd_series, key=lambda text: tuple(map(int, text.split(".")))
    )


def _obstacle(config: ClusterConfig, observations: HostObservations) -> str | None:
    """Say why etcd cannot move to another minor in this run, or return None."""
    membership, service = observations.membership, config.services.etcd
    changing = [
        *membership.leaving,
        *membership.replaced,
        *(record for record in membership.staying if not record.joined),
    ]
    if any(Role.ETCD in record.roles for record in changing):
        return "etcd members are being added or removed"
    if "enable-v2" in service.extra_args or any(
        text.startswith("ETCD_ENABLE_V2=") for text in service.extra_env
    ):
        return "etcd's v2 API is configured; check each member with `etcdutl check v2store`, then remove that setting"
    return None

"""Settles which minor of etcd an `up` runs. A live cluster moves only as etcd's upgrade guide allows."""

from dataclasses import replace

from kdeploy import catalogue
from kdeploy.config import ClusterConfig, Role
from kdeploy.desired import layout
from kdeploy.errors import KdeployError
from kdeploy.observe.etcd import read_etcd
from kdeploy.operations.assessment import connect
from kdeploy.operations.session import Session
from kdeploy.operations.survey import Survey
from kdeploy.plan import versions


def with_etcd_series(session: Session, survey: Survey) -> Survey:
    state = survey.state
    if not state.etcd_cluster_id or state.is_converting:
        return survey
    if own := session.config.system_images.overrides().get("etcd"):
        series = (
            versions.series_of(own) or state.etcd_series
        )  # the planner refuses a step that is not allowed
    else:
        series = _next_series(session, survey)
    return replace(survey, state=state.but(etcd_series=series))


def _next_series(session: Session, survey: Survey) -> str:
    wanted = catalogue.etcd_series(catalogue.resolve(survey.state.kubernetes_version))
    current = _current_series(survey)
    if current == wanted:
        return current
    running: list[catalogue.Version] = []
    try:
        if not (obstacle := _obstacle(session.config, survey)):
            clients = connect(survey)
            members = read_etcd(clients, survey.state.etcd_cluster_id).members
            running = clients.etcd_versions()
            if not (all(member.healthy for member in members) and len(running) == len(members)):
                obstacle = "every member must be healthy first"
    except KdeployError as error:
        obstacle = error.message
    series, why_not = versions.next_etcd_series(current, wanted, running, obstacle)
    if why_not:
        session.control.warn(f"etcd stays on {series}: {why_not}. A later `kdeploy up` moves it to {wanted}")
    return series


def _current_series(survey: Survey) -> str:
    """The containers know better than the state: an image of the user's may have come and gone, or been put back."""
    nodes = [record.name for record in survey.state.nodes if Role.ETCD in record.roles and record.joined]
    found = [survey.seen[name].containers.get(layout.ETCD) if name in survey.seen else None for name in nodes]
    known = [
        (container and versions.series_of(container.image)) or survey.state.etcd_series for container in found
    ]
    return max(known, default=survey.state.etcd_series, key=lambda text: tuple(map(int, text.split("."))))


def _obstacle(config: ClusterConfig, survey: Survey) -> str | None:
    roster, service = survey.roster, config.services.etcd
    changing = [
        *roster.leaving,
        *roster.replaced,
        *(record for record in roster.staying if not record.joined),
    ]
    if any(Role.ETCD in record.roles for record in changing):
        return "its members are changing"
    if "enable-v2" in service.extra_args or any(
        text.startswith("ETCD_ENABLE_V2=") for text in service.extra_env
    ):
        return (
            "its v2 API is configured; check each member with `etcdutl check v2store`, then drop that setting"
        )
    return None

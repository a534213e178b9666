"""From a survey to the planner's input: what each node should run, and what etcd and the API report."""

from contextlib import suppress
from dataclasses import dataclass, replace

from kdeploy import parallel
from kdeploy.addons.builtin import wanted_addons
from kdeploy.clients.cluster import ClusterClients
from kdeploy.config import Role
from kdeploy.desired import api_server, host, layout, node
from kdeploy.desired.inputs import ClusterInputs, NodeInputs
from kdeploy.desired.model import Addon, NodeSpec, Setup
from kdeploy.errors import KdeployError, TransientError
from kdeploy.observe.api import read_api
from kdeploy.observe.etcd import EtcdUnknownError, EtcdView, read_etcd
from kdeploy.observe.etcd_damage import read_damage
from kdeploy.observe.unseen import read_unseen
from kdeploy.observed import ApiSeen, HostSeen, Observed, Unseen, member_name
from kdeploy.operations import advice
from kdeploy.operations.session import Session
from kdeploy.operations.survey import Survey
from kdeploy.plan import encryption, guards
from kdeploy.plan.situation import Situation
from kdeploy.state.model import ENCRYPTION, State
from kdeploy.steps.ledger import copy_files

# Long enough for an election, and for members that were started a moment ago.
_ELECTION_SECONDS = 15


@dataclass(frozen=True)
class Assessment:
    survey: Survey
    situation: Situation
    clients: ClusterClients


def assess(session: Session, survey: Survey, *, membership_only: bool = False) -> Assessment:
    config, roster, state = session.config, survey.roster, survey.state
    cluster = ClusterInputs(config, state, roster.staying)
    specs = _specs(session, survey)
    for name in () if state.is_converting else specs:
        guards.check_not_occupied(name, survey.seen[name])
    clients = connect(survey)
    ours = _own_hosts(survey)
    serving = [name for name, seen in ours.items() if seen.runs(layout.API_SERVER)]
    ready = dict(
        zip(serving, parallel.each(lambda n: clients.is_healthy(n, api_server.PROBE), serving), strict=True)
    )
    unseen = _unseen(session, survey, clients if any(ready.values()) else None)
    hosts = {name: survey.seen[name] for name in specs}
    addons = wanted_addons(cluster, hosts, unseen or Unseen(), membership_only=membership_only)
    if unseen is None:
        addons = tuple(addon for addon in addons if not addon.follows_nodes)
    etcd, doubt = _etcd(session, survey, clients)
    damage = _etcd_damage(survey, etcd) if etcd else {}
    observed = Observed(
        hosts={
            name: replace(
                seen, api_ready=ready.get(name, False), etcd_damage=damage.get(name) or seen.etcd_damage
            )
            for name, seen in survey.seen.items()
        },
        members=etcd.members if etcd else (),
        alarms=etcd.alarms if etcd else (),
        etcd_doubt=doubt,
        api=_api(session, clients, addons) if any(ready.values()) else None,
    )
    etcd_nodes = [name for name, seen in ours.items() if seen.runs(layout.ETCD)]
    situation = Situation(
        roster=roster,
        observed=observed,
        specs=specs,
        state=state,
        state_change=_state_change(session, survey),
        addons=addons,
        interim_routes=_interim_routes(session, survey),
        external_etcd=bool(config.services.etcd.external_urls),
        membership_only=membership_only,
        worker_batch=_batch(
            config.upgrade_strategy.max_unavailable_worker, len(cluster.by_role[Role.WORKER])
        ),
        drain_for_restarts=config.upgrade_strategy.drain,
        etcd_versions=tuple(clients.etcd_versions(etcd_nodes)) if observed.members else (),
        encryption_stages=() if membership_only else _encryption_stages(session, survey),
    )
    if state.rke and state.is_converting:
        closing = replace(survey, state=state.but(rke=state.rke.but(stage="closing", converted=())))
        sequel = replace(
            situation,
            specs=_specs(session, closing),
            state=closing.state,
            state_change="every node has converted",
            encryption_stages=_encryption_stages(session, closing),
        )
        situation = replace(situation, sequel=sequel)
    if session.command in ("plan", "up"):
        advice.give(session, situation, clients)
    return Assessment(survey, situation, clients)


def connect(survey: Survey) -> ClusterClients:
    """Staying nodes first: they are the ones that will still answer at the end of the run."""

    def nodes(role: Role, container: str) -> list[str]:
        staying = [r.name for r in survey.roster.staying if role in r.roles and r.name in survey.hosts]
        running = [name for name, seen in _own_hosts(survey).items() if seen.runs(container)]
        return list(dict.fromkeys(staying + running))

    api_nodes, etcd_nodes = nodes(Role.CONTROLPLANE, layout.API_SERVER), nodes(Role.ETCD, layout.ETCD)
    return ClusterClients(survey.hosts, survey.state, api_nodes, etcd_nodes)


def state_holders(survey: Survey) -> list[str]:
    records = (*survey.roster.staying, *survey.roster.leaving)
    # An etcd host puts its copy into each recurring snapshot.
    return [record.name for record in records if record.is_critical and record.name in survey.hosts]


def _specs(session: Session, survey: Survey) -> dict[str, NodeSpec]:
    cluster = ClusterInputs(session.config, survey.state, survey.roster.staying)
    return {
        record.name: node.describe(NodeInputs(cluster, record, survey.entries.get(record.name), seen.facts))
        for record in survey.roster.staying
        if (seen := survey.seen.get(record.name))
    }


def _own_hosts(survey: Survey) -> dict[str, HostSeen]:
    """Leaves out a removed host that was listed again: what still runs there speaks for nobody."""
    ids = {record.name: record.host_id for record in (*survey.roster.staying, *survey.roster.leaving)}
    return {
        name: seen
        for name, seen in survey.seen.items()
        if (seen.facts.identity.host_id == ids[name] if seen.facts.identity else survey.state.is_converting)
    }


def _etcd(
    session: Session, survey: Survey, clients: ClusterClients
) -> tuple[EtcdView | None, KdeployError | None]:
    cluster_id = survey.state.etcd_cluster_id
    running = [name for name, seen in _own_hosts(survey).items() if seen.runs(layout.ETCD)]
    if not cluster_id or not running:
        return None, None
    expected = sum(Role.ETCD in record.roles and record.joined for record in survey.state.nodes)
    view: EtcdView | None = None
    doubt: KdeployError | None = None

    def read() -> None:
        nonlocal view, doubt
        doubt = None
        try:
            view = read_etcd(clients, cluster_id, running)
        except EtcdUnknownError as error:
            doubt = error
            raise

    with suppress(KdeployError):
        seconds = _ELECTION_SECONDS if len(running) > expected // 2 else 0
        session.control.wait("etcd to have a quorum", read, "component", seconds=seconds)
    return view, doubt


def _etcd_damage(survey: Survey, etcd: EtcdView) -> dict[str, str]:
    """A log that cannot be read shows no damage, so nothing is set aside over it."""
    healthy = {member.name for member in etcd.members if member.healthy}
    down = [
        name
        for name, seen in _own_hosts(survey).items()
        if layout.ETCD in seen.containers and member_name(name) not in healthy
    ]
    found = parallel.attempt_each(lambda name: read_damage(survey.hosts[name]), down)
    return {name: text for name, text in zip(down, found, strict=True) if isinstance(text, str)}


def _unseen(session: Session, survey: Survey, clients: ClusterClients | None) -> Unseen | None:
    """None if a node is down and the API cannot speak for it. Add-ons that depend on it then stay as they are."""
    if not (down := [r.name for r in survey.roster.staying if r.joined and r.name not in survey.seen]):
        return Unseen()
    try:
        return session.control.retry(lambda: read_unseen(clients.api, down)) if clients else None
    except TransientError:
        return None


def _api(session: Session, clients: ClusterClients, addons: tuple[Addon, ...]) -> ApiSeen | None:
    try:
        return session.control.retry(lambda: read_api(clients.api, addons))
    except TransientError:
        return None


def _state_change(session: Session, survey: Survey) -> str | None:
    store = session.store
    if not store.state:
        return "new cluster"
    if changed := [
        key
        for key in type(store.state).model_fields
        if getattr(store.state, key) != getattr(survey.state, key)
    ]:
        return f"record {', '.join(key.replace('_', ' ') for key in changed)}"
    if store.awaits_encryption:
        return "encrypt it with the passphrase"
    files = copy_files(store)
    outdated = [
        name
        for name in state_holders(survey)
        if any(survey.seen[name].files.get(f.path) != f.fingerprint for f in files)
    ]
    return f"renew the copy on {', '.join(outdated)}" if outdated else None


def _encryption_stages(session: Session, survey: Survey) -> tuple[tuple[State, dict[str, NodeSpec]], ...]:
    def specs(state: State) -> dict[str, NodeSpec]:
        cluster = ClusterInputs(session.config, state, survey.roster.staying)
        return {
            record.name: node.describe(NodeInputs(cluster, record, None, seen.facts))
            for record in cluster.by_role[Role.CONTROLPLANE]
            if (seen := survey.seen.get(record.name))
        }

    wanted = guards.fixed_settings(session.config)[ENCRYPTION]
    return tuple((state, specs(state)) for state in encryption.stages_to(survey.state, wanted))


def _interim_routes(session: Session, survey: Survey) -> dict[str, Setup]:
    roster = survey.roster
    if not roster.leaving or all(
        record.joined or record.name not in survey.seen for record in roster.staying
    ):
        return {}
    everyone = ClusterInputs(session.config, survey.state, (*roster.staying, *roster.leaving))
    return {
        record.name: host.settings(NodeInputs(everyone, record, None, survey.seen[record.name].facts))
        for record in everyone.nodes
        if record.name in survey.seen
    }


def _batch(share: str, workers: int) -> int:
    return max(workers * int(share[:-1]) // 100 if share.endswith("%") else int(share), 1)

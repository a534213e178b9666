"""`status` and `version`: what runs now. Neither takes a lock, and `status` needs no API and no state file."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from kdeploy.clients.cluster import ClusterClients
from kdeploy.clients.snapshots.store import SnapshotStore
from kdeploy.config import Kind, Role
from kdeploy.desired import layout
from kdeploy.desired.model import Container, NodeSpec
from kdeploy.engine import revisions
from kdeploy.engine.execution import context_for
from kdeploy.engine.host_observations import HostObservations, observe_listed, observe_recorded
from kdeploy.engine.node_specs import node_specs
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading, unfinished
from kdeploy.features.converge.change import change_for
from kdeploy.features.diagnostics import hosts_state
from kdeploy.model.observed import FULL, HostSeen, Json
from kdeploy.model.reports import (
    HEALTHY,
    ClusterStatus,
    Dated,
    EtcdStatus,
    HealthProblem,
    NodeStatus,
    Versions,
)
from kdeploy.model.results import StepReport
from kdeploy.observe import rollout
from kdeploy.observe.api import NODES, not_ready
from kdeploy.observe.endpoint import endpoint_fault
from kdeploy.observe.etcd import UNKNOWN, EtcdUnknownError, read_etcd
from kdeploy.observe.releases import release_problems
from kdeploy.pki.certificates import load_certificate
from kdeploy.plan.actions import Commit
from kdeploy.plan.drift import lost_service_rules
from kdeploy.state.model import NodeRecord, State, names_with
from kdeploy.steps import health, pod_trial, steadiness
from kdeploy.steps.network_proof import NetworkProof
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, RefusedError, combine

_EXPIRY_NOTICE = timedelta(days=30)
_TRIES_WITHOUT_STATE = 3


def status(options: RunOptions) -> ClusterStatus:
    """Examine the cluster. Without a state file, work from the hosts' copy of it."""
    for _ in range(_TRIES_WITHOUT_STATE):
        with reading(options, "status") as session:
            if session.store.state:
                return Examination(session).status()
            with hosts_state.borrowed(session) as session_with_state:
                try:
                    return Examination(session_with_state).status()
                except RefusedError as error:
                    # A run elsewhere may have saved the state since it was fetched.
                    if error.code != "state_stale":
                        raise
                    stale = error
    stale.remedy = (
        "If another run is changing the cluster, try again once it has ended. Otherwise check that cluster.yml "
        "lists every etcd and control-plane host."
    )
    raise stale


def look(session: Session) -> tuple[HostObservations, ClusterClients]:
    """Observe the nodes that the state records, whatever cluster.yml lists now."""
    session.require_state()
    observations = observe_recorded(session, check_settings=False)
    return observations, observations.clients


def look_at_api(session: Session) -> tuple[HostObservations, ClusterClients]:
    """The same as `look`, but fail if no control-plane host can be reached."""
    observations, clients = look(session)
    if not clients.api_nodes and observations.absent:
        raise combine(list(observations.absent.values()))
    return observations, clients


def versions(options: RunOptions, known: Versions) -> Versions:
    with reading(options, "version") as session:
        api = look_at_api(session)[1].api
        server = (api.get("/version") or {}).get("gitVersion")
        kubelets = {live["metadata"]["name"]: _kubelet_version(live) for live in api.items(NODES)}
        return replace(known, server=server, kubelets={name: text for name, text in kubelets.items() if text})


class Examination:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.observations, self.clients = look(session)
        self._records = self.observations.staying
        self._specs = node_specs(session.config, self.observations.state, self.observations)
        self._plugin = session.config.network.plugin
        self._problems: list[HealthProblem] = []
        self._warnings: list[HealthProblem] = []

    def status(self) -> ClusterStatus:
        state, limit = self.observations.state, self._session.config.concurrency
        live = self._live_nodes()
        nodes = parallel.each(lambda record: self._node(record, live), self._records, limit)
        members = parallel.each(self._member, [r for r in self._records if Role.ETCD in r.roles])
        if live is not None:
            self._prove({name: node for name, node in live.items() if not not_ready(node)})
            if fault := endpoint_fault(self._session.config, self.clients, state.trusted("cluster")):
                (self._warnings if fault.is_only_here else self._problems).append(
                    HealthProblem(fault.message)
                )
        if members and not any(member.healthy for member in members):
            self._problems.append(HealthProblem(self._without_quorum()))
        if state.is_converting:
            self._problems.append(HealthProblem("the takeover from RKE has not finished; run `kdeploy up`"))
        if state.intent:
            refusal = unfinished(state.intent)
            self._problems.append(HealthProblem(f"{refusal.message}. {refusal.remedy}"))
        # The state has them in the order in which parallel removals happened to end.
        leftovers = sorted(state.leftovers, key=lambda leftover: leftover.name)
        self._warnings += [HealthProblem(leftover.advice) for leftover in leftovers]
        etcd = self._session.config.services.etcd
        return ClusterStatus(
            kubernetes_version=state.kubernetes_version,
            api=live is not None,
            nodes=tuple(nodes),
            etcd=tuple(members),
            addons=self._addons(live) if live is not None else {},
            first_expiry=self._first_expiry(),
            newest_snapshot=self._newest_snapshot(),
            drift=self._drift(live is not None),
            problems=tuple(
                sorted(dict.fromkeys(self._problems), key=lambda finding: (not finding.nodes, finding.nodes))
            ),
            warnings=tuple(self._warnings),
            snapshot_interval=etcd.snapshot_interval if etcd.recurring_snapshots else None,
        )

    def _live_nodes(self) -> dict[str, Json] | None:
        try:
            return {live["metadata"]["name"]: live for live in self.clients.api.items(NODES)}
        except KdeployError as error:
            self._problems.append(HealthProblem(f"the API is down: {error.message}"))
            return None

    def _node(self, record: NodeRecord, live: Mapping[str, Json] | None) -> NodeStatus:
        """Examine one node's host, components and Node, and note its problems."""
        name, components, restarts = record.name, {}, {}
        if seen := self.observations.seen.get(name):
            containers = self._specs[name].containers
            components = {key: self._component(name, wanted) for key, wanted in containers.items()}
            restarts = {key: seen.containers[key].restarts for key in containers if key in seen.containers}
            self._problems += [
                HealthProblem(text, (name,))
                for text in _lost_parts(self._specs[name], seen, self._plugin)
                if live
            ]
        else:
            self._problems.append(HealthProblem(self.observations.absent[name].message, (name,)))
        self._problems += [
            HealthProblem(f"{key} {text}", (name,)) for key, text in components.items() if text != HEALTHY
        ]
        self._warnings += [
            HealthProblem(f"{key} has crashed {count} times since it was started", (name,))
            for key, count in restarts.items()
            if count >= health.CRASHES
        ]
        cause = not_ready(live.get(name)) if live is not None else None
        if cause:
            self._problems.append(HealthProblem(f"not Ready: {cause}", (name,)))
        if live and live.get(name, {}).get("spec", {}).get("unschedulable"):
            self._warnings.append(HealthProblem("cordoned", (name,)))
        return NodeStatus(
            name=name,
            address=record.login.address,
            roles=tuple(sorted(map(str, record.roles))),
            reachable=seen is not None,
            ready=None if live is None else not cause,
            version=_kubelet_version((live or {}).get(name, {})),
            components=components,
            restarts=restarts,
        )

    def _without_quorum(self) -> str:
        """Say why no etcd member is healthy."""
        if not self.clients.etcd_nodes:
            return f"{UNKNOWN}: no etcd host answers"
        try:
            read_etcd(self.clients, self.observations.state.etcd_cluster_id)
        except EtcdUnknownError as error:
            return error.message
        except KdeployError:
            return "no reachable etcd member has quorum"
        return "etcd had no quorum a moment ago"

    def _prove(self, ready: Mapping[str, Json]) -> None:
        """Run the proofs that `up` ends with, and note those that fail. Only a doubt makes them start a pod."""
        context = context_for(self._session, self.observations)
        seconds = self._session.config.timeouts.trial / 4
        tests: list[Callable[[], None]] = [
            *steadiness.proofs(context, self.observations.own, 2 * seconds),
            partial(NetworkProof(context, ready).run, seconds),
        ]
        for failure in filter(None, parallel.attempt_each(lambda test: test(), tests)):
            self._problems.append(
                _about(failure.node, " ".join(filter(None, (f"{failure.message}.", failure.remedy))))
            )
        try:
            failures = pod_trial.try_doubtful_nodes(context, ready.keys() & context.host_ids.keys(), seconds)
        except KdeployError as error:
            failures = [error]
        for failure in failures:
            is_known = isinstance(failure, pod_trial.PodTrialError)
            verdict = "cannot start pods" if is_known else "could not check that pods start"
            self._problems.append(_about(failure.node, f"{verdict}: {failure.message}"))

    def _component(self, name: str, wanted: Container) -> str:
        """Say how a component is on a node."""
        seen = self.observations.seen[name]
        if not seen.runs(wanted.name):
            return "is not running" if wanted.name in seen.containers else "has no container"
        try:
            problem = self.clients.probe(name, wanted.probe)
        except KdeployError as error:
            problem = error.message
        return f"is not healthy: {problem}" if problem else HEALTHY

    def _member(self, record: NodeRecord) -> EtcdStatus:
        """Examine one etcd member, and note its problems."""
        name, seen = record.name, self.observations.seen.get(record.name)
        if seen and (damage := seen.etcd_damage if seen.has_etcd_data else "the data is missing"):
            self._problems.append(HealthProblem(f"etcd's data is damaged: {damage}", (name,)))
        if seen and seen.runs(layout.ETCD):
            with suppress(KdeployError):
                client = self.clients.etcd(name)
                reply = client.status()
                self._problems += [_reported(text, name) for text in reply.get("errors", ())]
                leads = reply.get("leader") == reply["header"]["member_id"]
                return EtcdStatus(
                    name, client.is_healthy(), leads, reply.get("version"), int(reply.get("dbSize", 0))
                )
        return EtcdStatus(name, healthy=False)

    def _addons(self, nodes: Mapping[str, Json]) -> dict[str, str]:
        """Say how each add-on and chart is, and note their problems."""
        api, usable = self.clients.api, rollout.usable_nodes(list(nodes.values()))
        obstacle = rollout.obstacle(self._session.config.network.plugin, list(nodes.values()), whole=True)
        addons: dict[str, str] = {}
        try:
            for workload in rollout.live_workloads(api):
                name = rollout.addon_of(workload)
                addons.setdefault(name, HEALTHY)
                if problem := rollout.not_rolled_out(workload, usable):
                    causes = filter(None, map(rollout.pod_problem, rollout.pods_of(api, workload)))
                    addons[name] = "; ".join(filter(None, (problem, next(causes, None), obstacle)))
                    (self._warnings if obstacle else self._problems).append(
                        HealthProblem(f"{name}: {addons[name]}")
                    )
            for name, problem in release_problems(api, self._session.config.charts).items():
                addons[f"chart {name}"] = problem or HEALTHY
                self._problems += [HealthProblem(f"chart {name}: {problem}")] if problem else []
        except KdeployError as error:
            self._problems.append(HealthProblem(f"cannot read the add-ons: {error.message}"))
        return addons

    def _first_expiry(self) -> Dated:
        """Return the certificate that expires first, and note it if that is soon."""
        first = min(_expiries(self.observations.state), key=lambda dated: dated.time)
        left = first.time - datetime.now(UTC)
        if left < _EXPIRY_NOTICE:
            expired = left <= timedelta(0)
            message = (
                f"the certificate {first.name} {'expired' if expired else 'expires'} on {first.time:%Y-%m-%d}"
            )
            finding = _about(first.node, f"{message}; see `kdeploy cert list`")
            (self._problems if expired else self._warnings).append(finding)
        return first

    def _newest_snapshot(self) -> Dated | None:
        """Return the newest snapshot on the hosts, and note any recurring one that has failed."""

        def warn(message: str, name: str | None) -> None:
            self._warnings.append(_about(name, message))

        members = names_with(Role.ETCD, self._records)
        hosts = {name: host for name, host in self.observations.hosts.items() if name in members}
        copies, failures = SnapshotStore(hosts, self._session.pool.paths, None, warn).on_hosts()
        for name, failure in failures.items():
            self._problems.append(HealthProblem(f"the last recurring snapshot failed: {failure}", (name,)))
        found = (Dated(copy.name, copy.node, copy.modified) for copy in copies)
        return max(found, key=lambda dated: dated.time, default=None)

    def _drift(self, api_answers: bool) -> tuple[StepReport, ...] | None:
        """Return the steps that `up` would run with the file as it is now, or None if they are not known."""
        if not api_answers:
            return None
        if absent := [problem for problem in self._session.warnings if problem.kind is Kind.ABSENT]:
            self._warnings.append(
                HealthProblem(f"cannot check for drift without `{absent[0].key}`: {absent[0].message}")
            )
            return None
        try:
            config = self._session.cluster_file.require(self._session.files.label)
            session = replace(self._session, config=config, applied=None)
            listed = revisions.applying_file(
                session, observe_listed(session), revisions.load_sources(session)
            )
            steps = change_for(session, listed, with_helm=False).plan.steps
            return tuple(step.report() for step in steps if not isinstance(step.action, Commit))
        except KdeployError as error:
            self._warnings.append(_about(error.node, f"`kdeploy up` would fail: {error.message}"))
            return None


def _lost_parts(spec: NodeSpec, seen: HostSeen, plugin: str) -> Iterator[str]:
    """Describe what a node has lost that its pods need, though every container may be healthy."""
    if lost_service_rules(spec.containers.values(), seen):
        yield "kube-proxy's iptables rules are gone"
    if plugin != "none" and seen.lost_host_ports:
        yield "the iptables rules for the pods' host ports are gone"
    if plugin != "none" and not seen.has_cni_config:
        yield "the node has no CNI configuration"
    for name, setup in spec.setups.items():
        if setup.pod_trial and not seen.setups.get(name):
            yield f"{setup.purpose}: damaged or missing"


def _reported(text: str, node: str) -> HealthProblem:
    """Turn an error that an etcd member reports into a finding. Every member lists every member's alarm."""
    if FULL in text:
        return HealthProblem(f"etcd is full, and refuses writes ({FULL})")
    return HealthProblem(f"etcd reports: {text}", (node,))


def _expiries(state: State) -> Iterator[Dated]:
    authorities = ((None, f"{name} authority", pair) for name, pair in state.authorities.items())
    for owner, name, pair in (*authorities, *state.leaves()):
        yield Dated(name, owner, load_certificate(pair.cert).not_valid_after_utc)


def _kubelet_version(live: Json) -> str | None:
    return live.get("status", {}).get("nodeInfo", {}).get("kubeletVersion") or None


def _about(node: str | None, message: str) -> HealthProblem:
    return HealthProblem(message, (node,) if node else ())

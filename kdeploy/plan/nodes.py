"""Plans what every node runs: host settings, the pod runtime, the proxies and the kubelet."""

from collections.abc import Mapping

from kdeploy.config import Role
from kdeploy.desired import layout, node_object
from kdeploy.desired.components.declaration import API, Restart
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Container, NodeSpec, Setup
from kdeploy.desired.setups import host
from kdeploy.plan import actions, drift, rolling
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.stages import Stages

_WITH_NODE = tuple(name for name, component in COMPONENTS.items() if component.restart is Restart.WITH_NODE)


def plan_nodes(
    graph: Graph,
    stages: Stages,
    given: PlanInput,
    api_up: Step,
    name_freed: Mapping[str, Step],
    vacated: Mapping[str, Step],
) -> None:
    """Restarts go through etcd and control-plane nodes singly, then through workers in batches."""
    turns: list[Step] = []
    singles_done = stages.controllers_restarted
    _try_static_network(graph, stages, given)
    for spec in sorted(
        given.specs.values(), key=lambda s: (not given.scope.covers(s.record.name), not s.record.is_critical)
    ):
        name, batch = spec.record.name, given.desired.worker_batch
        turn = singles_done if spec.record.is_critical or len(turns) < batch else turns[-batch]
        planner = _NodePlanner(graph, stages, given, spec, turn)
        planner.plan(api_up, name_freed.get(name), vacated.get(name))
        # No batch starts before one node has proved the change.
        if spec.record.is_critical or singles_done is stages.controllers_restarted:
            singles_done = planner.last_restart
        elif planner.last_restart is not turn:
            turns.append(planner.last_restart)


def _try_static_network(graph: Graph, stages: Stages, given: PlanInput) -> None:
    """One node goes first. The others follow together, as old and new settings may not reach each other."""
    hosts, changing = given.observed.hosts, []
    for name, spec in given.specs.items():
        wanted = spec.setups[layout.HOST_SETTINGS]
        found, resumes = drift.of_setup(wanted, hosts[name]), drift.was_interrupted(wanted, hosts[name])
        files = tuple(file for file in wanted.files if file.path in host.NETWORK_FILES)
        if found and found.untried and (resumes or drift.differing_files(files, hosts[name])):
            changing.append((not resumes, name, found.reason))
    if changing:
        _, name, reason = min(changing)
        interim = given.desired.interim_routes.get(name)
        action = actions.ApplySetup(interim or given.specs[name].setups[layout.HOST_SETTINGS], trial=True)
        drained = stages.drained if given.membership.leaving and not interim else None
        stages.network_tried = graph.add(name, action, reason, stages.claimed[name], drained)


class _NodePlanner:
    def __init__(self, graph: Graph, stages: Stages, given: PlanInput, spec: NodeSpec, turn: Step) -> None:
        self._graph, self._stages, self._given, self._spec = graph, stages, given, spec
        self._name = spec.record.name
        self._host = given.observed.hosts[self._name]
        self._claimed = stages.claimed[self._name]
        self._is_new = layout.KUBELET not in self._host.containers
        self._drains = given.desired.drain_for_restarts and given.scope.may_drain
        self._late: set[Step] = set()
        self._vacated: Step | None = None
        self.last_restart = turn

    def plan(self, api_up: Step, name_freed: Step | None, vacated: Step | None) -> None:
        stages, containers, setups = self._stages, self._spec.containers, self._spec.setups
        # The list goes first, as the api-proxy can start while the host runs its other scripts.
        servers = self._api_server_list(vacated) if layout.API_SERVERS in setups else None
        settings = self._host_settings()
        is_unknown = self._name in self._given.desired.unlisted and not self._given.upgrading
        if self._given.scope.membership_only or is_unknown:
            return

        self._optional_parts()
        done = {layout.HOST_SETTINGS: settings, **self._pod_setups()}
        local_api = stages.local_api.get(self._name)
        if layout.API_PROXY in containers:
            local_api = self._container(containers[layout.API_PROXY], servers, vacated, api_up)
        elif local_api and api_up is stages.apis_started:
            api_up = local_api
        registered = self._node_object(api_up, name_freed)
        if stages.upgraded:  # no kubelet or kube-proxy may be newer than an API server
            api_up = stages.upgraded
            self._late.add(api_up)
        started = self._components(done, api=(local_api, registered, api_up))
        if self._vacated:
            self._vacated.after(registered)  # which lifts the cordon of an interrupted run
            self.last_restart = self._graph.add(
                self._name, actions.Uncordon(), "its restarts are done", self.last_restart
            )
        if self._is_new and not vacated:
            stages.newcomers += [step for step in started if step not in self._late]

    def _pod_setups(self) -> dict[str, Step | None]:
        setups = self._spec.setups
        runtime = self._setup(setups[layout.RUNTIME], restarts=True)
        done = {layout.RUNTIME: runtime, layout.POD_IMAGES: self._setup(setups[layout.POD_IMAGES], runtime)}
        # These copies load the disk, so they wait for a new etcd's members to elect their leader.
        quiet = self._stages.etcd_grown if self._given.founders_must_agree else None
        return done | {
            name: self._setup(setups[name], quiet) for name in (layout.CNI_PLUGINS, layout.KUBELET_BINARY)
        }

    def _components(self, done: dict[str, Step | None], api: tuple[Step | None, ...]) -> list[Step]:
        """Each starts after what its declaration needs."""
        for name in _WITH_NODE:
            if wanted := self._spec.containers.get(name):
                needs = COMPONENTS[name].needs
                done[name] = self._container(wanted, *map(done.get, needs), *(api if API in needs else ()))
        return [step for name in _WITH_NODE if (step := done.get(name))]

    def _optional_parts(self) -> None:
        """Nothing waits for these, so they stay off the critical path."""
        wanted = self._spec.setups
        dropped = [n for n in _WITH_NODE if n not in self._spec.containers and drift.installed(n, self._host)]
        for name in sorted({*wanted, *self._host.setups, *dropped} - {*layout.CORE_SETUPS, layout.FILES}):
            if name in wanted:
                self._setup(wanted[name], self._stages.etcd_grown)
            else:
                self._add(actions.Uninstall((name,)), "it is no longer configured")

    def _host_settings(self) -> Step | None:
        """Routes to a leaving node must last until its pods have moved."""
        given, wanted = self._given, self._spec.setups[layout.HOST_SETTINGS]
        found = drift.of_setup(wanted, self._host)
        if not found or (given.scope.membership_only and not found.exists):
            return None
        tried = self._stages.network_tried
        own = tried if tried and tried.node == self._name else None
        if not given.membership.leaving:
            action = actions.ApplySetup(wanted, intact=drift.intact_files(wanted.files, self._host))
            return self._newcomers_need(own or self._add(action, found.reason, tried))
        early = None
        if interim := given.desired.interim_routes.get(self._name):
            early = self._newcomers_need(own or self._setup(interim, tried))
        elif own:
            return None
        elif not found.running:
            return self._add(actions.ApplySetup(wanted), found.reason)
        self._add(actions.ApplySetup(wanted), f"update {wanted.purpose}", early, tried, self._stages.drained)
        return early

    def _newcomers_need(self, step: Step | None) -> Step | None:
        self._stages.newcomers += [step] if step else []
        return step

    def _api_server_list(self, vacated: Step | None) -> Step | None:
        wanted = self._spec.setups[layout.API_SERVERS]
        if not self._host.runs(layout.API_PROXY) or vacated:
            return None if self._given.scope.membership_only else self._setup(wanted)
        # A proxy learns of new servers once they are up, and drops old ones before they stop.
        step = self._setup(wanted, self._stages.apis_started)
        self._stages.proxies_updated.after(step)
        if step and not self._is_new:
            step.after(self._stages.drained)
            self._late.add(step)
        return step

    def _node_object(self, api_up: Step, name_freed: Step | None) -> Step | None:
        api, wanted = self._given.observed.api, self._spec.node_object
        live = api.nodes.get(self._name) if api and not name_freed else None
        if live and not node_object.patch(live, wanted):
            return None
        reason = "its labels, taints or cordon differ" if live else "register it"
        step = self._add(actions.SyncNode(wanted), reason, api_up, name_freed)
        if live and is_demoted(self._given, self._name):
            step.after(self._stages.drained)
            self._late.add(step)
        return step

    def _setup(self, wanted: Setup, *needs: Step | None, restarts: bool = False) -> Step | None:
        if not (found := drift.of_setup(wanted, self._host)):
            return None
        if not restarts:
            return self._add(actions.ApplySetup(wanted), found.reason, *needs)
        return self._start(
            wanted.name, actions.ApplySetup(wanted, trial=found.untried, restarts=found.running), found, needs
        )

    def _container(self, wanted: Container, *needs: Step | None) -> Step | None:
        found = drift.of_container(wanted, self._host)
        if not found and wanted.name == layout.KUBELET and self._lost_its_node():
            found = drift.Drift("its Node was deleted", exists=True, running=True, damaged=True)
        if not found:
            return None
        cordon = wanted.name == layout.KUBELET and found.running and not self._drains
        trial = found.untried and COMPONENTS[wanted.name].pod_trial
        action = actions.RunContainer(wanted, found.exists, cordon=cordon, trial=trial)
        return self._start(wanted.name, action, found, needs)

    def _lost_its_node(self) -> bool:
        api = self._given.observed.api
        return api is not None and self._name not in api.nodes

    def _start(
        self, name: str, action: actions.Action, found: drift.Drift, needs: tuple[Step | None, ...]
    ) -> Step | None:
        if not found.running:
            return self._add(action, found.reason, *needs)
        if rolling.holds(self._graph, self._given, self._name, name, found):
            return None
        if name in (layout.RUNTIME, layout.KUBELET) and not found.damaged and self._must_vacate():
            specs = self._given.specs.values()
            vacate = actions.Vacate(tuple(spec for spec in specs if Role.CONTROLPLANE in spec.record.roles))
            self.last_restart = self._vacated = self._graph.add(
                self._name, vacate, f"its {name} restarts", self._claimed, self.last_restart
            )
        self.last_restart = self._graph.add(
            self._name, action, found.reason, self._claimed, self.last_restart, *needs
        )
        self._late.add(self.last_restart)
        return self.last_restart

    def _must_vacate(self) -> bool:
        """Only a live kubelet can confirm that a pod has stopped."""
        api = self._given.observed.api
        alive = api is not None and self._name in api.live_nodes and self._name in api.nodes
        is_worker = Role.WORKER in self._spec.record.roles
        return self._drains and is_worker and alive and not self._vacated

    def _add(self, action: actions.Action, reason: str, *needs: Step | None) -> Step:
        isolated = not self._spec.record.is_critical
        step = self._graph.add(self._name, action, reason, self._claimed, *needs, isolated=isolated)
        if self._late.intersection(needs):
            self._late.add(step)
        return step


def is_demoted(given: PlanInput, name: str) -> bool:
    """A staying node that was a worker and is none now."""
    api = given.observed.api
    live = api.nodes.get(name) if api and not given.scope.membership_only else None
    wanted = node_object.new_node(given.specs[name].node_object)
    return bool(live and node_object.is_worker(live)) and not node_object.is_worker(wanted)

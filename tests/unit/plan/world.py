"""A model of hosts, etcd and the API, for running the real observer and planner without any of them."""

from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from pathlib import Path
from types import SimpleNamespace

from kdeploy.config import ClusterConfig
from kdeploy.desired import layout, node_object
from kdeploy.engine.host_observations import observe_listed
from kdeploy.engine.host_pool import HostPool
from kdeploy.engine.node_specs import node_specs
from kdeploy.model.observed import (
    ApiSeen,
    ContainerSeen,
    Facts,
    HostSeen,
    Identity,
    Member,
    Observed,
    has_quorum,
    peer_url,
)
from kdeploy.plan import actions, planner
from kdeploy.plan.inputs import Desired, PlanInput
from kdeploy.support.errors import TransientError

ROLES = {"e": "etcd", "c": "controlplane", "w": "worker"}


def make_plan(given):
    return planner.plan(given.desired, given.observed, given.scope)


def desiring(given, **changes):
    return replace(given, desired=replace(given.desired, **changes))


def address(name):
    return f"192.0.2.{name[1:]}"


def config_for(roles, pool_of=None, **settings):
    nodes = [
        {
            "address": address(name),
            "hostname_override": name,
            "user": "u",
            "role": [ROLES[letter] for letter in letters],
            "pool": (pool_of or {}).get(name),
        }
        for name, letters in roles.items()
    ]
    services = {"etcd": {"snapshot": False}} | settings.pop("services", {})
    return ClusterConfig.model_validate(
        {"nodes": nodes, "network": {"plugin": "static"}, "services": services} | settings
    )


@dataclass
class Machine:
    up: bool = True
    identity: Identity | None = None
    containers: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    setups: dict = field(default_factory=dict)
    images: set = field(default_factory=set)
    etcd_member: str | None = None
    """The ID that its etcd data belongs to."""

    def files_of(self, part):
        prefix = f"{layout.directory(part)}/"
        return {path: mark for path, mark in self.files.items() if path.startswith(prefix)}

    def uninstall(self, part):
        self.containers.pop(part, None)
        self.setups.pop(part, None)
        for path in self.files_of(part):
            del self.files[path]


class World:
    def __init__(self):
        self.machines = {f"n{number}": Machine() for number in range(1, 10)}
        self.state = None
        self.members = {}
        self.nodes = {}
        self.drained = set()
        self._ids = iter(range(10**6))

    # What can be observed

    def member_list(self):
        return tuple(
            replace(member, healthy=not member.learner and self._member_runs(name, member))
            for name, member in self.members.items()
        )

    def _member_runs(self, name, member):
        machine = self.machines[name]
        return machine.up and layout.ETCD in machine.containers and machine.etcd_member == member.id

    def has_quorum(self):
        return has_quorum(self.member_list())

    def serves_api(self, name):
        machine = self.machines[name]
        if not (machine.up and layout.API_SERVER in machine.containers and self.has_quorum()):
            return False
        command = " ".join(machine.containers[layout.API_SERVER].command)
        return any(m.healthy and f"{address(m.name[5:])}:2379" in command for m in self.member_list())

    def has_api(self):
        return any(map(self.serves_api, self.machines))

    def see(self, entry):
        name = f"n{entry.address.rpartition('.')[2]}"
        machine = self.machines[name]
        if not machine.up:
            return TransientError("no route", code="ssh_unreachable", node=entry.name)
        return HostSeen(
            Facts(entry.address, machine.identity, machine=name),
            "key",
            {key: ContainerSeen(True, spec.digest) for key, spec in machine.containers.items()},
            frozenset(machine.images),
            dict(machine.files),
            dict(machine.setups),
            has_etcd_data=machine.etcd_member is not None,
            api_ready=self.serves_api(name),
        )

    def plan(self, config):
        return make_plan(self.given(config))

    def given(self, config):
        pool = SimpleNamespace(
            observe=lambda entries: [self.see(entry) for entry in entries],
            entry_for=lambda record: HostPool.entry_for(SimpleNamespace(_config=config), record),
            host=lambda entry: self.machines[f"n{entry.address.rpartition('.')[2]}"],
            bastion_keys=dict,
        )
        store = SimpleNamespace(state=self.state, header=None)
        files = SimpleNamespace(state=Path("/model/cluster.kdstate"))
        observations = observe_listed(SimpleNamespace(config=config, pool=pool, store=store, files=files))
        specs = node_specs(config, observations.state, observations)
        live = frozenset(name for name in self.nodes if self.machines[name].up)
        api = ApiSeen(dict(self.nodes), live) if self.has_api() else None
        observed = Observed(observations.seen, self.member_list() if self.has_quorum() else (), api)
        change = "changed" if observations.state != self.state else None
        return PlanInput(Desired(observations.membership, specs, observations.state, change), observed)

    def converge(self, config):
        for step in self.plan(config).steps:
            self.perform(step)
        self.finish_run()

    def finish_run(self):
        started = {name for name, machine in self.machines.items() if layout.KUBELET in machine.containers}
        nodes = tuple(
            record.but(joined=record.joined or record.name in started) for record in self.state.nodes
        )
        self.state = self.state.but(nodes=nodes)

    @staticmethod
    def shuffled(plan, random):
        """The steps in one of the orders that the runner may finish them in."""
        order, ready = TopologicalSorter({step: step.needs for step in plan.graph}), []
        order.prepare()
        while order.is_active():
            ready += order.get_ready()
            step = ready.pop(random.randrange(len(ready)))
            order.done(step)
            if step.action:
                yield step

    # What steps do

    def perform(self, step, halfway=False):
        name, action = step.node, step.action
        machine = self.machines.get(name)
        if not isinstance(
            action, actions.LeaveEtcd | actions.RetireNode | actions.ForgetNode | actions.Drain
        ):
            assert machine is None or machine.up, f"{step} needs a host that is down"
        assert not action.images or set(action.images) <= machine.images, f"{step} runs before its pull"
        if halfway:
            self._begin(name, machine, action)
        else:
            self._change_host(name, machine, action)
            self._change_etcd(name, machine, action)
            self._change_api(name, action)

    def _begin(self, name, machine, action):
        """The worst moment for a kill."""
        match action:
            case actions.RunContainer(container):
                machine.containers.pop(container.name, None)
            case actions.JoinEtcd():
                self.members[name] = Member(str(next(self._ids)), "", peer_url(address(name)), learner=True)

    def _change_host(self, name, machine, action):
        match action:
            case actions.PullImages(references):
                machine.images |= set(references)
            case actions.SaveState(state):
                self.state = state
            case actions.ClaimHost(host_id):
                assert any(record.host_id == host_id for record in self.state.nodes), (
                    "claimed before it was recorded"
                )
                machine.identity = Identity(self.state.cluster_id, host_id)
                machine.files[layout.IDENTITY] = "present"
            case actions.PlaceFiles(None):
                machine.uninstall(layout.FILES)
            case actions.ApplySetup(setup) | actions.PlaceFiles(setup):
                machine.uninstall(setup.name)
                machine.files |= {file.path: file.fingerprint for file in setup.files}
                machine.setups[setup.name] = setup.digest
            case actions.StartsContainer(container):
                assert machine.identity
                rival = {layout.API_SERVER: layout.API_PROXY, layout.API_PROXY: layout.API_SERVER}.get(
                    container.name
                )
                assert rival not in machine.containers, "the port is taken"
                machine.files |= {file.path: file.fingerprint for file in container.all_files}
                machine.containers[container.name] = container
                if container.name not in (layout.ETCD, layout.API_SERVER):
                    assert self.has_api(), f"{container.name} on {name} would wait for ever"
            case actions.Uninstall(names):
                for part in names:
                    machine.uninstall(part)
                if layout.ETCD in names:
                    machine.etcd_member = None
            case actions.WriteRevocations(file):
                machine.files[file.path] = file.fingerprint
            case actions.CleanHost(host_id):
                self.machines[name] = Machine(images=machine.images)
                self.state = self.state.with_clean_host(host_id)
            case actions.ForgetNode(record, cleaned):
                self.state = self.state.forgetting(record, cleaned=cleaned)

    def _change_etcd(self, name, machine, action):
        match action:
            case actions.FoundEtcd():
                assert self.state.etcd_cluster_id is None, "a second cluster"
            case actions.FormEtcd(founders):
                for founder, _ in founders:
                    self._admit(founder)
                self.state = self.state.but(etcd_cluster_id="1")
            case actions.SnapshotEtcd():
                assert self.has_quorum()
                assert self._member_runs(name, self.members[name])
            case actions.JoinEtcd():
                assert self.has_quorum()
                assert all(member.healthy for member in self.member_list()), "etcd would refuse the learner"
                self._admit(name)
            case actions.ClearEtcdAlarms():
                assert self.has_quorum()
            case actions.LeaveEtcd(member_id):
                assert self.has_quorum()
                assert self.members.pop(name).id == member_id

    def _admit(self, name):
        self.members[name] = Member(str(next(self._ids)), f"etcd-{name}", peer_url(address(name)))
        self.machines[name].etcd_member = self.members[name].id

    def _change_api(self, name, action):
        if isinstance(action, actions.SyncNode | actions.Drain | actions.RetireNode):
            assert self.has_api(), f"{action.title} would wait for ever"
        match action:
            case actions.SyncNode(wanted):
                self.nodes[name] = node_object.new_node(wanted)
                self.drained.discard(name)
            case actions.Drain(names):
                self.drained |= set(names)
            case actions.RetireNode(record):
                identity = self.machines[name].identity
                still_there = identity and identity.host_id == record.host_id
                assert name not in self.nodes or name in self.drained or not still_there, (
                    "deleted without a drain"
                )
                self.nodes.pop(name, None)
                self.state = self.state.retiring([record.host_id])

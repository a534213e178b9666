"""An operator's checkout, whose commands read the real files and state, and run against the model of hosts."""

from dataclasses import replace
from types import SimpleNamespace

import yaml

from kdeploy import Cluster
from kdeploy.engine import logins, revisions
from kdeploy.engine.desired_cluster import desired_for
from kdeploy.engine.graph_run import Outcome
from kdeploy.engine.host_observations import observe_listed, observe_recorded
from kdeploy.engine.session import Session
from kdeploy.features.converge.change import Change
from kdeploy.model.observed import ApiSeen, HostSeen, Observed
from kdeploy.model.results import Status
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.scope import EVERYTHING
from kdeploy.state.store import Store
from tests.unit.plan.world import ROLES, World, address

THREE = {"n1": "ecw", "n2": "w", "n3": "w"}


def entry(name, letters="w", **keys):
    roles = [ROLES[letter] for letter in letters]
    return {"address": address(name), "hostname_override": name, "user": "u", "role": roles, **keys}


def settings(roles=THREE, **keys):
    nodes = [entry(name, letters) for name, letters in roles.items()]
    return {"nodes": nodes, "network": {"plugin": "static"}, **keys}


class Operator:
    def __init__(self, folder, world=None, passphrase=None):
        folder.mkdir(exist_ok=True)
        self.folder, self.world, self.passphrase, self.notices = folder, world or World(), passphrase, []
        self.cluster = Cluster(
            folder / "cluster.yml",
            on_event=lambda event: self.notices.append(event.message),
            passphrase=passphrase,
        )
        self.files = self.cluster.files

    def write(self, data):
        self.files.config.write_text(data if isinstance(data, str) else yaml.safe_dump(data, sort_keys=False))

    def colleague(self, name):
        """Another checkout of the same files, which has the state but not its history folder."""
        other = Operator(self.folder.parent / name, self.world, self.passphrase)
        for path in filter(lambda path: path.is_file(), self.folder.iterdir()):
            (other.folder / path.name).write_bytes(path.read_bytes())
        return other

    @property
    def store(self):
        store = Store(self.files.state, self.passphrase)
        store.load()
        return store

    def session(self, command="cert rotate", **keys):
        options = self.cluster._options() if command == "up" else self.cluster._applied_options(**keys)
        pool = SimpleNamespace(
            observe=lambda entries: [self._see(entry) for entry in entries],
            entry_for=lambda record: logins.unlisted_entry(options.config, record),
            host=lambda entry: None,
            bastion_keys=dict,
        )
        control = SimpleNamespace(retry=lambda task: task(), warn=lambda text, *_: self.notices.append(text))
        return Session(**vars(options), command=command, store=self.store, pool=pool, control=control)

    def change(self, session, observations, scope=EVERYTHING):
        # The model's hosts keep no copy of the state.
        desired = desired_for(session, observations, scope)
        desired = replace(desired, state_change="changed" if desired.state != session.store.state else None)
        world = self.world
        api = ApiSeen(dict(world.nodes), frozenset(world.nodes)) if world.has_api() else None
        observed = Observed(observations.seen, world.member_list() if world.has_quorum() else (), api)
        return Change.of(session, observations, PlanInput(desired, observed, scope))

    def plan_up(self, scope=EVERYTHING):
        session = self.session("up")
        sources = revisions.load_sources(session)
        return self.change(session, revisions.applying_file(session, observe_listed(session), sources), scope)

    def plan_other(self):
        """The plan of a command that brings every node to its applied configuration, as a rotation does."""
        session = self.session()
        return self.change(session, observe_recorded(session))

    def up(self, data=None, scope=EVERYTHING, killed_after=None):
        """`killed_after` is the node and the title of the last step that runs."""
        if data is not None:
            self.write(data)
        change = self.plan_up(scope)
        revisions.keep_secrets(change.session, change.observations.state)
        for step in change.plan.steps:
            self.world.perform(step)
            if (step.node, step.action.title) == killed_after:
                break
        else:
            assert not killed_after
            done = tuple(replace(report, status=Status.DONE) for report in change.plan.reports)
            self.world.state = change.with_progress(self.world.state, Outcome(done, ()))
        if self.world.state != change.session.store.state:
            change.session.store.save(self.world.state, "up")
        return titles(change)

    def _see(self, entry):
        seen = self.world.see(entry)
        if not isinstance(seen, HostSeen):
            return seen
        containers = self.world.machines[seen.facts.machine].containers
        return replace(seen, revisions={name: spec.revision for name, spec in containers.items()})


def titles(change):
    return [(step.node, step.action.title) for step in change.plan.steps]

"""The model of `world`, with rollback copies on its hosts, and with settings that break what runs them."""

from dataclasses import replace

from kdeploy.desired import layout
from kdeploy.desired.model import File
from kdeploy.desired.setups.user_files import copy_of
from kdeploy.engine.graph_run import Outcome
from kdeploy.engine.open_transactions import open_transactions
from kdeploy.model.charts import ReleaseSeen
from kdeploy.model.observed import ContainerSeen, HostSeen
from kdeploy.model.results import Status
from kdeploy.plan import actions
from kdeploy.plan.charts import InstallChart, RemoveChart
from kdeploy.plan.encryption import RecordEncryption
from tests.unit.plan.world import World

BAD = "broken-on-purpose"


class TransactionalWorld(World):
    def __init__(self):
        super().__init__()
        self.copies = {name: {} for name in self.machines}
        """By node and part: its container, its set-up's digest and its files, as they were."""
        self.releases = {}

    def settings(self):
        """All that the hosts have, for comparing one moment with another."""
        return {
            name: (
                dict(machine.containers),
                dict(machine.setups),
                dict(machine.files),
                set(self.copies[name]),
            )
            for name, machine in self.machines.items()
        }

    def is_broken(self, name, container):
        if BAD in " ".join(container.command) + "".join(file.content for file in container.files):
            return True
        named = {word.partition("=")[2] for word in container.command if "=/etc/kubernetes/mine" in word}
        marks = [self.machines[name].files.get(copy_of(path)) for path in named]
        return None in marks or File("", BAD).fingerprint in marks

    def serves_api(self, name):
        server = self.machines[name].containers.get(layout.API_SERVER)
        return super().serves_api(name) and not self.is_broken(name, server)

    def _member_runs(self, name, member):
        machine = self.machines[name]
        return super()._member_runs(name, member) and not self.is_broken(
            name, machine.containers[layout.ETCD]
        )

    def see(self, entry):
        seen = super().see(entry)
        if not isinstance(seen, HostSeen):
            return seen
        containers, files = dict(seen.containers), dict(seen.files)
        for part, (container, _, kept) in self.copies[entry.name].items():
            if container:
                containers[layout.previous(part)] = ContainerSeen(False, container.digest)
            else:
                files[layout.rollback_script(part)] = "present"
                files |= {layout.directory(layout.previous(part)) + path: mark for path, mark in kept.items()}
        return replace(seen, containers=containers, files=files)

    def given(self, config):
        """A Node is not Ready while its kubelet is missing or broken."""
        for name, node in self.nodes.items():
            kubelet = self.machines[name].containers.get(layout.KUBELET)
            status = "True" if kubelet and not self.is_broken(name, kubelet) else "False"
            self.nodes[name] = node | {"status": {"conditions": [{"type": "Ready", "status": status}]}}
        return super().given(config)

    def run_until(self, plan, title):
        """Run a plan in its own order, and die just after the first step with a title has made its change."""
        for step in plan.steps:
            self._attempt(step)
            if step.action.title == title:
                return

    def run(self, plan, random, kill_at=None):
        """Run a plan as the engine does. Return whether it succeeded, or None if it was killed."""
        reports = {step: replace(step.report(), status=Status.SKIPPED) for step in plan.steps}
        for index, step in enumerate(self.shuffled(plan, random)):
            if index == kill_at:
                self._die_during(step, random)
                return None
            works = self._attempt(step)
            reports[step] = replace(reports[step], status=Status.DONE if works else Status.FAILED)
            if not works:
                if step.action.transaction:
                    self._roll_back(step.node)
                for node in open_transactions(plan, Outcome(tuple(reports.values()), ())):
                    self._roll_back(node)
                return False
        self.finish_run()
        return True

    def _die_during(self, step, random):
        """Before the step, with its copy just made, or with its change made and not yet proven."""
        moment = random.choice(("before", "copied", "changed"))
        if moment == "changed" and isinstance(step.action, actions.ChangesPart):
            self._attempt(step)
        elif moment == "copied":
            self._keep_copy(step)
            if isinstance(step.action, actions.RunContainer):
                self.perform(step, halfway=True)

    def _attempt(self, step):
        self._keep_copy(step)
        self.perform(step)
        match step.action:
            case actions.RunContainer(container):
                return not self.is_broken(step.node, container)
            case actions.ApplySetup(setup):
                return BAD not in setup.apply
            case actions.Commit(parts=parts):
                self.copies[step.node] = {
                    p: copy for p, copy in self.copies[step.node].items() if p not in parts
                }
            case RecordEncryption():
                self.state = step.action.applied_to(self.state)
            case InstallChart(change=change):
                release, package = change.release, change.release.package
                self.releases[release.place] = ReleaseSeen(
                    "deployed", package.name, package.version, release.values, package.digest
                )
            case RemoveChart(change=change):
                del self.releases[change.place]
        return True

    def _keep_copy(self, step):
        if not (isinstance(step.action, actions.ChangesPart) and step.action.transaction):
            return
        machine, action = self.machines[step.node], step.action
        if isinstance(action, actions.RunContainer):
            if old := machine.containers.get(action.container.name):
                self.copies[step.node].setdefault(old.name, (old, None, machine.files_of(old.name)))
        else:
            part = action.setup.name if action.setup else layout.FILES
            outside = {
                f.path: machine.files.get(f.path) for f in (action.setup.files if action.setup else ())
            }
            kept = {path: mark for path, mark in outside.items() if mark} | machine.files_of(part)
            self.copies[step.node].setdefault(part, (None, machine.setups.get(part), kept))

    def _roll_back(self, name):
        machine = self.machines[name]
        for part, (container, digest, files) in self.copies[name].items():
            machine.uninstall(part)
            machine.files |= files
            machine.containers |= {part: container} if container else {}
            machine.setups |= {part: digest} if digest else {}
        self.copies[name] = {}

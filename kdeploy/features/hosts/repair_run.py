"""Runs repairs on hosts, as root or through sudo. A host that fails does not stop the others."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from kdeploy.clients.host import Host
from kdeploy.config import Node
from kdeploy.desired.layout import HOST_PATH
from kdeploy.engine import preflight
from kdeploy.engine.execution import run_plan
from kdeploy.engine.session import Session
from kdeploy.features.hosts.repairs import Repair
from kdeploy.model import findings
from kdeploy.model.results import StepReport
from kdeploy.observe.preflight import checks
from kdeploy.observe.preflight.subject import Subject
from kdeploy.plan.actions import Action
from kdeploy.plan.graph import Graph, Plan
from kdeploy.steps.context import HostContext
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError

_PACKAGE_SECONDS = 1800
_SHOW_AND_RETRY = (
    "`kdeploy prepare --dry-run` shows the commands. Fix the cause, then run your command again."
)


class RepairHost(Action):
    """Runs one repair's commands on a host, in the root shell `as_root`."""

    verb = "prepare host"
    repair: Repair
    as_root: str


@dataclass
class RepairRun:
    """The repairs of some hosts: `read` the hosts, `choose` their repairs, and `run` those."""

    session: Session
    subjects: dict[str, Subject] = field(default_factory=dict)
    """The hosts that were read."""
    repairs: dict[str, list[Repair]] = field(default_factory=dict)
    """Of each host that needs any."""
    errors: dict[str, KdeployError] = field(default_factory=dict)

    @property
    def commands(self) -> dict[str, list[str]]:
        return {name: [line for r in needed for line in r.commands] for name, needed in self.repairs.items()}

    def read(self, entries: Sequence[Node], peers: Sequence[Node] = ()) -> None:
        """Read the hosts, and the addresses of `peers`. Refuse a host that belongs to another installation."""
        names = {entry.name for entry in entries}
        fitness, unread = preflight.read_hosts(self.session, [*entries, *peers], {p.name for p in peers})
        self.subjects = {s.node.name: s for s in preflight.subjects_of(self.session, entries, fitness)}
        self.errors |= {
            finding.node: findings.failure([finding]) for finding in unread if finding.node in names
        }
        state = self.session.store.state
        if not (state and state.is_converting):  # RKE's own programs would count
            judged = (finding for subject in self.subjects.values() for finding in checks.judge(subject))
            if foreign := [finding for finding in judged if finding.check == findings.FOREIGN]:
                raise findings.failure(foreign)

    def choose(self, repairs_of: Callable[[Subject], list[Repair]]) -> None:
        """Work out each host's repairs."""
        for name, subject in self.subjects.items():
            try:
                if needed := repairs_of(subject):
                    self.repairs[name] = needed
            except KdeployError as error:
                self.errors[name] = error

    def plan(self, without: Collection[str] = ()) -> Plan:
        """Return a step for each repair, but for those of the hosts `without`."""
        graph = Graph()
        for name, needed in self.repairs.items():
            last, shell = None, _root_shell(self.subjects[name])
            for repair in () if name in without else needed:
                last = graph.add(name, RepairHost(repair, shell), repair.reason, last, isolated=True)
        return graph.finish()

    def run(self) -> tuple[StepReport, ...]:
        """Run the repairs on each host that gives root, and return their steps."""
        session = self.session
        hosts = {name: session.pool.host(self.subjects[name].node) for name in self.repairs}
        answers = parallel.outcomes(lambda n: _require_root(hosts[n], _root_shell(self.subjects[n])), hosts)
        self.errors |= {name: error for name, error in answers if error}
        context = HostContext(session.config, session.control, hosts, critical=(), images=session.pool.images)
        outcome = run_plan(context, self.plan(without=self.errors), {RepairHost: _repair_host})
        self.errors |= {error.node: error for error in outcome.errors if error.node}
        return outcome.steps


def _root_shell(subject: Subject) -> str:
    return "sh" if subject.facts.uid == 0 else "sudo -n sh"


def _require_root(host: Host, shell: str) -> None:
    """Raise an error unless the SSH user is root or has sudo without a password."""
    answer = host.ssh.run(shell, stdin=b"true\n", timeout=host.timeout)
    if answer.status:
        raise KdeployError(
            f"the SSH user is not root, and sudo needs a password or is refused: {answer.stderr.strip()}",
            code="no_root",
            node=host.name,
            remedy="Use an SSH user with passwordless sudo (NOPASSWD), or run the commands that "
            "`kdeploy prepare --dry-run` prints as root.",
        )


def _repair_host(context: HostContext, node: str, action: RepairHost) -> None:
    host = context.host(node)
    body = action.repair.private + "\n".join(action.repair.commands)
    # As one group, so that a script that arrives in part does not run, and no command reads the rest of it.
    script = f"set -e; umask 022; export LC_ALL=C PATH={HOST_PATH}\n{{\n{body}\n}} </dev/null 2>&1\n"
    answer = host.ssh.run(action.as_root, stdin=script.encode(), timeout=_PACKAGE_SECONDS)
    if answer.status:
        last_lines = (answer.stdout.decode(errors="replace") + answer.stderr).strip().splitlines()[-10:]
        raise KdeployError(
            f"could not {action.repair.reason}:\n" + "\n".join(last_lines),
            code="host_command",
            node=host.name,
            remedy=f"{action.repair.advice} {_SHOW_AND_RETRY}".lstrip(),
        )

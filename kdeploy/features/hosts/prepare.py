"""`prepare`: installs Docker and sets up hosts, as root or through sudo."""

from collections.abc import Collection

from kdeploy.clients.host import Host
from kdeploy.desired.layout import HOST_PATH
from kdeploy.engine import preflight
from kdeploy.engine.execution import run_plan
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading
from kdeploy.features.hosts.repairs import Choices, Repair, repairs
from kdeploy.model import findings
from kdeploy.model.results import Result
from kdeploy.observe.preflight import checks
from kdeploy.observe.preflight.subject import Subject
from kdeploy.plan.actions import Action
from kdeploy.plan.graph import Graph, Plan
from kdeploy.steps.context import HostContext
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, combine

_PACKAGE_SECONDS = 1800
_SHOW_AND_RETRY = "`kdeploy prepare --dry-run` shows the commands. Fix the cause and run it again."


class RepairHost(Action):
    """Runs one repair's commands on a host, in the root shell `as_root`."""

    verb = "prepare host"
    repair: Repair
    as_root: str


def prepare(
    options: RunOptions, skip: Collection[str], choices: Choices, *, dry_run: bool
) -> tuple[Result, dict[str, list[str]]]:
    """Repair every host and check it again. Return the steps, and each node's commands."""
    with reading(options, "prepare") as session:
        subjects = _read_hosts(session)
        plan, commands = _plan_repairs(subjects, choices)
        if dry_run:
            return Result(plan.reports), commands
        hosts = {s.node.name: session.pool.host(s.node) for s in subjects if s.node.name in commands}
        shells = {subject.node.name: _root_shell(subject) for subject in subjects}
        if refusals := list(
            filter(None, parallel.attempt_each(lambda n: _require_root(hosts[n], shells[n]), hosts))
        ):
            raise combine(refusals)
        context = HostContext(session.config, session.control, hosts, critical=())
        result = run_plan(context, plan, {RepairHost: _repair_host}).require()
        for host in hosts.values():
            host.ssh.disconnect()  # a new group counts from the next login
        _check_again(session, skip, result)
        return result, commands


def _read_hosts(session: Session) -> list[Subject]:
    """Read every host. Raise an error if one does not answer, or belongs to another installation."""
    fitness, unread = preflight.read_hosts(session, session.config.nodes)
    subjects = preflight.subjects_of(session, session.config.nodes, fitness)
    foreign = [f for subject in subjects for f in checks.judge(subject) if f.check == findings.FOREIGN]
    if foreign or unread:
        raise findings.failure([*foreign, *unread])
    return subjects


def _plan_repairs(subjects: list[Subject], choices: Choices) -> tuple[Plan, dict[str, list[str]]]:
    """Return the plan of the repairs, and each node's commands."""
    graph = Graph()
    commands: dict[str, list[str]] = {}
    for subject in subjects:
        name, last = subject.node.name, None
        for repair in repairs(subject, choices):
            last = graph.add(
                name, RepairHost(repair, _root_shell(subject)), repair.reason, last, isolated=True
            )
            commands.setdefault(name, []).extend(repair.commands)
    return graph.finish(), commands


def _root_shell(subject: Subject) -> str:
    return "sh" if subject.facts.uid == 0 else "sudo -n sh"


def _check_again(session: Session, skip: Collection[str], result: Result) -> None:
    """Run the preflight checks after the repairs, and raise the errors that remain.

    Two checks are excused: in an air gap the images come later, and a firewall is opened only on request.
    """
    nodes = session.config.nodes
    left = preflight.examine(session, nodes, {node.name for node in nodes}, skip).excusing(
        findings.REGISTRY, "firewall"
    )
    preflight.announce_warnings(session, left)
    if left.errors:
        raise result.failing(findings.failure(left.errors))


def _require_root(host: Host, shell: str) -> None:
    """Raise an error unless the SSH user is root or has sudo without a password."""
    answer = host.ssh.run(shell, stdin=b"true\n", timeout=host.timeout)
    if answer.status:
        raise KdeployError(
            f"the SSH user is not root, and sudo needs a password or is refused: {answer.stderr.strip()}",
            code="no_root",
            node=host.name,
            remedy="Use a user with NOPASSWD sudo, or run the commands of `kdeploy prepare --dry-run` as root.",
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

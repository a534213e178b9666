"""`prepare`: installs Docker and sets up hosts, as root or through sudo."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from kdeploy import parallel
from kdeploy.clients.host import Host
from kdeploy.desired.layout import HOST_PATH
from kdeploy.errors import KdeployError
from kdeploy.operations import preflight
from kdeploy.operations.session import Workspace, reading
from kdeploy.plan.actions import Action
from kdeploy.plan.graph import Graph, Step
from kdeploy.preflight import checks, findings
from kdeploy.preflight.repairs import DOCKER_REPOSITORY, Repair, repairs
from kdeploy.results import Result
from kdeploy.runner.graph_run import GraphRun, combine

_PACKAGE_SECONDS = 1800


@dataclass(frozen=True)
class RepairHost(Action):
    verb = "prepare host"
    repair: Repair
    as_root: str


def prepare(
    workspace: Workspace, skip: Collection[str], *, dry_run: bool, firewall: bool, repository: str | None
) -> tuple[Result, dict[str, list[str]]]:
    """The steps, and each node's commands."""
    with reading(workspace, "prepare") as session:
        nodes = session.config.nodes
        fleet, unread = preflight.read_hosts(session, nodes)
        subjects = preflight.subjects_of(session, nodes, fleet)
        foreign = [f for subject in subjects for f in checks.judge(subject) if f.check == findings.FOREIGN]
        if foreign or unread:
            raise findings.failure([*foreign, *unread])

        graph = Graph()
        commands: dict[str, list[str]] = {}
        shells = {name: "sh" if host.text("uid") == "0" else "sudo -n sh" for name, host in fleet.items()}
        for subject in subjects:
            name, last = subject.node.name, None
            for repair in repairs(
                subject, open_firewall=firewall, repository=repository or DOCKER_REPOSITORY
            ):
                last = graph.add(name, RepairHost(repair, shells[name]), repair.reason, last, isolated=True)
                commands.setdefault(name, []).extend(repair.commands)
        plan = graph.finish()
        if dry_run:
            return Result(tuple(step.report() for step in plan.steps)), commands

        hosts = {node.name: session.fleet.host(node) for node in nodes}
        refusals = parallel.attempt_each(lambda name: _require_root(hosts[name], shells[name]), commands)
        if errors := [error for error in refusals if error]:
            raise combine(errors)

        def perform(step: Step) -> None:
            assert step.node and isinstance(step.action, RepairHost)
            _run(hosts[step.node], step.action)

        outcome = GraphRun(plan, perform, session.control, session.config.concurrency, ()).run()
        result = Result(outcome.steps)
        if outcome.errors:
            failed = tuple(sorted(error.node for error in outcome.errors if error.node))
            raise replace(result, failed_nodes=failed).failing(combine(outcome.errors))
        for name in commands:
            hosts[name].ssh.disconnect()  # a new group counts from the next login
        # In an air gap the images come later, and a firewall is opened only on request.
        left = preflight.examine(session, nodes, fleet.keys(), skip).excusing(findings.REGISTRY, "firewall")
        preflight.announce_warnings(session, left)
        if left.errors:
            raise result.failing(findings.failure(left.errors))
        return result, commands


def _require_root(host: Host, shell: str) -> None:
    answer = host.ssh.run(shell, stdin=b"true\n", timeout=host.timeout)
    if answer.status:
        raise KdeployError(
            f"the SSH user is not root, and sudo needs a password or is refused: {answer.stderr.strip()}",
            code="no_root",
            node=host.name,
            remedy="Use a user with NOPASSWD sudo, or run the commands of `kdeploy prepare --dry-run` as root.",
        )


def _run(host: Host, action: RepairHost) -> None:
    body = action.repair.private + "\n".join(action.repair.commands)
    # As one group, so that a script that arrives in part does not run, and no command reads the rest of it.
    script = f"set -e; umask 022; export LC_ALL=C PATH={HOST_PATH}\n{{\n{body}\n}} </dev/null 2>&1\n"
    answer = host.ssh.run(action.as_root, stdin=script.encode(), timeout=_PACKAGE_SECONDS)
    if answer.status:
        said = (answer.stdout.decode(errors="replace") + answer.stderr).strip().splitlines()[-10:]
        raise KdeployError(
            f"could not {action.repair.reason}:\n" + "\n".join(said),
            code="host_command",
            node=host.name,
            remedy="`kdeploy prepare --dry-run` shows the commands. Fix the cause and run it again.",
        )

"""Runs the preflight checks: on every host for `check`, and on the new hosts of an `up`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from kdeploy import catalogue
from kdeploy.config import Node
from kdeploy.desired import layout
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.registry_check import unreachable_registries
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading
from kdeploy.engine.vip_check import vip_findings
from kdeploy.model import findings
from kdeploy.model.findings import CheckResult, Finding
from kdeploy.observe.preflight import checks, ports
from kdeploy.observe.preflight.fitness import Fitness, Peer
from kdeploy.observe.preflight.port_check import PortCheck
from kdeploy.observe.preflight.reading import read_fitness, read_peer
from kdeploy.observe.preflight.subject import Subject
from kdeploy.plan import versions
from kdeploy.plan.actions import RunContainer
from kdeploy.plan.graph import Plan
from kdeploy.plan.scope import EVERYTHING, Scope
from kdeploy.support import parallel
from kdeploy.support.errors import InputError, KdeployError, RefusedError

# RKE's own programs would fail these.
_SKIPPED_UNDER_RKE = (findings.FOREIGN, "leftovers", *findings.PORT_CHECKS)
_DEPEND_ON_CLUSTER_FILE = ("containerd-version", "cgroups", "interface")


def check(options: RunOptions, skip: Collection[str]) -> CheckResult:
    """Run every check on every listed host, for the `check` command."""
    with reading(options, "check") as session:
        nodes = session.config.nodes
        result = examine(session, nodes, {node.name for node in nodes}, skip)
        silent = {finding.node for finding in result.findings if finding.check == findings.SSH}
        vip_problems = vip_findings(session, [node for node in nodes if node.name not in silent])
        return replace(result, findings=findings.without([*result.findings, *vip_problems], skip))


def require_free_vip(
    session: Session, observations: HostObservations, plan: Plan, skip: Collection[str]
) -> None:
    """Run the `api-vip` check if the plan starts or replaces kube-vip, and raise its errors."""
    starts = (step.action.container.name for step in plan.steps if isinstance(step.action, RunContainer))
    if layout.KUBE_VIP in starts and findings.API_VIP not in skip:
        answering = [entry for name, entry in observations.entries.items() if name in observations.seen]
        CheckResult((), tuple(vip_findings(session, answering))).require()


def require_fit(session: Session, results: Iterable[CheckResult]) -> None:
    """Emit the checks' warnings, and raise their errors."""
    for result in results:
        announce_warnings(session, result)
        result.require()


def examine_changing(
    session: Session, observations: HostObservations, skip: Collection[str], scope: Scope = EVERYTHING
) -> list[CheckResult]:
    """Run the checks that an `up` needs: all of them on new hosts, and a few on those that it changes.

    A host that has been claimed has passed already, so it is asked only about what this run changes.
    """
    answering = {name: entry for name, entry in observations.entries.items() if name in observations.seen}
    new = {entry.name for name, entry in answering.items() if not observations.seen[name].facts.identity}
    interface = session.config.network.interface
    is_upgrade = (
        session.pool.version.series != catalogue.resolve(observations.state.kubernetes_version).series
    )
    to_recheck = {
        entry.name
        for name, entry in answering.items()
        if entry.name not in new
        and (is_upgrade or (interface and interface not in observations.seen[name].facts.links))
    }
    already_passed = [name for name in findings.SKIPPABLE if name not in _DEPEND_ON_CLUSTER_FILE]
    covered = {entry.name for name, entry in answering.items() if scope.covers(name)}
    groups = ((new & covered, skip), (to_recheck & covered, [*skip, *already_passed]))
    return [examine(session, list(answering.values()), names, waived) for names, waived in groups if names]


def announce_warnings(session: Session, result: CheckResult) -> None:
    """Emit each warning among the findings."""
    for finding in result.findings:
        if finding.level == "warning":
            session.control.warn(f"[{finding.check}] {finding.message}. {finding.remedy}", finding.node)


def examine(
    session: Session,
    nodes: Sequence[Node],
    subjects: Collection[str],
    skip: Collection[str],
    *,
    under_rke: bool = False,
) -> CheckResult:
    """Check the hosts named in `subjects`. The other `nodes` are read only if they are a subject's peers."""
    config = session.config
    skip = findings.skipped(skip, ignore_docker_version=config.ignore_docker_version)
    if under_rke or (session.store.state and session.store.state.is_converting):
        skip = frozenset({*skip, *_SKIPPED_UNDER_RKE})
    flows = [
        flow for flow in ports.flows(config, nodes) if flow.source in subjects or flow.target in subjects
    ]
    involved = {*subjects, *(flow.source for flow in flows), *(flow.target for flow in flows)}
    nodes = [node for node in nodes if node.name in involved]
    # Most of what is read of a host is for its own checks, and says nothing to a peer's.
    peers = {node.name for node in nodes if node.name not in subjects and session.pool.record_of(node)}
    fitness, found = read_hosts(session, nodes, peers)
    found = [finding for finding in found if finding.node in subjects]
    judged = [subject for subject in subjects_of(session, nodes, fitness) if subject.node.name in subjects]
    found += [finding for subject in judged for finding in checks.judge(subject)]
    hosts = {node.name: session.pool.host(node) for node in nodes}
    network_checks = {
        findings.REGISTRY: lambda: unreachable_registries(session, judged),
        "ports-open": lambda: PortCheck(config, hosts, fitness).run(flows, subjects),
    }
    # Together they would work on twice as many hosts as either.
    at_once = 2 if len(nodes) <= config.concurrency else 1
    found += chain(
        *parallel.each(
            lambda name: network_checks[name](), [n for n in network_checks if n not in skip], at_once
        )
    )
    return CheckResult(tuple(sorted(subjects)), findings.without(found, skip))


def read_hosts(
    session: Session, nodes: Sequence[Node], peers: Collection[str] = ()
) -> tuple[dict[str, Peer], list[Finding]]:
    """Read the hosts. Return the facts of each that answers, and a finding for each that does not.

    Of `peers`, only what another host's checks need is read.
    """

    def read(node: Node) -> Peer:
        if node.name in session.absent:
            raise session.absent[node.name]
        host = session.pool.host(node)
        host.ssh.open()
        with host.ssh.noticing_a_hang():
            if node.name in peers:
                nat = session.pool.may_be_nat(node)
                return session.control.retry(lambda: read_peer(host, node.internal_address, may_be_nat=nat))
            return session.control.retry(
                lambda: read_fitness(
                    host, node.internal_address, session.pool.paths, may_be_nat=session.pool.may_be_nat(node)
                )
            )

    fitness, unread = {}, []
    for node, outcome in parallel.outcomes(read, nodes, session.config.concurrency):
        if isinstance(outcome, InputError | RefusedError):
            outcome.node = outcome.node or node.name
            raise outcome
        if isinstance(outcome, KdeployError):
            remedy = outcome.remedy or ""
            unread.append(Finding(findings.SSH, node.name, "error", outcome.message, remedy, outcome.code))
        else:
            fitness[node.name] = outcome
    return fitness, unread


def subjects_of(session: Session, nodes: Sequence[Node], fitness: Mapping[str, Peer]) -> list[Subject]:
    """Bundle each fully read host with all else that its checks need."""
    # Not the pool's version: a restore may have taken its state from the hosts or a snapshot since.
    state = session.store.state
    running = catalogue.resolve(state.kubernetes_version) if state else None
    version = versions.wanted(session.config.kubernetes_version, running or session.pool.version)
    return [
        Subject(session.config, version, node, host, fitness, running)
        for node in nodes
        if isinstance(host := fitness.get(node.name), Fitness)
    ]

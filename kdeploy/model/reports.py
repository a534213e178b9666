"""What the commands that report return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from kdeploy.model.results import Result, StepReport
from kdeploy.support.errors import KdeployError

HEALTHY = "healthy"


@dataclass(frozen=True)
class MergedKubeconfig:
    """Where a cluster's entries were merged."""

    path: Path
    """The file that has the context."""
    context: str
    is_current: bool
    """Whether kubectl uses that context unless it is told another."""
    changed: bool


@dataclass(frozen=True)
class HealthProblem:
    """Something that `status` or `verify` has found wrong, and the nodes that it concerns."""

    message: str
    nodes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{' and '.join(self.nodes)}: {self.message}" if self.nodes else self.message


@dataclass(frozen=True)
class NodeStatus:
    name: str
    address: str
    roles: tuple[str, ...]
    reachable: bool
    ready: bool | None
    """None while the API does not answer."""
    version: str | None
    components: Mapping[str, str]
    """For each container, `healthy` or what is wrong."""
    restarts: Mapping[str, int] = field(default_factory=dict)
    """For each container, how often Docker has restarted it after a crash."""


@dataclass(frozen=True)
class EtcdStatus:
    node: str
    healthy: bool
    leader: bool = False
    version: str | None = None
    size: int | None = None
    """Of its database, in bytes."""


@dataclass(frozen=True)
class EtcdMember:
    node: str
    problem: str | None = None
    leader: bool = False
    version: str | None = None
    size: int | None = None
    """Of its database file, in bytes, as are `used` and `quota`."""
    used: int | None = None
    quota: int | None = None
    alarms: tuple[str, ...] = ()

    @property
    def healthy(self) -> bool:
        return self.problem is None


@dataclass(frozen=True)
class EtcdReport:
    members: tuple[EtcdMember, ...] = ()

    @property
    def healthy(self) -> bool:
        return all(member.healthy and not member.alarms for member in self.members)


@dataclass(frozen=True)
class Defragmentation(Result):
    before: EtcdReport = EtcdReport()
    after: EtcdReport = EtcdReport()


@dataclass(frozen=True)
class HostOutput:
    """What the command of `exec` did on one host."""

    node: str
    exit_code: int | None
    """None if the command did not start, or was not seen to end. `error` then says why."""
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    """Whether an output was too long, so that only its end is here."""
    error: KdeployError | None = None

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


@dataclass(frozen=True)
class ExecResult:
    """What the command of `exec` did on each host."""

    hosts: tuple[HostOutput, ...]

    @property
    def ok(self) -> bool:
        return all(host.ok for host in self.hosts)


@dataclass(frozen=True)
class PassphraseChange:
    state: Path
    encrypted: bool
    nodes: tuple[str, ...]
    """Those whose copy was rewritten."""


@dataclass(frozen=True)
class Dated:
    """A certificate with its expiry, or a snapshot with the time that it was taken."""

    name: str
    node: str | None
    time: datetime


@dataclass(frozen=True)
class ClusterStatus:
    kubernetes_version: str
    api: bool
    nodes: tuple[NodeStatus, ...]
    etcd: tuple[EtcdStatus, ...]
    addons: Mapping[str, str]
    """For each add-on that has pods, `healthy` or what is wrong."""
    first_expiry: Dated
    newest_snapshot: Dated | None
    drift: tuple[StepReport, ...] | None
    """What `up` would do; None if that cannot be planned."""
    problems: tuple[HealthProblem, ...]
    warnings: tuple[HealthProblem, ...]
    snapshot_interval: float | None = None
    """Seconds between recurring snapshots; None if the cluster takes none."""

    @property
    def healthy(self) -> bool:
        return not self.problems


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    detail: str
    """What was tried, or why it was not."""
    problems: tuple[HealthProblem, ...] = ()


@dataclass(frozen=True)
class Verification:
    checks: tuple[Check, ...]

    @property
    def problems(self) -> tuple[HealthProblem, ...]:
        return tuple(problem for check in self.checks for problem in check.problems)


@dataclass(frozen=True)
class Versions:
    kdeploy: str
    server: str | None = None
    """None without a cluster."""
    kubelets: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class WorkloadMove:
    """What a takeover does to one workload's pods on one node."""

    node: str
    workload: str
    pods: int
    effect: str
    """`moves`, `restarts` or `ends`."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class RkeImport:
    kubernetes_version: str
    nodes: tuple[str, ...]
    changes: tuple[str, ...]
    """What the next `up` will do, in sentences."""
    state: Path | None
    """None after a dry run."""
    workloads: tuple[WorkloadMove, ...] = ()


@dataclass(frozen=True)
class Snapshot:
    name: str
    kind: str
    """`manual`, `recurring`, `before-change` or `rke`."""
    created: datetime
    size: int
    """In bytes."""
    places: tuple[str, ...]
    """The nodes that have a copy, and `s3`."""
    file: Path | None = None
    """Where it was downloaded to."""


@dataclass(frozen=True)
class CertificateReport:
    name: str
    node: str | None
    """None for an authority, and for the operator's own certificates."""
    subject: str
    issuer: str
    hosts: tuple[str, ...]
    expires: datetime
    is_authority: bool
    due: bool
    """In the last third of its life, or past it."""


@dataclass(frozen=True)
class SigningRequest:
    path: Path
    authority: str
    """The name of the file that must hold its issuer's certificate."""


@dataclass(frozen=True)
class RevisionReport:
    """A configuration that was applied, and by whom."""

    number: int
    time: datetime
    user: str
    machine: str
    command: str
    finished: bool
    """False while a limit, a failure or an interruption has left some of its steps undone."""
    nodes: tuple[str, ...]
    """The nodes for which it is the last revision that was applied in full."""

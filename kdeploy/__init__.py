"""Run Kubernetes on your own hosts over SSH. The names below are the public API."""

from typing import TYPE_CHECKING

from kdeploy.api.cluster import Cluster
from kdeploy.api.hosts import SavedBundle, Tunnel
from kdeploy.api.offline import import_inventory, kubernetes_releases, schema
from kdeploy.catalogue import Release
from kdeploy.features.takeover.blockers import Blocker, TakeoverBlockedError
from kdeploy.model.events import Event, Notice, Planned, Pulling, StepFinished, StepStarted, Waiting
from kdeploy.model.findings import CheckResult, Finding
from kdeploy.model.preparation import Preparation
from kdeploy.model.reports import (
    CertificateReport,
    ClusterStatus,
    Defragmentation,
    EtcdMember,
    EtcdReport,
    ExecResult,
    HealthProblem,
    HostOutput,
    MergedKubeconfig,
    PassphraseChange,
    RevisionReport,
    RkeImport,
    SigningRequest,
    Snapshot,
    Verification,
    Versions,
    WorkloadMove,
)
from kdeploy.model.results import Difference, Impact, Result, Status, StepReport
from kdeploy.support.errors import InputError, KdeployError, RefusedError

if TYPE_CHECKING:
    from kdeploy.config import ClusterConfig

__all__ = [
    "Blocker",
    "CertificateReport",
    "CheckResult",
    "Cluster",
    "ClusterConfig",
    "ClusterStatus",
    "Defragmentation",
    "Difference",
    "EtcdMember",
    "EtcdReport",
    "Event",
    "ExecResult",
    "Finding",
    "HealthProblem",
    "HostOutput",
    "Impact",
    "InputError",
    "KdeployError",
    "MergedKubeconfig",
    "Notice",
    "PassphraseChange",
    "Planned",
    "Preparation",
    "Pulling",
    "RefusedError",
    "Release",
    "Result",
    "RevisionReport",
    "RkeImport",
    "SavedBundle",
    "SigningRequest",
    "Snapshot",
    "Status",
    "StepFinished",
    "StepReport",
    "StepStarted",
    "TakeoverBlockedError",
    "Tunnel",
    "Verification",
    "Versions",
    "Waiting",
    "WorkloadMove",
    "import_inventory",
    "kubernetes_releases",
    "schema",
]


def __getattr__(name: str) -> object:
    # pydantic would double the time that `kdeploy --help` takes.
    if name == "ClusterConfig":
        from kdeploy.config import ClusterConfig

        return ClusterConfig
    raise AttributeError(f"module 'kdeploy' has no attribute {name!r}")

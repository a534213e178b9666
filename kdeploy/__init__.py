"""Run Kubernetes on your own hosts over SSH. The names below are the public API."""

from kdeploy.api.hosts import Preparation, SavedBundle, Tunnel
from kdeploy.cluster import Cluster
from kdeploy.errors import InputError, KdeployError, RefusedError
from kdeploy.events import Event, Notice, Planned, StepFinished, StepStarted, Waiting
from kdeploy.preflight.findings import CheckResult, Finding
from kdeploy.reports import ClusterStatus, RkeImport, Verification, Versions
from kdeploy.results import Result, Status, StepReport
from kdeploy.rke.blockers import Blocker, TakeoverBlockedError
from kdeploy.snapshots import Snapshot

__all__ = [
    "Blocker",
    "CheckResult",
    "Cluster",
    "ClusterStatus",
    "Event",
    "Finding",
    "InputError",
    "KdeployError",
    "Notice",
    "Planned",
    "Preparation",
    "RefusedError",
    "Result",
    "RkeImport",
    "SavedBundle",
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
]

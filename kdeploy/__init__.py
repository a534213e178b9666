"""Run Kubernetes on your own hosts over SSH. The names below are the public API."""

from kdeploy.cluster import Cluster
from kdeploy.errors import InputError, KdeployError, RefusedError
from kdeploy.events import Event, Notice, Planned, StepFinished, StepStarted, Waiting
from kdeploy.results import Result, Status, StepReport

__all__ = [
    "Cluster",
    "Event",
    "InputError",
    "KdeployError",
    "Notice",
    "Planned",
    "RefusedError",
    "Result",
    "Status",
    "StepFinished",
    "StepReport",
    "StepStarted",
    "Waiting",
]

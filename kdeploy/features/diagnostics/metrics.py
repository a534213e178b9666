"""Turns a cluster's status into Prometheus's text format.

Times are timestamps and not ages, as Prometheus advises: they stay true while the file grows old.
"""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kdeploy.model.reports import HEALTHY, ClusterStatus

PREFIX = "kdeploy_"
Sample = tuple[Mapping[str, str], float]
"""A series' labels, and its value."""
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


@dataclass(frozen=True)
class _Metric:
    name: str
    help: str
    samples: list[Sample]
    type: str = "gauge"


def as_text(status: ClusterStatus | None, cluster: str) -> str:
    """Return the metrics, each with the label `cluster`. None stands for a status that could not be found out."""
    lines = []
    for metric in (*_outcome(status), *(_details(status) if status else ())):
        name = PREFIX + metric.name
        if metric.samples:
            lines += [f"# HELP {name} {metric.help}", f"# TYPE {name} {metric.type}"]
        for labels, value in metric.samples:
            pairs = (
                f'{key}="{text.translate(_ESCAPES)}"' for key, text in {"cluster": cluster, **labels}.items()
            )
            lines.append(f"{name}{{{','.join(pairs)}}} {int(value)}")
    return "\n".join(lines) + "\n"


def _single(name: str, help: str, value: float | None) -> _Metric:
    """Return a gauge with one series, or with none if its value is not known."""
    return _Metric(name, help, [] if value is None else [({}, value)])


def _outcome(status: ClusterStatus | None) -> Iterator[_Metric]:
    """Yield the metrics that are always there."""
    yield _single("status_success", "Whether kdeploy could examine the cluster.", status is not None)
    yield _single("status_timestamp_seconds", "When kdeploy wrote these metrics.", time.time())
    yield _single(
        "cluster_healthy",
        "Whether the cluster was examined and has no problem.",
        status is not None and status.healthy,
    )


def _details(status: ClusterStatus) -> Iterator[_Metric]:
    yield _Metric(
        "cluster_info",
        "The version of Kubernetes that was applied.",
        [({"kubernetes_version": status.kubernetes_version}, 1)],
    )
    yield _single("cluster_problems", "How many problems kdeploy status lists.", len(status.problems))
    yield _single("cluster_warnings", "How many warnings kdeploy status lists.", len(status.warnings))
    yield _single("api_up", "Whether an API server answers.", status.api)
    yield from _nodes(status)
    yield from _etcd(status)
    yield _Metric(
        "addon_healthy",
        "Whether an add-on or a chart has rolled out.",
        [({"addon": name}, state == HEALTHY) for name, state in status.addons.items()],
    )
    drift = None if status.drift is None else len(status.drift)
    yield _single("drift_known", "Whether the cluster could be compared with its file.", drift is not None)
    yield _single("drift_steps", "How many steps kdeploy up would run.", drift)
    yield _single(
        "certificate_expiry_timestamp_seconds",
        "When the first certificate expires.",
        status.first_expiry.time.timestamp(),
    )
    yield _single(
        "snapshot_timestamp_seconds",
        "When the newest snapshot on the etcd hosts was taken, or 0 if none was found.",
        status.newest_snapshot.time.timestamp() if status.newest_snapshot else 0,
    )
    yield _single(
        "snapshot_interval_seconds", "The time between recurring snapshots.", status.snapshot_interval
    )


def _nodes(status: ClusterStatus) -> Iterator[_Metric]:
    yield _Metric(
        "node_reachable",
        "Whether a node's host could be examined over SSH.",
        [({"node": node.name}, node.reachable) for node in status.nodes],
    )
    yield _Metric(
        "node_ready",
        "Whether the API says that a node is Ready.",
        [({"node": node.name}, node.ready is True) for node in status.nodes],
    )
    yield _Metric(
        "component_healthy",
        "Whether a component runs and passes its health check.",
        [
            ({"node": node.name, "component": name}, state == HEALTHY)
            for node in status.nodes
            for name, state in node.components.items()
        ],
    )
    yield _Metric(
        "component_restarts_total",
        "How often Docker has restarted a component after a crash.",
        [
            ({"node": node.name, "component": name}, count)
            for node in status.nodes
            for name, count in node.restarts.items()
        ],
        type="counter",
    )


def _etcd(status: ClusterStatus) -> Iterator[_Metric]:
    yield _Metric(
        "etcd_member_healthy",
        "Whether an etcd member is healthy.",
        [({"node": member.node}, member.healthy) for member in status.etcd],
    )
    yield _Metric(
        "etcd_database_size_bytes",
        "The size of an etcd member's database.",
        [({"node": member.node}, member.size) for member in status.etcd if member.size is not None],
    )

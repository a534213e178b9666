"""Seeing what is wrong."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from kdeploy.api.base import AnyPath, ClusterBase
from kdeploy.model.cluster_name import name_from_path
from kdeploy.model.reports import ClusterStatus, Verification, Versions
from kdeploy.support.errors import KdeployError

if TYPE_CHECKING:
    from kdeploy.engine.run_options import RunOptions

PATIENCE = 20


class Diagnostics(ClusterBase):
    def status(self) -> ClusterStatus:
        """The cluster's health, also while its API is down. What is unhealthy is returned, not raised.

        Without a state file, it reads the hosts' copy and saves nothing.
        """
        from kdeploy.features.diagnostics import status

        return status.status(self._status_options())

    def export_metrics(
        self, to: AnyPath | Callable[[str], object], *, cluster_label: str | None = None
    ) -> ClusterStatus:
        """Run `status`, and write it in Prometheus's text format to a file, or pass that text to a function.

        If `status` fails, metrics that say so are written before its error is raised.
        """
        from kdeploy.features.diagnostics import metrics, metrics_file

        path = None if callable(to) else Path(to)
        if path:
            metrics_file.METRICS_FILE.check(path)
        label, found = cluster_label or self._cluster_label(path), None
        try:
            found = self.status()
        finally:
            text = metrics.as_text(found, label)
            if callable(to):
                to(text)
            else:
                metrics_file.write(Path(to), text)
        return found

    def verify(self, *, timeout: float = PATIENCE) -> Verification:
        """Try pods, their network, DNS and ingress in a temporary namespace. Each check gets `timeout` seconds."""
        from kdeploy.features.diagnostics import verify

        return verify.verify(self._applied_options(), timeout)

    def support_bundle(self, path: AnyPath | None = None) -> Path:
        """Write logs, facts and settings, without secrets, to a new .tar.gz file."""
        from kdeploy.features.diagnostics import support_bundle

        name = path or f"kdeploy-support-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.tar.gz"
        return support_bundle.write(self._applied_options(), Path(name))

    def versions(self) -> Versions:
        """kdeploy's version and, once there is a cluster, those of its API server and kubelets."""
        from importlib.metadata import version

        own = Versions(version("kdeploy"))
        if not self.files.state.exists():
            return own
        from kdeploy.features.diagnostics import status

        return status.versions(self._applied_options(), own)

    def _status_options(self) -> "RunOptions":
        """Return the options of `status`. A machine without the state need not have the file's secrets either."""
        if self.files.state.exists():
            return self._applied_options()
        reading = self._read(pulls=False).tolerating_absent_secrets()
        return self._from_file(reading if reading.errors else replace(reading, config=reading.salvaged), None)

    def _cluster_label(self, metrics_path: Path | None) -> str:
        """Return what tells this cluster's metrics from others'. It needs no host, so a failure does not change it."""
        from kdeploy.features.diagnostics import metrics_file

        is_valid = False
        with suppress(KdeployError):
            reading = self._source.read().tolerating_absent_secrets()
            if reading.salvaged and reading.salvaged.is_set("cluster_name"):
                return reading.salvaged.cluster_name
            is_valid = not reading.errors
        # A broken file may hide its `cluster_name`.
        if not is_valid and metrics_path and (earlier := metrics_file.cluster_label_in(metrics_path)):
            return earlier
        return name_from_path(self.files.state) or self.files.state.stem

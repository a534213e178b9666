"""Seeing what is wrong."""

from datetime import UTC, datetime
from pathlib import Path

from kdeploy.api.base import AnyPath, ClusterBase
from kdeploy.model.reports import ClusterStatus, Verification, Versions

PATIENCE = 20.0


class Diagnostics(ClusterBase):
    def status(self) -> ClusterStatus:
        """The cluster's health, also while its API is down. What is unhealthy is returned, not raised."""
        from kdeploy.features.diagnostics import status

        return status.status(self._applied_options())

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

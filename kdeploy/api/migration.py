"""Taking over a cluster that RKE built."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from kdeploy.api.base import ClusterBase
from kdeploy.model.findings import skipped
from kdeploy.model.reports import RkeImport
from kdeploy.support.errors import InputError


class Migration(ClusterBase):
    def import_rke(
        self,
        source: str | PathLike[str] | None = None,
        *,
        from_cluster: bool = False,
        dry_run: bool = False,
        skip_checks: Iterable[str] = (),
    ) -> RkeImport:
        """Write the state for RKE's running cluster, which the next `up` converts. No host changes.

        `source` is RKE's state or one of its snapshots, by default NAME.rkestate. Raises TakeoverBlockedError.
        """
        from kdeploy.features.takeover.import_rke import import_rke

        if source and from_cluster:
            raise InputError("RKE's state comes from a file or from the cluster", remedy="Give only one.")
        path = None if from_cluster else Path(source or self.files.rke_state)
        return import_rke(self._options(), path, skipped(skip_checks), dry_run=dry_run)

"""Creating, changing and removing a cluster."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from kdeploy.api.base import ClusterBase
from kdeploy.errors import InputError
from kdeploy.preflight.findings import skipped
from kdeploy.results import Result


class Lifecycle(ClusterBase):
    def plan(
        self,
        *,
        bundle: str | PathLike[str] | None = None,
        custom_certs: bool = False,
        cert_dir: str | PathLike[str] | None = None,
    ) -> Result:
        """The steps that `up` would run. Takes no lock and changes nothing."""
        from kdeploy.operations import converge

        return converge.plan(self._workspace(bundle), cert_dir=self._cert_dir(custom_certs, cert_dir))

    def up(
        self,
        *,
        yes: bool = False,
        remove: bool = True,
        recover_state: bool = False,
        drain_timeout: float | None = None,
        custom_certs: bool = False,
        cert_dir: str | PathLike[str] | None = None,
        bundle: str | PathLike[str] | None = None,
        skip_checks: Iterable[str] = (),
        update_only: bool = False,
        init: bool = False,
    ) -> Result:
        """Make the cluster match the file, and return once it is usable. New hosts are checked first.

        `update_only` replaces no running etcd or control-plane container. `init` only writes a new state file.
        """
        from kdeploy.operations import converge
        from kdeploy.steps.context import DrainOptions

        consent = converge.Consent(yes, remove, self._confirm)
        skip = skipped(skip_checks)
        return converge.up(
            self._workspace(bundle),
            consent,
            DrainOptions(timeout=drain_timeout),
            recover=recover_state,
            skip_checks=skip,
            update_only=update_only,
            init=init,
            cert_dir=self._cert_dir(custom_certs, cert_dir),
        )

    def remove_node(
        self,
        *names: str,
        yes: bool = False,
        force: bool = False,
        dry_run: bool = False,
        keep_config: bool = False,
        drain_timeout: float | None = None,
    ) -> Result:
        """Take nodes, by name or address, out of the cluster and the file. `force` overrides a blocked drain."""
        from kdeploy.operations.converge import Consent
        from kdeploy.operations.remove_node import remove_nodes
        from kdeploy.steps.context import DrainOptions

        consent, drain = Consent(yes, confirm=self._confirm), DrainOptions(force, drain_timeout)
        edit = not keep_config and self._given is None
        return remove_nodes(self._workspace(), names, consent, drain, dry_run=dry_run, edit=edit)

    def remove(self, *, yes: bool = False) -> Result:
        """Take the cluster down. Snapshots, images and users' volumes stay."""
        from kdeploy.operations import teardown

        return teardown.remove(self._workspace(), yes=yes, confirm=self._confirm)

    def _cert_dir(self, custom_certs: bool, cert_dir: str | PathLike[str] | None) -> Path | None:
        if cert_dir and not custom_certs:
            raise InputError("--cert-dir needs --custom-certs", remedy="Give both, or neither.")
        return Path(cert_dir or self.files.certificates) if custom_certs else None

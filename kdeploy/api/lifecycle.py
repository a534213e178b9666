"""Creating, adopting, changing and removing a cluster."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from kdeploy.api.base import AnyPath, ClusterBase, Names, as_names
from kdeploy.api.readiness import readiness
from kdeploy.model.findings import skipped
from kdeploy.model.reports import RkeImport
from kdeploy.model.results import Result
from kdeploy.support.errors import InputError


class Lifecycle(ClusterBase):
    def plan(
        self,
        *,
        bundle: AnyPath | None = None,
        custom_certs: bool = False,
        cert_dir: AnyPath | None = None,
        limit: Names = (),
        out: AnyPath | None = None,
        recover_state: bool = False,
    ) -> Result:
        """The steps that `up` would run, with their changes and impact. Takes no lock and changes nothing.

        `out` saves them for `up(plan=...)`. `recover_state` reads the state from the hosts, without writing it.
        """
        from kdeploy.features.converge import up
        from kdeploy.features.converge.request import Request

        request = Request(
            recover_state=recover_state,
            cert_dir=self._cert_dir(custom_certs, cert_dir),
            limit=as_names(limit),
        )
        return up.plan(self._options(bundle), request, Path(out) if out else None)

    def up(
        self,
        *,
        yes: bool = False,
        remove: bool = True,
        recover_state: bool = False,
        drain_timeout: float | None = None,
        custom_certs: bool = False,
        cert_dir: AnyPath | None = None,
        bundle: AnyPath | None = None,
        skip_checks: Iterable[str] = (),
        update_only: bool = False,
        init: bool = False,
        limit: Names = (),
        plan: AnyPath | None = None,
        wait_for_hosts: float = 0,
        prepare: bool = False,
        system_packages: bool = False,
        docker_repository: str | None = None,
        firewall: bool = False,
    ) -> Result:
        """Make the cluster match the file, and return once it is usable. New hosts are checked first.

        `update_only` replaces no running etcd or control-plane container. `init` only writes a new state file.
        `limit` names the only nodes to touch. `plan` is a saved plan, which runs only if nothing has moved since.

        `wait_for_hosts` gives hosts that are still booting so many seconds, and late workers join as they come.
        `prepare` first does for new hosts what the method `prepare` does, whose three options it shares.
        """
        from kdeploy.features.converge import up
        from kdeploy.features.converge.consent import Consent
        from kdeploy.features.converge.request import Request
        from kdeploy.features.hosts.rounds import up_in_rounds
        from kdeploy.steps.context import DrainOptions

        request = Request(
            Consent(yes, remove, self._confirm),
            DrainOptions(timeout=drain_timeout),
            recover_state=recover_state,
            skip_checks=skipped(skip_checks),
            update_only=update_only,
            init=init,
            cert_dir=self._cert_dir(custom_certs, cert_dir),
            limit=as_names(limit),
        )
        hosts = readiness(
            wait_for_hosts=wait_for_hosts,
            prepare=prepare,
            system_packages=system_packages,
            docker_repository=docker_repository,
            firewall=firewall,
        )
        if prepare and (plan or init):
            job = "--init only writes the state" if init else "--plan runs only the saved steps"
            raise InputError(
                f"{job}, so you cannot use it with --prepare", remedy="Run `kdeploy prepare` first."
            )
        run = partial(up_in_rounds, readiness=hosts) if hosts.is_wanted else up.up
        if plan:
            return up.up_as_planned(self._options(bundle), request, Path(plan), run)
        return run(self._options(bundle), request)

    def remove(self, *, yes: bool = False) -> Result:
        """Take a last snapshot, and then the cluster down. Snapshots, images and users' volumes stay."""
        from kdeploy.features.nodes import teardown

        return teardown.remove(self._applied_options(files_nodes=True), yes=yes, confirm=self._confirm)

    def import_rke(
        self,
        source: AnyPath | None = None,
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
            raise InputError(
                "RKE's state can come from a file or from the cluster, but not from both",
                remedy="Give only one.",
            )
        path = None if from_cluster else Path(source or self.files.rke_state)
        return import_rke(self._options(), path, skipped(skip_checks), dry_run=dry_run)

    def undo_takeover(self, *, dry_run: bool = False, drain_timeout: float | None = None) -> Result:
        """Give the cluster back to RKE, with all of its data. That works until every node has converted."""
        from kdeploy.features.takeover.undo import undo
        from kdeploy.steps.context import DrainOptions

        return undo(
            self._applied_options(pulls=True, files_nodes=True),
            DrainOptions(False, drain_timeout),
            dry_run=dry_run,
        )

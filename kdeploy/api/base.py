"""What every method of `Cluster` starts from."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kdeploy.api.config_source import ConfigSource
from kdeploy.api.offline import manifest_problems
from kdeploy.model.events import Listener, Notice
from kdeploy.model.files import ClusterFiles
from kdeploy.support.errors import InputError, RefusedError

if TYPE_CHECKING:
    from kdeploy.config import ClusterConfig, Reading
    from kdeploy.engine.run_options import RunOptions
    from kdeploy.state.store import Store

AnyPath = str | PathLike[str]
Names = str | Iterable[str]


def as_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


class ClusterBase:
    def __init__(
        self,
        path: AnyPath = "cluster.yml",
        *,
        config: "ClusterConfig | Mapping[str, Any] | None" = None,
        state: AnyPath | None = None,
        on_event: Listener | None = None,
        confirm: Callable[[str], bool] | None = None,
        strict: bool = False,
        ssh_agent_auth: bool = False,
        passphrase: str | None = None,
        lock_timeout: float = 0,
    ) -> None:
        self.files = ClusterFiles(Path(path), Path(state) if state else None, is_given=config is not None)
        self._source = ConfigSource(self.files, config, strict, ssh_agent_auth)
        self._listener: Listener = on_event or (lambda _: None)
        self._confirm = confirm
        self._passphrase, self._lock_timeout = passphrase, lock_timeout

    def validate(self) -> "Reading":
        """Check the file offline. Problems are returned, not raised."""
        return self._source.read(manifest_problems).noting_end_of_life()

    def _cert_dir(self, custom_certs: bool, cert_dir: AnyPath | None) -> Path | None:
        if cert_dir and not custom_certs:
            raise InputError("--cert-dir needs --custom-certs", remedy="Give both, or neither.")
        return Path(cert_dir or self.files.certificates) if custom_certs else None

    def _store(self) -> "Store":
        from kdeploy.state.store import Store, passphrase_from_environment

        return Store(self.files.state, self._passphrase or passphrase_from_environment())

    def _options(self, bundle: AnyPath | None = None, *, pulls: bool = True) -> "RunOptions":
        """Return the options of a method that reads edits. One that pulls nothing does without registries' logins."""
        return self._from_file(self._read(pulls), bundle)

    def _applied_options(
        self, bundle: AnyPath | None = None, *, pulls: bool = False, files_nodes: bool = False
    ) -> "RunOptions":
        """Return the options of a method that works from the applied configuration, if the state has one.

        Errors in the file are then only warnings. `files_nodes` takes the list of nodes from the file.
        """
        from kdeploy.state.history import knows_what_runs

        reading, store = self._read(pulls), self._store()
        # The method itself knows whether it can do without the state, and has the better error.
        with suppress(RefusedError):
            store.load()
        if not knows_what_runs(store.state):
            return replace(self._from_file(reading, bundle), files_nodes=files_nodes)
        from kdeploy.config import Kind
        from kdeploy.engine.applied_config import AppliedConfig
        from kdeploy.engine.run_config import run_config

        if self._source.strict and any(
            problem.kind in (Kind.UNKNOWN, Kind.DUPLICATE) for problem in reading.errors
        ):
            reading.require(self.files.label)
        is_missing = self.files.has_file and not os.path.exists(self.files.config)  # noqa: PTH110 - never raises
        if not is_missing:
            self._warn_of(reading)
        if any(problem.kind is not Kind.ABSENT for problem in reading.errors):
            fault = "does not exist" if is_missing else "has errors"
            self._listener(
                Notice(f"{self.files.label} {fault}; continuing with the applied configuration", warning=True)
            )
        applied = AppliedConfig.of(store.state, store, self.files.folder, reading.written)
        options = self._run_options(run_config(applied, reading, files_nodes=files_nodes), reading, bundle)
        return replace(options, applied=applied, files_nodes=files_nodes)

    def _read(self, pulls: bool) -> "Reading":
        return self._source.read() if pulls else self._source.read().without_absent_logins()

    def _require_file(self) -> None:
        """Raise an error if the cluster file is missing. If the cluster exists, the remedy brings the file back."""
        from kdeploy.config.reader import require_file

        try:
            if self.files.has_file:
                require_file(self.files.config)
        except InputError as error:
            if os.path.isfile(self.files.state):  # noqa: PTH113 - never raises
                error.remedy = (
                    "Pass the path of your cluster.yml with --config. If the file is lost, find the "
                    "last revision in `kdeploy history`, and save the output of "
                    "`kdeploy history show N` as the new file."
                )
            raise

    def _from_file(self, reading: "Reading", bundle: AnyPath | None) -> "RunOptions":
        """Return options with the file's own configuration, or raise its errors."""
        from kdeploy.config import Role

        self._require_file()
        try:
            config = reading.require(self.files.label)
        except InputError:
            # For a live cluster, dropping a role's last node is an unsafe change and not a typo.
            roles = {role for node in reading.nodes for role in node.roles}
            missing = [role for role in (Role.CONTROLPLANE, Role.ETCD) if role not in roles]
            if (
                missing
                and self.files.state.exists()
                and all(problem.key == "nodes" for problem in reading.errors)
            ):
                from kdeploy.plan.guards import last_of_role

                raise last_of_role(missing[0]) from None
            raise
        self._warn_of(reading)
        return self._run_options(config, reading, bundle)

    def _run_options(
        self, config: "ClusterConfig", reading: "Reading", bundle: AnyPath | None
    ) -> "RunOptions":
        from kdeploy.engine.run_options import RunOptions

        opened = None
        if bundle:
            from kdeploy.features.airgap.images import open_bundle

            opened = open_bundle(Path(bundle))
        passphrase = self._store().passphrase
        return RunOptions(config, reading, self.files, self._listener, passphrase, self._lock_timeout, opened)

    def _warn_of(self, reading: "Reading") -> None:
        """Pass on the file's problems. An absent secret is named by the step that needs it, unless it is for SSH."""
        from kdeploy.config import Kind

        for problem in reading.problems:
            is_for_ssh = problem.key.rpartition(".")[2].startswith("ssh_")
            if not problem.is_choice and (problem.kind is not Kind.ABSENT or is_for_ssh):
                self._listener(Notice(problem.describe(self.files.label), warning=True))

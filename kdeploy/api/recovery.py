"""Snapshots, and getting back etcd's quorum, the state, the lock and a rebuilt host."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from kdeploy.api.base import AnyPath, ClusterBase
from kdeploy.model.findings import skipped
from kdeploy.model.reports import PassphraseChange, Snapshot
from kdeploy.model.results import Result
from kdeploy.support.errors import InputError

if TYPE_CHECKING:
    from kdeploy.config import S3Backup

S3Settings = Mapping[str, str | None]
"""The keys of `s3backupconfig`. They replace the cluster file's block as a whole."""


class Recovery(ClusterBase):
    def save_snapshot(
        self,
        name: str | None = None,
        *,
        s3: S3Settings | None = None,
        download: AnyPath | None = None,
        replace: bool = False,
    ) -> Snapshot:
        """Take a snapshot, and keep it on every etcd host and in S3, if configured."""
        from kdeploy.features.backups import snapshots

        target = None if download is None else Path(download)
        return snapshots.save(
            self._applied_options(), name, _checked(s3), target, replace=replace, confirm=self._confirm
        )

    def snapshots(self, *, s3: S3Settings | None = None) -> list[Snapshot]:
        """Oldest first. Needs neither the state file nor a working etcd."""
        from kdeploy.features.backups import snapshots

        return snapshots.listing(self._applied_options(), _checked(s3))

    def download_snapshot(
        self, name: str, destination: AnyPath = ".", *, s3: S3Settings | None = None
    ) -> Path:
        """Copy a snapshot to a file or into a directory, verified, and encrypted if there is a passphrase."""
        from kdeploy.features.backups import snapshots

        return snapshots.download(self._applied_options(), name, _checked(s3), Path(destination))

    def restore_snapshot(
        self,
        name: str | None = None,
        *,
        file: AnyPath | None = None,
        s3: S3Settings | None = None,
        use_local_state: bool = False,
        cert_dir: AnyPath | None = None,
        bundle: AnyPath | None = None,
        skip_checks: Iterable[str] = (),
        yes: bool = False,
    ) -> Result:
        """Replace the cluster's data with a snapshot's, and return once the cluster is usable."""
        from kdeploy.features.backups import restore

        source = Path(file).expanduser() if file else name
        if not source or (file and (name or s3)):
            raise InputError(
                "name one snapshot to restore",
                remedy="Pass either --name with a name from `kdeploy etcd snapshot-list`, or --file.",
            )
        supplied = Path(cert_dir) if cert_dir else None
        request = restore.Request(
            source, _checked(s3), use_local_state, supplied, skipped(skip_checks), yes, self._confirm
        )
        return restore.restore(self._applied_options(bundle, pulls=True, files_nodes=True), request)

    def recover_etcd(self, survivor: str) -> Result:
        """Rebuild etcd from one member's current data, after its quorum is lost."""
        from kdeploy.features.backups import recover_etcd

        return recover_etcd.recover(self._applied_options(pulls=True), survivor, confirm=self._confirm)

    def recover_state(self) -> Path:
        """Fetch the state file from the control-plane hosts, and write the kubeconfig."""
        from kdeploy.features.maintenance import recovery

        return recovery.recover(self._applied_options(files_nodes=True))

    def change_passphrase(self, new: str | None) -> PassphraseChange:
        """Encrypt the state, its history and the hosts' copies with `new`. None leaves them in plain text."""
        from kdeploy.features.maintenance import passphrase

        if new == "":
            raise InputError(
                "the new passphrase is empty",
                remedy="To remove the passphrase, pass --drop (in Python, pass None).",
            )
        change = passphrase.change(self._applied_options(), new)
        self._passphrase = new
        return change

    def unlock(self) -> list[str]:
        """Clear the hosts' locks, and return who held them."""
        from kdeploy.features.maintenance import recovery

        return recovery.unlock(self._applied_options(files_nodes=True))

    def trust(self, name: str, *, fingerprint: str | None = None) -> str:
        """Accept the host key that a node or a jump host shows now, and return its fingerprint."""
        from kdeploy.features.maintenance import trust

        return trust.trust(self._applied_options(files_nodes=True), name, fingerprint)


def _checked(settings: S3Settings | None) -> "S3Backup | None":
    if settings is None:
        return None
    from pydantic import ValidationError

    from kdeploy.config import S3Backup

    given = {key: value for key, value in settings.items() if value}
    if unknown := sorted(given.keys() - S3Backup.model_fields.keys()):
        raise InputError(
            f"{unknown[0]} is not an S3 setting", remedy=f"Use {', '.join(S3Backup.model_fields)}."
        )
    if "bucket_name" not in given:
        raise InputError("no S3 bucket was named", remedy="Add --bucket-name.")
    if ("access_key" in given) != ("secret_key" in given):
        raise InputError(
            "only one of the two S3 keys was given", remedy="Give --access-key and --secret-key."
        )
    try:
        return S3Backup.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        message = f"the S3 setting {problem['loc'][0]} cannot be used: {problem['msg']}"
        raise InputError(message, remedy="Correct its flag.") from None

"""Keeps readable snapshots out of S3, unless the cluster file asks for them."""

from kdeploy.config import ClusterConfig, S3Backup
from kdeploy.desired.setups.snapshots import S3Place
from kdeploy.engine.run_config import S3_KEY
from kdeploy.support.errors import RefusedError

SET_A_PASSPHRASE = (
    "Set KDEPLOY_STATE_PASSPHRASE, store the passphrase safely outside the cluster, and run "
    "the command again."
)


def scheduled_target(config: ClusterConfig) -> S3Backup | None:
    """Return where the hosts upload their recurring snapshots, if they do."""
    etcd = config.services.etcd
    return etcd.backup_config.s3backupconfig if etcd.recurring_snapshots else None


def require_encryption(
    target: S3Backup | None, passphrase: str | None, remedy: str = SET_A_PASSPHRASE
) -> None:
    """Refuse a way to S3 on which snapshots would be readable, unless it says `unencrypted`."""
    if target and not (passphrase or target.unencrypted):
        raise RefusedError(
            "without a passphrase, snapshots are uploaded unencrypted, and anyone who can read "
            f"{S3Place.of(target)} would have every key of the cluster",
            code="s3_unencrypted",
            remedy=f"{remedy} To allow unencrypted uploads, set `{S3_KEY}.unencrypted: true`.",
        )

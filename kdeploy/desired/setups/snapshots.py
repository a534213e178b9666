"""The script that takes a snapshot on an etcd host, and the timer that runs it with no operator present."""

import base64
from dataclasses import dataclass, field
from shlex import quote
from urllib.parse import urlsplit

from kdeploy.config import S3Backup
from kdeploy.desired import layout
from kdeploy.desired.components import etcd
from kdeploy.desired.inputs import NodeInputs
from kdeploy.desired.model import File, Setup
from kdeploy.state.model import State
from kdeploy.support.templating import render_for_digest

FORMAT = 1
SUFFIX = ".tar.gz"
ENCRYPTED_ENDING = ".enc"
RECURRING = "recurring"
BEFORE_CHANGE = "before-change"
TIMEOUT_KEY = "services.etcd.backup_config.timeout"

SETUP = "snapshots"
SERVICE, TIMER = "kdeploy-snapshot.service", "kdeploy-snapshot.timer"
# Under /run: after a reboot the next run finds out both again.
FAILURE = "/run/kdeploy-snapshot.failed"
_UPLOADED = "/run/kdeploy-snapshot.uploaded"

_DIR = layout.directory(SETUP)
_LONGEST_TICK = 600
_AMAZON = "s3.amazonaws.com"
_FORMAT_VALUES = {
    "format": FORMAT,
    "suffix": SUFFIX,
    "inside": etcd.SNAPSHOT_DIR,
    "tools": "docker exec etcd",
}


@dataclass(frozen=True)
class S3Place:
    """S3 settings as both boto3 and rclone take them."""

    url: str | None
    """None where the region decides."""
    bucket: str
    prefix: str
    region: str
    access_key: str | None = field(repr=False)
    secret_key: str | None = field(repr=False)

    @classmethod
    def of(cls, settings: S3Backup) -> "S3Place":
        """Normalize the S3 settings of cluster.yml."""
        endpoint = settings.endpoint.rstrip("/")
        url = endpoint if "://" in endpoint else f"https://{endpoint}"
        access_key, secret_key = (
            "".join(key.get_secret_value().strip().splitlines()) if key else None
            for key in (settings.access_key, settings.secret_key)
        )
        return cls(
            url=None if url == f"https://{_AMAZON}" else url,
            bucket=settings.bucket_name,
            prefix="".join(f"{part}/" for part in (settings.folder or "").split("/") if part),
            region=settings.region or "us-east-1",
            access_key=access_key,
            secret_key=secret_key,
        )

    @property
    def is_amazon(self) -> bool:
        return not self.url or urlsplit(self.url).netloc.endswith(".amazonaws.com")

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}"


def may_upload_plain(settings: S3Backup, state: State) -> bool:
    """Whether a snapshot may go to S3 as it is, where there is no passphrase.

    A cluster that 0.1.0 built has no revision until its next `up`, and must not lose its backups meanwhile.
    """
    return settings.unencrypted or not state.history


def once(
    paths: layout.DataPaths, name: str, state: bytes, timeout: float, kept: int, tools: str | None = None
) -> str:
    """Return the script that takes one snapshot.

    `tools` is the command that runs etcd's programs, where the member's own container cannot.
    """
    return render_for_digest(
        "host/snapshot-once.sh.j2",
        paths=paths,
        name=name,
        state=base64.b64encode(state).decode(),
        timeout=int(timeout),
        kept=kept,
        pruned=BEFORE_CHANGE,
        **_FORMAT_VALUES | ({"tools": tools} if tools else {}),
    )


def recurring(node: NodeInputs) -> Setup:
    """Describe the timer that takes, uploads and prunes an etcd host's snapshots."""
    service = node.config.services.etcd
    settings, interval = service.backup_config.s3backupconfig, max(int(service.snapshot_interval), 1)
    place = S3Place.of(settings) if settings else None
    values = {
        "directory": _DIR,
        "paths": node.cluster.paths,
        "path": layout.HOST_PATH,
        "docker_socket": node.record.login.docker_socket,
        "state_copy": layout.STATE_COPY,
        "kind": RECURRING,
        # Each host prunes only its own, also where clusters share a folder.
        "owner": f"{node.record.name[:150]}-{node.record.host_id[:8]}",
        "interval": interval,
        # The timer only asks whether one is due, so a reboot or a failure delays it by a tick and no more.
        "tick": min(interval, _LONGEST_TICK),
        "kept": service.snapshots_kept,
        "timeout": service.backup_config.timeout,
        "place": place,
        "upload_key": layout.UPLOAD_KEY,
        "encrypted_ending": ENCRYPTED_ENDING,
        "may_be_plain": settings and may_upload_plain(settings, node.cluster.state),
        "has_authority": bool(settings and settings.custom_ca),
        "rclone": node.cluster.images["rclone"],
        "failure": FAILURE,
        "uploaded": _UPLOADED,
        **_FORMAT_VALUES,
    }
    contents = [
        File(f"{_DIR}/run.sh", render_for_digest("host/snapshot-recurring.sh.j2", **values)),
        File(
            f"/etc/systemd/system/{SERVICE}", render_for_digest("host/snapshot.service.j2", **values), 0o644
        ),
        File(f"/etc/systemd/system/{TIMER}", render_for_digest("host/snapshot.timer.j2", **values), 0o644),
    ]
    if settings:
        contents.append(
            File(f"{_DIR}/rclone.conf", render_for_digest("host/rclone.conf.j2", place=place), secret=True)
        )
        contents += [File(f"{_DIR}/s3-ca.crt", settings.custom_ca)] if settings.custom_ca else []
    check = f"systemctl is-active --quiet {TIMER}\ntest -L /etc/systemd/system/timers.target.wants/{TIMER}\n"
    if settings:
        check += f"docker image inspect {quote(node.cluster.images['rclone'])}\n"
    start = f"rm -f {FAILURE} {_UPLOADED}\n{render_for_digest('host/start-unit.sh.j2', unit=TIMER)}"
    return Setup(
        name=SETUP,
        purpose="recurring snapshots",
        apply=start,
        reload=start,
        needs=(layout.ETCD,),
        check=check,
        contents=tuple(contents),
        images=(node.cluster.images["rclone"],) if settings else (),
        remedy=f"See `journalctl -u {TIMER}` on the host.",
        undo=render_for_digest("host/snapshot-undo.sh.j2", service=SERVICE, timer=TIMER, **values),
    )

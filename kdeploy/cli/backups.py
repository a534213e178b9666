"""`etcd snapshot-save`, `snapshot-list`, `snapshot-download` and `snapshot-restore`, with RKE's flags."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kdeploy.cli.driving import count_done, driving, report_steps
from kdeploy.cli.keys import CertDir, CustomCerts
from kdeploy.cli.options import (
    DEFAULT_CONFIG,
    AgentAuth,
    BundlePath,
    ConfigPath,
    Format,
    IgnoreDockerVersion,
    LockTimeout,
    Output,
    SkipChecks,
    Yes,
)
from kdeploy.cli.reporting import command
from kdeploy.errors import InputError
from kdeploy.snapshots import Snapshot

app = typer.Typer()

S3 = Annotated[bool, typer.Option("--s3", help="Use the S3 flags in place of the cluster file's S3 block.")]
Endpoint = Annotated[str | None, typer.Option("--s3-endpoint", help="By default s3.amazonaws.com.")]
Authority = Annotated[Path | None, typer.Option("--s3-endpoint-ca", help="A PEM file with its authority.")]
AccessKey = Annotated[str | None, typer.Option("--access-key", help="Without it, AWS_ACCESS_KEY_ID.")]
SecretKey = Annotated[str | None, typer.Option("--secret-key", help="Without it, AWS_SECRET_ACCESS_KEY.")]
Bucket = Annotated[str | None, typer.Option("--bucket-name", help="The bucket.")]
Region = Annotated[str | None, typer.Option("--region", help="The bucket's region.")]
Folder = Annotated[str | None, typer.Option("--folder", help="A folder inside the bucket.")]
AnyDocker = Annotated[bool, typer.Option("--ignore-docker-version", hidden=True)]


@app.command("snapshot-save")
def save(
    name: Annotated[str | None, typer.Option(help="By default, manual- and the time.")] = None,
    download: Annotated[Path | None, typer.Option(help="Also copy it to this file or directory.")] = None,
    s3: S3 = False,
    endpoint: Endpoint = None,
    authority: Authority = None,
    access_key: AccessKey = None,
    secret_key: SecretKey = None,
    bucket: Bucket = None,
    region: Region = None,
    folder: Folder = None,
    config: ConfigPath = DEFAULT_CONFIG,
    yes: Yes = False,
    lock_timeout: LockTimeout = 0,
    agent: AgentAuth = False,
    _any_docker: AnyDocker = False,
    output: Output = Format.TEXT,
) -> None:
    """Take a snapshot, and keep it on every etcd host and in S3, if configured."""
    with command(output) as report:
        settings = _s3(s3, endpoint, authority, access_key, secret_key, bucket, region, folder)
        with driving(config, agent=agent, lock_timeout=lock_timeout) as cluster:
            snapshot = cluster.save_snapshot(name, s3=settings, download=download, replace=yes)
        report.add(snapshot=_as_json(snapshot))
        places = [*snapshot.places, *([str(snapshot.file)] if snapshot.file else [])]
        report.say(f"Saved {snapshot.name} ({_size(snapshot)}) to {', '.join(places)}.")


@app.command("snapshot-list")
def list_snapshots(
    s3: S3 = False,
    endpoint: Endpoint = None,
    authority: Authority = None,
    access_key: AccessKey = None,
    secret_key: SecretKey = None,
    bucket: Bucket = None,
    region: Region = None,
    folder: Folder = None,
    config: ConfigPath = DEFAULT_CONFIG,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """List the snapshots on the hosts and in S3."""
    with command(output) as report:
        settings = _s3(s3, endpoint, authority, access_key, secret_key, bucket, region, folder)
        with driving(config, agent=agent) as cluster:
            snapshots = cluster.snapshots(s3=settings)
        report.add(snapshots=[_as_json(snapshot) for snapshot in snapshots])
        report.say(_table(snapshots) if snapshots else "There are no snapshots.")


@app.command("snapshot-download")
def download_snapshot(
    name: Annotated[str, typer.Option(help="As snapshot-list shows it.")],
    destination: Annotated[Path, typer.Option("--to", help="A file or a directory.")] = Path(),
    s3: S3 = False,
    endpoint: Endpoint = None,
    authority: Authority = None,
    access_key: AccessKey = None,
    secret_key: SecretKey = None,
    bucket: Bucket = None,
    region: Region = None,
    folder: Folder = None,
    config: ConfigPath = DEFAULT_CONFIG,
    lock_timeout: LockTimeout = 0,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Copy a snapshot to this machine, and verify it."""
    with command(output) as report:
        settings = _s3(s3, endpoint, authority, access_key, secret_key, bucket, region, folder)
        with driving(config, agent=agent, lock_timeout=lock_timeout) as cluster:
            path = cluster.download_snapshot(name, destination, s3=settings)
        report.add(file=path)
        report.say(f"The snapshot is in {path}.")


@app.command("snapshot-restore")
def restore(
    name: Annotated[str | None, typer.Option(help="As snapshot-list shows it.")] = None,
    file: Annotated[Path | None, typer.Option(help="A snapshot on this machine, in place of --name.")] = None,
    use_local_state: Annotated[
        bool, typer.Option("--use-local-state", help="Do not read the state inside the snapshot.")
    ] = False,
    s3: S3 = False,
    endpoint: Endpoint = None,
    authority: Authority = None,
    access_key: AccessKey = None,
    secret_key: SecretKey = None,
    bucket: Bucket = None,
    region: Region = None,
    folder: Folder = None,
    config: ConfigPath = DEFAULT_CONFIG,
    yes: Yes = False,
    lock_timeout: LockTimeout = 0,
    agent: AgentAuth = False,
    custom_certs: CustomCerts = False,
    cert_dir: CertDir = None,
    bundle: BundlePath = None,
    skip: SkipChecks = None,
    any_docker: IgnoreDockerVersion = False,
    output: Output = Format.TEXT,
) -> None:
    """Replace the cluster's data with a snapshot's, on the hosts that the cluster file lists."""
    with command(output) as report:
        settings = _s3(s3, endpoint, authority, access_key, secret_key, bucket, region, folder)
        waived = [*(skip or ()), *(["docker-version"] if any_docker else [])]
        if cert_dir and not custom_certs:
            raise InputError(
                "--cert-dir counts only together with --custom-certs", remedy="Add --custom-certs."
            )
        with driving(config, agent=agent, lock_timeout=lock_timeout) as cluster:
            supplied = (cert_dir or cluster.files.certificates) if custom_certs else None
            result = report_steps(
                report,
                lambda: cluster.restore_snapshot(
                    name,
                    file=file,
                    s3=settings,
                    use_local_state=use_local_state,
                    cert_dir=supplied,
                    bundle=bundle,
                    skip_checks=waived,
                    yes=yes,
                ),
            )
        report.say(f"The data is restored, and the cluster is usable ({count_done(result)}).")
        if lost := " ".join(result.failed_nodes):
            report.say(f"Left out, as they did not answer: {lost}. Once they are back, run: kdeploy up")
            report.say(f"If they are gone for good, run: kdeploy remove-node {lost}")


def _s3(
    wanted: bool,
    endpoint: str | None,
    authority: Path | None,
    access_key: str | None,
    secret_key: str | None,
    bucket: str | None,
    region: str | None,
    folder: str | None,
) -> dict[str, str | None] | None:
    settings = {
        "endpoint": endpoint,
        "custom_ca": _read_authority(authority) if authority else None,
        "access_key": access_key,
        "secret_key": secret_key,
        "bucket_name": bucket,
        "region": region,
        "folder": folder,
    }
    if any(settings.values()) and not wanted:
        raise InputError("the S3 flags count only together with --s3", remedy="Add --s3, or leave them out.")
    return settings if wanted else None


def _read_authority(path: Path) -> str:
    try:
        return path.expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path} as text", remedy="Give --s3-endpoint-ca a PEM file.") from error


def _as_json(snapshot: Snapshot) -> dict[str, object]:
    return asdict(snapshot) | {"created": f"{snapshot.created:%Y-%m-%dT%H:%M:%SZ}"}


def _size(snapshot: Snapshot) -> str:
    return f"{snapshot.size / 1e6:.1f} MB" if snapshot.size >= 1e6 else f"{snapshot.size / 1e3:.0f} kB"


def _table(snapshots: list[Snapshot]) -> str:
    rows = [("NAME", "CREATED (UTC)", "SIZE", "WHERE")]
    rows += [(s.name, f"{s.created:%Y-%m-%d %H:%M:%S}", _size(s), ", ".join(s.places)) for s in snapshots]
    width = max(len(row[0]) for row in rows)
    return "\n".join(
        f"{name:{width}}  {created:19}  {size:>9}  {where}" for name, created, size, where in rows
    )

"""`etcd snapshot-save`, `snapshot-list`, `snapshot-download` and `snapshot-restore`, with RKE's flags."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import typer

from kdeploy.cli.options import AnyDocker, BundlePath, CertDir, CustomCerts, Waivers, Yes
from kdeploy.cli.reporting import table
from kdeploy.cli.run import LockingRun, Run, count_done
from kdeploy.model.reports import Snapshot
from kdeploy.support.errors import InputError


@dataclass
class S3Flags:
    s3: Annotated[
        bool,
        typer.Option(
            "--s3", help="Use the S3 bucket that the flags below describe, instead of the one in cluster.yml."
        ),
    ] = False
    endpoint: Annotated[
        str | None,
        typer.Option(
            "--s3-endpoint", metavar="HOST", help="With --s3: the S3 server. The default is s3.amazonaws.com."
        ),
    ] = None
    custom_ca: Annotated[
        Path | None,
        typer.Option(
            "--s3-endpoint-ca",
            metavar="FILE",
            help="With --s3: a PEM file with the CA certificate of the S3 server.",
        ),
    ] = None
    access_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="With --s3: the access key. The default is $AWS_ACCESS_KEY_ID."),
    ] = None
    secret_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="With --s3: the secret key. The default is $AWS_SECRET_ACCESS_KEY."),
    ] = None
    bucket_name: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --s3: the name of the bucket.")
    ] = None
    region: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --s3: the region of the bucket.")
    ] = None
    folder: Annotated[
        str | None, typer.Option(metavar="PATH", help="With --s3: a folder inside the bucket.")
    ] = None

    def settings(self) -> dict[str, str | None] | None:
        """Return the S3 settings that the flags give, if they give any."""
        given = asdict(self) | {"custom_ca": _read_ca_certificate(self.custom_ca) if self.custom_ca else None}
        if given.pop("s3"):
            return given
        if any(given.values()):
            raise InputError(
                "the S3 flags need --s3",
                remedy="Add --s3, or leave out the S3 flags to use the settings in cluster.yml.",
            )
        return None


def snapshot_save(
    run: LockingRun,
    s3: S3Flags,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="The snapshot's name. The default is `manual-` followed by the time.",
        ),
    ] = None,
    download: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Also download the snapshot to this file or directory."),
    ] = None,
    yes: Yes = False,
    _any_docker: AnyDocker = False,
) -> None:
    """Take an etcd snapshot.

    The snapshot is stored on every etcd host, and in S3 if S3 is configured.
    """
    snapshot = run.cluster.save_snapshot(name, s3=s3.settings(), download=download, replace=yes)
    run.add(snapshot=_as_json(snapshot))
    places = [*snapshot.places, *([str(snapshot.file)] if snapshot.file else [])]
    run.say(f"Saved {snapshot.name} ({_size(snapshot)}) to {', '.join(places)}.")


def snapshot_list(run: Run, s3: S3Flags) -> None:
    """List the snapshots on the etcd hosts and in S3.

    This also works without the state file, and while etcd is down.
    """
    snapshots = run.cluster.snapshots(s3=s3.settings())
    run.add(snapshots=[_as_json(snapshot) for snapshot in snapshots])
    run.say(_table(snapshots) if snapshots else "There are no snapshots.")


def snapshot_download(
    run: LockingRun,
    s3: S3Flags,
    name: Annotated[
        str,
        typer.Option(
            "--name", metavar="NAME", help="The snapshot's name, as `kdeploy etcd snapshot-list` shows it."
        ),
    ],
    destination: Annotated[
        Path, typer.Option("--to", metavar="PATH", help="The file or directory to save the snapshot in.")
    ] = Path(),
) -> None:
    """Download a snapshot to this machine, and verify it.

    If the state file has a passphrase, the download is encrypted with that passphrase.
    """
    path = run.cluster.download_snapshot(name, destination, s3=s3.settings())
    run.add(file=path)
    run.say(f"The snapshot is in {path}.")


def snapshot_restore(
    run: LockingRun,
    s3: S3Flags,
    waivers: Waivers,
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="The snapshot's name, as `kdeploy etcd snapshot-list` shows it."
        ),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Restore this snapshot file from your machine, instead of --name."),
    ] = None,
    use_local_state: Annotated[
        bool,
        typer.Option(
            "--use-local-state",
            help="Use only your state file, and ignore the copy of the state inside the snapshot.",
        ),
    ] = False,
    yes: Yes = False,
    custom_certs: CustomCerts = False,
    cert_dir: CertDir = None,
    bundle: BundlePath = None,
) -> None:
    """Restore the cluster from a snapshot.

    The snapshot replaces all of the cluster's data, so every change since it was taken is lost. It is restored onto
    the hosts that cluster.yml lists.

    On a terminal, kdeploy asks for confirmation. In a script it does not ask, and needs --yes only for a snapshot
    of another cluster.
    """
    if cert_dir and not custom_certs:
        raise InputError("--cert-dir needs --custom-certs", remedy="Add --custom-certs.")
    supplied = (cert_dir or run.cluster.files.certificates) if custom_certs else None
    result = run.steps(
        lambda: run.cluster.restore_snapshot(
            name,
            file=file,
            s3=s3.settings(),
            use_local_state=use_local_state,
            cert_dir=supplied,
            bundle=bundle,
            skip_checks=waivers.checks(),
            yes=yes,
        ),
    )
    run.say(f"The data is restored, and the cluster is usable ({count_done(result)}).")
    if lost := " ".join(result.failed_nodes):
        run.say(f"Left out, as they did not answer: {lost}. Once they are back, run: kdeploy up")
        run.say(f"If they are gone for good, run: kdeploy remove-node {lost}")


def _read_ca_certificate(path: Path) -> str:
    try:
        return path.expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path} as text", remedy="Give --s3-endpoint-ca a PEM file.") from error


def _as_json(snapshot: Snapshot) -> dict[str, object]:
    return asdict(snapshot) | {"created": f"{snapshot.created:%Y-%m-%dT%H:%M:%SZ}"}


def _size(snapshot: Snapshot) -> str:
    return f"{snapshot.size / 1e6:.1f} MB" if snapshot.size >= 1e6 else f"{snapshot.size / 1e3:.0f} kB"


def _table(snapshots: list[Snapshot]) -> str:
    rows = [(s.name, f"{s.created:%Y-%m-%d %H:%M:%S}", _size(s), ", ".join(s.places)) for s in snapshots]
    return table([("NAME", "CREATED (UTC)", "SIZE", "WHERE"), *rows])

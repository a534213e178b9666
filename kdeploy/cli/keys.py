"""The `cert`, `encrypt` and `util get-state-file` commands."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated

import typer

from kdeploy.cli import recovery
from kdeploy.cli.options import AnyDocker, CertDir, UnusedYes, Yes
from kdeploy.cli.reporting import table
from kdeploy.cli.run import LockingRun, Run, count_done
from kdeploy.model.events import Event, Notice
from kdeploy.model.reports import CertificateReport
from kdeploy.model.results import Result
from kdeploy.support.errors import InputError

_Cancel = Annotated[
    bool, typer.Option("--cancel", help="Cancel an unfinished rotation. Run `kdeploy up` afterwards.")
]


def list_certificates(run: Run) -> None:
    """List the certificates and their expiry dates."""
    found = run.cluster.certificates()
    run.add(certificates=[asdict(one) | {"expires": one.expires.isoformat()} for one in found])
    run.say(_table(found))


def rotate(
    run: LockingRun,
    service: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Rotate only the certificates of this component, such as kubelet. Can be repeated.",
        ),
    ] = None,
    rotate_ca: Annotated[
        bool, typer.Option("--rotate-ca", help="Also replace the CAs. Existing kubeconfigs stop working.")
    ] = False,
    all_keys: Annotated[
        bool,
        typer.Option(
            "--all-keys",
            help="Replace the CAs, the service account token key and the Secrets encryption key. "
            "Use this after a state file or a snapshot has leaked.",
        ),
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="With --all-keys: only show the stages of the rotation, and what would stop working.",
        ),
    ] = False,
    cancel: _Cancel = False,
    yes: Yes = False,
    _any_docker: AnyDocker = False,
) -> None:
    """Replace certificates and their keys.

    Components restart one node at a time. The CAs are kept, unless you pass --rotate-ca or --all-keys.
    """
    if dry_run and (cancel or not all_keys):
        raise InputError(
            "--dry-run needs --all-keys, and cannot be used with --cancel",
            remedy="Run `kdeploy cert rotate --all-keys --dry-run`, or leave out --dry-run.",
        )
    if cancel:
        _cancel(run, encryption_key=False)
        return
    if service and (rotate_ca or all_keys):
        flag = "--all-keys" if all_keys else "--rotate-ca"
        raise InputError(
            f"you cannot use --service with {flag}, which replaces every certificate",
            remedy="Leave out --service.",
        )
    if all_keys:
        _rotate_all_keys(run, yes=yes, dry_run=dry_run)
        return
    result = run.steps(
        run.cluster.rotate_authorities
        if rotate_ca
        else lambda: run.cluster.rotate_certificates(*service or ()),
    )
    run.say(f"The certificates are replaced ({count_done(result)}).")
    if rotate_ca:
        _name_the_kubeconfig(run, result)
        run.say(
            "The service account token key and the Secrets encryption key were not replaced. "
            "After a leak, run `kdeploy cert rotate --all-keys`."
        )


def _rotate_all_keys(run: LockingRun, *, yes: bool, dry_run: bool) -> None:
    warnings: list[str] = []

    def note(event: Event) -> None:
        if isinstance(event, Notice) and event.warning:
            warnings.append(event.message)

    run.listeners.append(note)
    run.add(warnings=warnings)
    result = run.steps(lambda: run.cluster.rotate_all_keys(yes=yes, dry_run=dry_run), ran=not dry_run)
    if not dry_run:
        run.say(f"Every key is replaced ({count_done(result)}).")
        _name_the_kubeconfig(run, result)
        run.say(
            "Earlier snapshots contain the old keys, so take a new snapshot with `kdeploy etcd snapshot-save`."
        )


def _name_the_kubeconfig(run: LockingRun, result: Result) -> None:
    new = (
        f"The new one is {result.kubeconfig}"
        if result.kubeconfig
        else "`kdeploy kubeconfig` writes a new one."
    )
    run.say(f"Earlier kubeconfigs no longer work. {new}")


def generate_csr(run: Run, cert_dir: CertDir = None) -> None:
    """Write keys and CSRs for an external CA to sign.

    Have your CA sign each certificate signing request (CSR), then run `kdeploy up --custom-certs`. No host is
    contacted.
    """
    requests = run.cluster.generate_csrs(cert_dir)
    run.add(requests=[{"path": one.path.absolute(), "authority": one.authority} for one in requests])
    for one in sorted(requests, key=lambda one: one.authority):
        run.say(f"{one.path}  (for {one.authority})")
    run.say(
        "Have your CA sign each NAME-csr.pem and save the certificate as NAME.pem. "
        "Then run `kdeploy up --custom-certs`."
    )


def rotate_key(
    run: LockingRun, cancel: _Cancel = False, _yes: UnusedYes = False, _any_docker: AnyDocker = False
) -> None:
    """Re-encrypt every Secret with a new key.

    The old key is removed afterwards.
    """
    if cancel:
        _cancel(run, encryption_key=True)
        return
    result = run.steps(run.cluster.rotate_encryption_key)
    run.say(f"Every Secret is encrypted with the new key ({count_done(result)}).")


def _cancel(run: LockingRun, *, encryption_key: bool) -> None:
    was_under_way = run.cluster.cancel_rotation(encryption_key=encryption_key)
    run.add(changed=was_under_way)
    run.say(
        "The rotation is cancelled. Run `kdeploy up` to install the keys that were already created on every node."
        if was_under_way
        else "There is no unfinished rotation of this kind to cancel."
    )


def get_state_file(run: LockingRun, _any_docker: AnyDocker = False) -> None:
    """The same as `kdeploy state recover`."""
    recovery.recover(run)


def _table(certificates: list[CertificateReport]) -> str:
    now = datetime.now(UTC)
    rows = [("NODE", "CERTIFICATE", "EXPIRES", "LEFT")]
    for one in certificates:
        left = (
            f"{(one.expires - now).days} days{', due' if one.due else ''}" if one.expires > now else "expired"
        )
        rows.append((one.node or "-", one.name, f"{one.expires:%Y-%m-%d}", left))
    return table(rows)

"""`state recover`, `state passphrase`, `state unlock`, `etcd recover` and `trust`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kdeploy.cli.options import UnusedYes, Yes
from kdeploy.cli.run import LockingRun, Run, count_done
from kdeploy.support.errors import InputError


def recover(run: LockingRun) -> None:
    """Fetch the state file from the control-plane hosts.

    Use this if your state file is lost, damaged or out of date. The kubeconfig is written too.
    """
    path = run.cluster.recover_state()
    run.add(state=path.absolute(), kubeconfig=run.cluster.files.kubeconfig.absolute())
    run.say(f"The state is in {path}.")


def passphrase(
    run: LockingRun,
    new_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Read the new passphrase from this file. Without this flag, kdeploy prompts for it on a terminal.",
        ),
    ] = None,
    drop: Annotated[
        bool, typer.Option("--drop", help="Remove the passphrase, and store the state unencrypted.")
    ] = False,
    _yes: UnusedYes = False,
) -> None:
    """Set, change or remove the passphrase of the state file.

    The change also applies to earlier versions of the state file, and to the copies on the hosts. Supply the
    current passphrase in KDEPLOY_STATE_PASSPHRASE or KDEPLOY_STATE_PASSPHRASE_FILE.
    """
    from kdeploy.state.store import read_passphrase

    if (new_file and drop) or not (new_file or drop or run.may_ask):
        raise InputError(
            "exactly one of --new-file and --drop is needed",
            remedy="Pass --new-file to set a passphrase, or --drop to remove it.",
        )
    new = read_passphrase(new_file, "--new-file") if new_file else None
    if not (new_file or drop):
        new = typer.prompt("New passphrase", hide_input=True, confirmation_prompt=True, err=True)
    change = run.cluster.change_passphrase(new)
    run.add(**asdict(change))
    form = "has the new passphrase" if change.encrypted else "is in plain text"
    run.say(f"The state {form}, on this machine and on {', '.join(change.nodes)}.")
    run.say("Existing snapshots are not changed: each keeps the passphrase that it was taken with, if any.")
    if change.encrypted:
        run.say(
            "From now on, supply the passphrase in KDEPLOY_STATE_PASSPHRASE or KDEPLOY_STATE_PASSPHRASE_FILE."
        )
    else:
        run.say(
            "Unset KDEPLOY_STATE_PASSPHRASE and KDEPLOY_STATE_PASSPHRASE_FILE, or the next `up` encrypts "
            "the state again."
        )


def unlock(run: Run, _yes: UnusedYes = False) -> None:
    """Clear a lock left by a run that has died.

    First make sure that nobody is still running kdeploy on this cluster.
    """
    holders = run.cluster.unlock()
    run.add(holders=holders)
    run.say(f"Cleared the lock of {'; '.join(holders)}." if holders else "The cluster was not locked.")


def recover_etcd(
    run: LockingRun,
    survivor: Annotated[
        str, typer.Option("--from", metavar="NODE", help="The surviving etcd node whose data is kept.")
    ],
    yes: Yes = False,
) -> None:
    """Rebuild etcd from one member after quorum is lost.

    This uses the current data of the member that you name, and needs no snapshot. On a terminal, kdeploy asks for
    confirmation. In a script it does not ask.
    """
    run.may_ask &= not yes
    result = run.steps(lambda: run.cluster.recover_etcd(survivor))
    run.say(f"etcd has a quorum again ({count_done(result)}).")
    if lost := " ".join(result.failed_nodes):
        run.say(f"Left out, as they did not answer: {lost}.")
        run.say(f"If they are gone for good, run: kdeploy remove-node {lost}")


def trust(
    run: Run,
    name: Annotated[
        str,
        typer.Argument(
            metavar="HOST", help="A node's name or address, the word `bastion`, or a ProxyJump host."
        ),
    ],
    fingerprint: Annotated[
        str | None,
        typer.Option(metavar="SHA256:...", help="Accept the new key only if it has this fingerprint."),
    ] = None,
    _yes: UnusedYes = False,
) -> None:
    """Accept the new SSH host key of a reinstalled host."""
    accepted = run.cluster.trust(name, fingerprint=fingerprint)
    run.add(fingerprint=accepted)
    run.say(f"{name} is now known by the key {accepted}.")

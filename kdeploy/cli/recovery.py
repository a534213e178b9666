"""`state recover`, `state passphrase`, `state unlock`, `etcd recover` and `trust`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kdeploy.cli.options import Yes
from kdeploy.cli.run import LockingRun, Run, count_done
from kdeploy.support.errors import InputError


def recover(run: LockingRun) -> None:
    """Fetch the state file from the control-plane hosts, and write the kubeconfig."""
    path = run.cluster.recover_state()
    run.add(state=path.absolute(), kubeconfig=run.cluster.files.kubeconfig.absolute())
    run.say(f"The state is in {path}.")


def passphrase(
    run: LockingRun,
    new_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The new passphrase. On a terminal, it can be typed.")
    ] = None,
    drop: Annotated[bool, typer.Option("--drop", help="Leave the state in plain text.")] = False,
    _yes: Yes = False,
) -> None:
    """Set, change or drop the passphrase of the state, its history and the hosts' copies."""
    from kdeploy.state.store import read_passphrase

    if (new_file and drop) or not (new_file or drop or run.may_ask):
        raise InputError("say what the passphrase is to be", remedy="Give either --new-file or --drop.")
    new = read_passphrase(new_file, "--new-file") if new_file else None
    if not (new_file or drop):
        new = typer.prompt("New passphrase", hide_input=True, confirmation_prompt=True, err=True)
    change = run.cluster.change_passphrase(new)
    run.add(**asdict(change))
    form = "has the new passphrase" if change.encrypted else "is in plain text"
    run.say(f"The state {form}, here and on {', '.join(change.nodes)}. Earlier snapshots keep what they had.")
    if change.encrypted:
        run.say("From now on, give it in KDEPLOY_STATE_PASSPHRASE or KDEPLOY_STATE_PASSPHRASE_FILE.")
    else:
        run.say(
            "Unset KDEPLOY_STATE_PASSPHRASE and KDEPLOY_STATE_PASSPHRASE_FILE, or `up` encrypts it again."
        )


def unlock(run: Run, _yes: Yes = False) -> None:
    """Clear the lock of a run that is gone."""
    holders = run.cluster.unlock()
    run.add(holders=holders)
    run.say(f"Cleared the lock of {'; '.join(holders)}." if holders else "The cluster was not locked.")


def recover_etcd(
    run: LockingRun,
    survivor: Annotated[str, typer.Option("--from", metavar="NAME", help="The member whose data to keep.")],
    yes: Yes = False,
) -> None:
    """Rebuild etcd from one member's current data, after its quorum is lost."""
    run.may_ask &= not yes
    result = run.steps(lambda: run.cluster.recover_etcd(survivor))
    run.say(f"etcd has a quorum again ({count_done(result)}).")
    if lost := " ".join(result.failed_nodes):
        run.say(f"Left out, as they did not answer: {lost}.")
        run.say(f"If they are gone for good, run: kdeploy remove-node {lost}")


def trust(
    run: Run,
    name: Annotated[str, typer.Argument(help="A node's name or address, `bastion`, or a ProxyJump host.")],
    fingerprint: Annotated[
        str | None, typer.Option(help="Accept only the key with this SHA256 fingerprint.")
    ] = None,
    _yes: Yes = False,
) -> None:
    """Accept the host key of a rebuilt host."""
    accepted = run.cluster.trust(name, fingerprint=fingerprint)
    run.add(fingerprint=accepted)
    run.say(f"{name} is now known by the key {accepted}.")

"""`state recover`, `state unlock`, `etcd recover` and `trust`."""

from typing import Annotated

import typer

from kdeploy.cli.options import Yes
from kdeploy.cli.run import LockingRun, Run, count_done


def recover(run: LockingRun) -> None:
    """Fetch the state file from the control-plane hosts, and write the kubeconfig."""
    path = run.cluster.recover_state()
    run.add(state=path.absolute(), kubeconfig=run.cluster.files.kubeconfig.absolute())
    run.say(f"The state is in {path}.")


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
    name: Annotated[str, typer.Argument(help="A node's name or address, or `bastion`.")],
    fingerprint: Annotated[
        str | None, typer.Option(help="Accept only the key with this SHA256 fingerprint.")
    ] = None,
    _yes: Yes = False,
) -> None:
    """Accept the host key of a rebuilt host."""
    accepted = run.cluster.trust(name, fingerprint=fingerprint)
    run.add(fingerprint=accepted)
    run.say(f"{name} is now known by the key {accepted}.")

"""`state recover`, `state unlock`, `etcd recover` and `trust`."""

from typing import Annotated

import typer

from kdeploy.cli.driving import count_done, driving, report_steps
from kdeploy.cli.options import DEFAULT_CONFIG, AgentAuth, ConfigPath, Format, LockTimeout, Output, Yes
from kdeploy.cli.reporting import command


def state_recover(
    config: ConfigPath = DEFAULT_CONFIG,
    lock_timeout: LockTimeout = 0,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Fetch the state file from the control-plane hosts, and write the kubeconfig."""
    with command(output) as report, driving(config, agent=agent, lock_timeout=lock_timeout) as cluster:
        path = cluster.recover_state()
        report.add(state=path.absolute(), kubeconfig=cluster.files.kubeconfig.absolute())
        report.say(f"The state is in {path}.")


def state_unlock(
    config: ConfigPath = DEFAULT_CONFIG,
    _yes: Yes = False,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Clear the lock of a run that is gone."""
    with command(output) as report, driving(config, agent=agent) as cluster:
        holders = cluster.unlock()
        report.add(holders=holders)
        report.say(f"Cleared the lock of {'; '.join(holders)}." if holders else "The cluster was not locked.")


def etcd_recover(
    survivor: Annotated[str, typer.Option("--from", metavar="NAME", help="The member whose data to keep.")],
    config: ConfigPath = DEFAULT_CONFIG,
    yes: Yes = False,
    lock_timeout: LockTimeout = 0,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Rebuild etcd from one member's current data, after its quorum is lost."""
    with command(output) as report:
        with driving(config, agent=agent, lock_timeout=lock_timeout, ask=not yes) as cluster:
            result = report_steps(report, lambda: cluster.recover_etcd(survivor))
        report.say(f"etcd has a quorum again ({count_done(result)}).")
        if lost := " ".join(result.failed_nodes):
            report.say(f"Left out, as they did not answer: {lost}.")
            report.say(f"If they are gone for good, run: kdeploy remove-node {lost}")


def trust(
    name: Annotated[str, typer.Argument(help="A node's name or address, or `bastion`.")],
    fingerprint: Annotated[
        str | None, typer.Option(help="Accept only the key with this SHA256 fingerprint.")
    ] = None,
    config: ConfigPath = DEFAULT_CONFIG,
    _yes: Yes = False,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Accept the host key of a rebuilt host."""
    with command(output) as report, driving(config, agent=agent) as cluster:
        accepted = cluster.trust(name, fingerprint=fingerprint)
        report.add(fingerprint=accepted)
        report.say(f"{name} is now known by the key {accepted}.")

"""`plan`, `up`, `remove-node` and `remove`."""

from pathlib import Path
from typing import Annotated

import typer

from kdeploy.cli.driving import count_done, driving, report_steps
from kdeploy.cli.options import (
    DEFAULT_CONFIG,
    AgentAuth,
    ConfigPath,
    DrainTimeout,
    Format,
    LockTimeout,
    Output,
    Strict,
    Yes,
)
from kdeploy.cli.reporting import Report, command
from kdeploy.results import Result

CHANGES_PENDING = 4


def plan(
    config: ConfigPath = DEFAULT_CONFIG,
    detailed_exitcode: Annotated[
        bool, typer.Option("--detailed-exitcode", help="Exit 4 if there are steps.")
    ] = False,
    strict: Strict = False,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Show what `up` would do. Changes nothing."""
    with command(output) as report, driving(config, strict=strict, agent=agent) as cluster:
        if not report_steps(report, cluster.plan, ran=False).steps:
            report.say("No changes: the cluster matches its file.")
        elif detailed_exitcode:
            report.exit_code = CHANGES_PENDING


def up(
    config: ConfigPath = DEFAULT_CONFIG,
    yes: Yes = False,
    no_remove: Annotated[bool, typer.Option("--no-remove", help="Refuse to remove nodes.")] = False,
    recover_state: Annotated[
        bool, typer.Option("--recover-state", help="Fetch the state from the hosts, if they have one.")
    ] = False,
    drain_timeout: DrainTimeout = None,
    lock_timeout: LockTimeout = 0,
    strict: Strict = False,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Create the cluster, or bring it in line with its file."""
    with command(output) as report:
        with driving(config, strict=strict, agent=agent, lock_timeout=lock_timeout) as cluster:
            result = report_steps(
                report,
                lambda: cluster.up(
                    yes=yes, remove=not no_remove, recover_state=recover_state, drain_timeout=drain_timeout
                ),
            )
        _say_ready(report, result)


def run_up(report: Report, config: Path) -> None:
    with driving(config) as cluster:
        result = report_steps(report, cluster.up)
    _say_ready(report, result)


def remove_node(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Node names or addresses.")],
    config: ConfigPath = DEFAULT_CONFIG,
    yes: Yes = False,
    force: Annotated[
        bool, typer.Option("--force", help="Go on if the drain is blocked. Never overrides quorum.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the steps.")] = False,
    keep_config: Annotated[
        bool, typer.Option("--keep-config", help="Leave the cluster file as it is.")
    ] = False,
    drain_timeout: DrainTimeout = None,
    lock_timeout: LockTimeout = 0,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Drain nodes, take them out of the cluster and its file, and clean their hosts."""
    with command(output) as report:
        with driving(config, agent=agent, lock_timeout=lock_timeout) as cluster:
            result = report_steps(
                report,
                lambda: cluster.remove_node(
                    *names,
                    yes=yes,
                    force=force,
                    dry_run=dry_run,
                    keep_config=keep_config,
                    drain_timeout=drain_timeout,
                ),
                ran=not dry_run,
            )
        if not dry_run:
            report.say(f"Not in the cluster: {', '.join(names)} ({count_done(result)}).")


def remove(
    config: ConfigPath = DEFAULT_CONFIG,
    yes: Annotated[bool, typer.Option("--yes", "-y", "--force", help="Do not ask.")] = False,
    lock_timeout: LockTimeout = 0,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Take the whole cluster down. Snapshots, images and the files on volumes stay."""
    with command(output) as report:
        with driving(config, agent=agent, lock_timeout=lock_timeout) as cluster:
            result = report_steps(report, lambda: cluster.remove(yes=yes))
        report.say(f"The cluster is removed ({count_done(result)}).")


def _say_ready(report: Report, result: Result) -> None:
    report.say(f"The cluster is ready ({count_done(result)}). Its kubeconfig is {result.kubeconfig}")

"""`import-rke`."""

from dataclasses import asdict
from typing import Annotated

import typer

from kdeploy.cli.driving import driving
from kdeploy.cli.options import DEFAULT_CONFIG, AgentAuth, ConfigPath, Format, Output, SkipChecks, Yes
from kdeploy.cli.reporting import command
from kdeploy.rke.blockers import TakeoverBlockedError


def import_rke(
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="RKE's state, one of its snapshots, or `cluster` for the copy there.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report, and write no state.")] = False,
    config: ConfigPath = DEFAULT_CONFIG,
    skip_check: SkipChecks = None,
    _yes: Yes = False,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Adopt RKE's running cluster, for the next `up` to convert. Changes no host."""
    in_cluster = source == "cluster"
    with command(output) as report:
        try:
            with driving(config, agent=agent) as cluster:
                found = cluster.import_rke(
                    None if in_cluster else source,
                    from_cluster=in_cluster,
                    dry_run=dry_run,
                    skip_checks=skip_check or (),
                )
        except TakeoverBlockedError as error:
            report.add(blockers=[asdict(blocker) for blocker in error.blockers])
            raise
        report.add(**asdict(found), blockers=[])
        report.say(
            f"RKE runs Kubernetes {found.kubernetes_version} on {', '.join(found.nodes)}. With `kdeploy up`:"
        )
        for change in found.changes:
            report.say(f"- {change}")
        report.say(
            f"The state is in {found.state}. Do not run RKE again." if found.state else "Nothing was written."
        )

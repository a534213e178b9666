"""`import-rke`."""

from dataclasses import asdict
from typing import Annotated

import typer

from kdeploy.cli.options import SkipChecks, Yes
from kdeploy.cli.run import Run
from kdeploy.features.takeover.blockers import TakeoverBlockedError


def import_rke(
    run: Run,
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="RKE's state, one of its snapshots, or `cluster` for the copy there.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report, and write no state.")] = False,
    skip_check: SkipChecks = None,
    _yes: Yes = False,
) -> None:
    """Adopt RKE's running cluster, for the next `up` to convert. Changes no host."""
    in_cluster = source == "cluster"
    try:
        found = run.cluster.import_rke(
            None if in_cluster else source,
            from_cluster=in_cluster,
            dry_run=dry_run,
            skip_checks=skip_check or (),
        )
    except TakeoverBlockedError as error:
        run.add(blockers=[asdict(blocker) for blocker in error.blockers])
        raise
    run.add(**asdict(found), blockers=[])
    run.say(f"RKE runs Kubernetes {found.kubernetes_version} on {', '.join(found.nodes)}. With `kdeploy up`:")
    for change in found.changes:
        run.say(f"- {change}")
    run.say(
        f"The state is in {found.state}. Do not run RKE again." if found.state else "Nothing was written."
    )

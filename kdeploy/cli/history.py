"""`history`, `history show` and `history diff`."""

from dataclasses import asdict
from typing import Annotated

import typer

from kdeploy.cli.plan_display import difference_lines
from kdeploy.cli.reporting import table
from kdeploy.cli.run import Run
from kdeploy.support.errors import some

_Revision = Annotated[
    int, typer.Argument(metavar="N", help="The number of a revision, as `kdeploy history` shows it.")
]


def history(run: Run) -> None:
    """List who applied which configuration, and when.

    Each configuration that was applied is a numbered revision. This command needs only the state file.
    """
    revisions = run.cluster.history()
    run.add(revisions=[asdict(revision) | {"time": revision.time.isoformat()} for revision in revisions])
    rows = [
        (
            str(revision.number),
            f"{revision.time:%Y-%m-%d %H:%M}",
            f"{revision.user}@{revision.machine}",
            revision.command,
            "yes" if revision.finished else "no",
            some(list(revision.nodes)) if revision.nodes else "",
        )
        for revision in revisions
    ]
    heading = ("REVISION", "TIME (UTC)", "BY", "COMMAND", "FINISHED", "NODES")
    run.say(
        table([heading, *rows])
        if rows
        else "No revision is recorded yet. The next `kdeploy up` records the first one."
    )


def show(run: Run, number: _Revision) -> None:
    """Print the configuration of a revision as a cluster.yml.

    The output includes the secrets that are available on this machine. To roll back, save it as your cluster.yml
    and run `kdeploy up`.
    """
    text = run.cluster.show_revision(number)
    run.add(revision=number, text=text)
    run.say(text.removesuffix("\n"))


def diff(
    run: Run,
    first: _Revision,
    second: Annotated[
        int | None,
        typer.Argument(metavar="[M]", help="The revision to compare with. The default is the newest."),
    ] = None,
) -> None:
    """Show what changed between two revisions.

    Secrets are masked.
    """
    changes = run.cluster.diff_revisions(first, second)
    run.add(changes=[asdict(change) for change in changes])
    run.say("\n".join(difference_lines(changes)) or "No differences.")

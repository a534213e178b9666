"""`plan`, `up`, `remove` and `import-rke`."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from kdeploy.cli.host_options import HostFlags
from kdeploy.cli.options import (
    AnyDocker,
    BundlePath,
    CertDir,
    CustomCerts,
    DrainTimeout,
    Limit,
    SkipChecks,
    Waivers,
    Yes,
)
from kdeploy.cli.plan_display import as_markdown
from kdeploy.cli.reporting import Report, table
from kdeploy.cli.run import LockingRun, Run, count_done
from kdeploy.cli.timings import timed
from kdeploy.features.takeover.blockers import TakeoverBlockedError
from kdeploy.model.findings import PORT_CHECKS
from kdeploy.model.reports import WorkloadMove
from kdeploy.model.results import Result
from kdeploy.support.errors import InputError, counted

CHANGES_PENDING = 4

_Local = Annotated[bool, typer.Option("--local", hidden=True)]
_Dind = Annotated[bool, typer.Option("--dind", hidden=True)]
_DindSetting = Annotated[str | None, typer.Option(hidden=True)]


def plan(
    run: Run,
    detailed_exitcode: Annotated[
        bool, typer.Option("--detailed-exitcode", help="Exit 4 if there are steps.")
    ] = False,
    bundle: BundlePath = None,
    custom_certs: CustomCerts = False,
    cert_dir: CertDir = None,
    limit: Limit = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the plan, for `up --plan`.")] = None,
    recover_state: Annotated[
        bool, typer.Option("--recover-state", help="Read the state from the hosts, and write no file.")
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
) -> None:
    """Show what `up` would do, with old and new values. Changes nothing."""
    result = run.steps(
        lambda: run.cluster.plan(
            bundle=bundle,
            custom_certs=custom_certs,
            cert_dir=cert_dir,
            limit=limit or (),
            out=out,
            recover_state=recover_state,
        ),
        ran=False,
        markdown=markdown,
    )
    if result.steps:
        run.exit_code = CHANGES_PENDING if detailed_exitcode else 0
    elif markdown:
        run.say(as_markdown((), result.left))
    else:
        run.say(
            "No changes within the limit." if result.left else "No changes: the cluster matches its file."
        )


def up(
    run: LockingRun,
    waivers: Waivers,
    hosts: HostFlags,
    yes: Yes = False,
    no_remove: Annotated[
        bool, typer.Option("--no-remove", help="Refuse to remove nodes or their roles.")
    ] = False,
    recover_state: Annotated[
        bool, typer.Option("--recover-state", help="Fetch the state from the hosts, if they have one.")
    ] = False,
    bundle: BundlePath = None,
    disable_port_check: Annotated[
        bool, typer.Option("--disable-port-check", help="Skip the checks ports-free and ports-open.")
    ] = False,
    update_only: Annotated[
        bool, typer.Option("--update-only", help="Restart no etcd or control-plane container.")
    ] = False,
    init: Annotated[bool, typer.Option("--init", help="Only write a new cluster's state file.")] = False,
    timings: Annotated[
        bool, typer.Option("--timings", help="Show the critical path: where the time went.")
    ] = False,
    local: _Local = False,
    dind: _Dind = False,
    dind_storage_driver: _DindSetting = None,
    dind_dns_server: _DindSetting = None,
    drain_timeout: DrainTimeout = None,
    custom_certs: CustomCerts = False,
    cert_dir: CertDir = None,
    limit: Limit = None,
    saved: Annotated[
        Path | None, typer.Option("--plan", metavar="FILE", help="Run what `plan --out` saved, or nothing.")
    ] = None,
) -> None:
    """Create the cluster, or bring it in line with its file."""
    _refuse_modes("up", local, dind or bool(dind_storage_driver or dind_dns_server))
    with timed(run, wanted=timings) as stopwatch:
        run.listeners.append(stopwatch)
        result = run.steps(
            lambda: run.cluster.up(
                yes=yes,
                remove=not no_remove,
                recover_state=recover_state,
                custom_certs=custom_certs,
                cert_dir=cert_dir,
                drain_timeout=drain_timeout,
                bundle=bundle,
                skip_checks=[*waivers.checks(), *PORT_CHECKS * disable_port_check],
                update_only=update_only,
                init=init,
                limit=limit or (),
                plan=saved,
                **hosts.keywords(),
            ),
        )
        stopwatch.result = result
    if init:
        run.say(f"{'Wrote' if result.changed else 'There already is'} {run.cluster.files.state}.")
    else:
        say_ready(run, result)


def remove(
    run: LockingRun,
    yes: Annotated[bool, typer.Option("--yes", "-y", "--force", help="Do not ask.")] = False,
    _: AnyDocker = False,
    local: _Local = False,
    dind: _Dind = False,
) -> None:
    """Take the whole cluster down. Snapshots, images and the files on volumes stay."""
    _refuse_modes("down", local, dind)
    result = run.steps(lambda: run.cluster.remove(yes=yes))
    run.say(f"The cluster is removed ({count_done(result)}).")


def _refuse_modes(lab_command: str, local: bool, dind: bool) -> None:
    """Refuse RKE's --local and --dind, and say what to use instead."""
    if dind:
        raise InputError(
            "--dind is not supported",
            remedy=f"For trial hosts on this machine, run `kdeploy lab {lab_command}`.",
        )
    if local:
        raise InputError(
            "--local is not supported: kdeploy reaches every host over SSH",
            remedy="List this machine by its network address, as `kdeploy init --node USER@ADDRESS` does.",
        )


def say_ready(report: Report, result: Result) -> None:
    kubeconfig = f" Its kubeconfig is {result.kubeconfig}" if result.kubeconfig else ""
    report.say(f"The cluster is ready ({count_done(result)}).{kubeconfig}")
    if result.left:
        report.say(f"Left for a full `up`: {counted(len(result.left), 'step')}.")


def import_rke(
    run: LockingRun,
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
    undo: Annotated[bool, typer.Option("--undo", help="Give a half-converted cluster back to RKE.")] = False,
    drain_timeout: DrainTimeout = None,
    _yes: Yes = False,
) -> None:
    """Adopt RKE's running cluster, for the next `up` to convert. Only --undo changes a host."""
    if undo:
        undoing = partial(run.cluster.undo_takeover, dry_run=dry_run, drain_timeout=drain_timeout)
        result = run.steps(undoing, ran=not dry_run)
        if not dry_run:
            run.say(f"RKE runs the cluster again ({count_done(result)}).")
        return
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
        _show_workloads(run, error.workloads)
        raise
    run.add(**asdict(found), blockers=[])
    run.say(f"RKE runs Kubernetes {found.kubernetes_version} on {', '.join(found.nodes)}. With `kdeploy up`:")
    for change in found.changes:
        run.say(f"- {change}")
    _show_workloads(run, found.workloads)
    run.say(
        f"The state is in {found.state}. Do not run RKE again." if found.state else "Nothing was written."
    )


def _show_workloads(run: Run, moves: Sequence[WorkloadMove]) -> None:
    run.add(workloads=[asdict(move) for move in moves])
    if rows := [(m.node, m.workload, str(m.pods), m.effect, "; ".join(m.notes)) for m in moves]:
        run.say(f"\n{table([('NODE', 'WORKLOAD', 'PODS', 'EFFECT', 'NOTES'), *rows])}\n")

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
    UnusedYes,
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

_Local = Annotated[
    bool,
    typer.Option(
        "--local",
        hidden=True,
        help="Not supported: exits 2. List this machine as a node with its network address.",
    ),
]
_NO_DIND = "Not supported: exits 2. For test hosts on this machine, use `kdeploy lab`."
_Dind = Annotated[bool, typer.Option("--dind", hidden=True, help=_NO_DIND)]
_DindSetting = Annotated[str | None, typer.Option(hidden=True, help=_NO_DIND)]


def plan(
    run: Run,
    detailed_exitcode: Annotated[
        bool,
        typer.Option(
            "--detailed-exitcode",
            help="Exit with code 4 if there are changes to apply, and 0 if there are none.",
        ),
    ] = False,
    bundle: BundlePath = None,
    custom_certs: CustomCerts = False,
    cert_dir: CertDir = None,
    limit: Limit = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Save the plan to this file, to apply it later with `kdeploy up --plan`."
        ),
    ] = None,
    recover_state: Annotated[
        bool,
        typer.Option(
            "--recover-state", help="Read the state from the copy on the hosts, without writing a state file."
        ),
    ] = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the plan as Markdown, for a pull request.")
    ] = False,
) -> None:
    """Show what `up` would change, without changing anything.

    The plan lists each step with its reason and the old and new values. It also says what would restart and which
    nodes would be drained.
    """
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
            "No changes on the nodes that --limit names."
            if result.left
            else "No changes: the cluster matches its config file."
        )


def up(
    run: LockingRun,
    waivers: Waivers,
    hosts: HostFlags,
    yes: Yes = False,
    no_remove: Annotated[
        bool,
        typer.Option(
            "--no-remove",
            help="Fail without changes if the run would remove a node or a role, uninstall a chart, or delete "
            "the objects of your manifests, the ingress controller or the DNS cache.",
        ),
    ] = False,
    recover_state: Annotated[
        bool,
        typer.Option(
            "--recover-state", help="First fetch the state file from the hosts, if they have a copy."
        ),
    ] = False,
    bundle: BundlePath = None,
    disable_port_check: Annotated[
        bool,
        typer.Option(
            "--disable-port-check",
            hidden=True,
            help="The same as `--skip-check ports-free --skip-check ports-open`.",
        ),
    ] = False,
    update_only: Annotated[
        bool,
        typer.Option(
            "--update-only",
            help="Do not replace running etcd or control-plane containers. Has no effect when such nodes are added.",
        ),
    ] = False,
    init: Annotated[
        bool,
        typer.Option(
            "--init", help="Only write the state file of a new cluster, without deploying Kubernetes."
        ),
    ] = False,
    timings: Annotated[
        bool,
        typer.Option(
            "--timings",
            help="Afterwards, show the steps that determined how long the run took (its critical path).",
        ),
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
        Path | None,
        typer.Option(
            "--plan",
            metavar="FILE",
            help="Apply a plan saved by `kdeploy plan --out`. "
            "Fails without changes if the cluster or cluster.yml has changed since.",
        ),
    ] = None,
) -> None:
    """Create the cluster, or apply your changes to cluster.yml.

    `up` also upgrades Kubernetes when you change `kubernetes_version`, and repairs components that are broken. It
    returns once the cluster is usable. After a failure or an interruption, run it again to continue.
    """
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
        state = run.cluster.files.state
        run.say(f"Wrote {state}." if result.changed else f"{state} already exists, and was not changed.")
    else:
        say_ready(run, result)


def remove(
    run: LockingRun,
    yes: Annotated[bool, typer.Option("--yes", "-y", "--force", help="Do not ask for confirmation.")] = False,
    _: AnyDocker = False,
    local: _Local = False,
    dind: _Dind = False,
) -> None:
    """Delete the whole cluster and its data.

    kdeploy asks for confirmation, and takes a last etcd snapshot first. Snapshots, images and the files in volumes
    stay on the hosts. To remove only some nodes, use `kdeploy remove-node`.
    """
    _refuse_modes("down", local, dind)
    result = run.steps(lambda: run.cluster.remove(yes=yes))
    run.say(f"The cluster is removed ({count_done(result)}).")


def _refuse_modes(lab_command: str, local: bool, dind: bool) -> None:
    """Refuse RKE's --local and --dind, and say what to use instead."""
    if dind:
        raise InputError(
            "--dind is not supported",
            remedy=f"For test hosts on this machine, run `kdeploy lab {lab_command}`.",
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
        report.say(
            f"Not applied yet: {counted(len(result.left), 'step')}. "
            "To apply everything, run `kdeploy up` without --limit."
        )


def import_rke(
    run: LockingRun,
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="SOURCE",
            help="Where to read RKE's state: an .rkestate file, an RKE snapshot, or the word `cluster` for the "
            "copy stored in the cluster. The default is NAME.rkestate, next to the config file NAME.yml.",
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="Only show what would change. Do not write the state file or change a host."
        ),
    ] = False,
    skip_check: SkipChecks = None,
    undo: Annotated[
        bool,
        typer.Option(
            "--undo",
            help="Roll back an unfinished takeover, so that RKE manages the cluster again. "
            "This works until every node has been converted.",
        ),
    ] = False,
    drain_timeout: DrainTimeout = None,
    _yes: UnusedYes = False,
) -> None:
    """Take over a running RKE1 cluster.

    This command checks the cluster and writes kdeploy's state file. It changes no host, unless you pass --undo. The
    next `kdeploy up` converts the nodes.
    """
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

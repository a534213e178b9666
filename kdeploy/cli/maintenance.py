"""`reboot`, `drain`, `uncordon`, `restart`, `logs`, `etcd status`, `etcd defrag` and `etcd move-data`."""

from dataclasses import asdict
from typing import Annotated

import typer

from kdeploy.api.maintenance import LOG_LINES
from kdeploy.cli.completion import node_names
from kdeploy.cli.options import DrainTimeout, Format, Limit, UnusedYes, Yes
from kdeploy.cli.reporting import table
from kdeploy.cli.run import LockingRun, Run, count_done
from kdeploy.model.reports import EtcdMember, EtcdReport
from kdeploy.support.errors import InputError, KdeployError

_Node = Annotated[
    str, typer.Argument(metavar="NODE", help="The node's name or address.", autocompletion=node_names)
]
_Component = Annotated[
    str, typer.Argument(metavar="COMPONENT", help="The component, such as etcd, kube-apiserver or kubelet.")
]


def reboot(
    run: LockingRun,
    nodes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NODE]...",
            help="The nodes or pools to reboot. The default is all nodes.",
            autocompletion=node_names,
        ),
    ] = None,
    command: Annotated[
        str | None,
        typer.Option(
            "--run",
            metavar="COMMAND",
            help="Run this shell command as root on each host, after the drain and before the reboot.",
        ),
    ] = None,
    if_required: Annotated[
        bool,
        typer.Option(
            "--if-required",
            help="Reboot only hosts whose operating system reports that a reboot is required, such as with "
            "/run/reboot-required.",
        ),
    ] = False,
    no_drain: Annotated[bool, typer.Option("--no-drain", help="Do not drain the nodes first.")] = False,
    drain_timeout: DrainTimeout = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show the steps, without changing anything.")
    ] = False,
    cancel: Annotated[
        bool,
        typer.Option(
            "--cancel", help="Cancel an unfinished rolling reboot. The next `kdeploy up` uncordons its nodes."
        ),
    ] = False,
    yes: Yes = False,
) -> None:
    """Reboot nodes in turn, with a drain and a health check.

    Each node is drained, rebooted, checked and uncordoned. After a failure or an interruption, run the same command
    again to continue where it stopped.
    """
    if cancel and (nodes or command or if_required or dry_run):
        raise InputError(
            "you cannot use --cancel with node names, --run, --if-required or --dry-run",
            remedy="Run `kdeploy reboot --cancel` alone. It cancels the reboot for all nodes.",
        )
    if cancel:
        run.steps(run.cluster.cancel_reboot)
        run.say("No reboot is under way.")
        return
    result = run.steps(
        lambda: run.cluster.reboot(
            *nodes or (),
            run=command,
            if_required=if_required,
            drain=not no_drain,
            drain_timeout=drain_timeout,
            yes=yes,
            dry_run=dry_run,
        ),
        ran=not dry_run,
    )
    if not result.steps:
        run.say("No host needs a reboot.")
    elif not dry_run:
        run.say(f"Every node is done, and healthy ({count_done(result)}).")


def drain(
    run: LockingRun,
    node: _Node,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Also evict pods that have emptyDir volumes or no controller. PodDisruptionBudgets still apply.",
        ),
    ] = False,
    drain_timeout: DrainTimeout = None,
    _yes: UnusedYes = False,
) -> None:
    """Cordon a node and evict its pods.

    The node stays cordoned until you run `kdeploy uncordon`.
    """
    run.steps(lambda: run.cluster.drain(node, force=force, drain_timeout=drain_timeout))
    run.say(f"{node} is drained. To use it again, run: kdeploy uncordon {node}")


def uncordon(run: LockingRun, node: _Node, _yes: UnusedYes = False) -> None:
    """Allow pods to be scheduled on a node again."""
    result = run.steps(lambda: run.cluster.uncordon(node))
    run.say(f"{node} is schedulable ({count_done(result)}).")


def restart(run: LockingRun, component: _Component, limit: Limit = None, _yes: UnusedYes = False) -> None:
    """Restart a component, such as the kubelet, node by node.

    The component keeps its current settings. To apply changes to cluster.yml, use `kdeploy up`.
    """
    result = run.steps(lambda: run.cluster.restart(component, *limit or ()))
    run.say(f"{component} has restarted, and is healthy ({count_done(result)}).")


def logs(
    run: Run,
    node: _Node,
    component: _Component,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing new lines until you press Ctrl-C.")
    ] = False,
    tail: Annotated[
        int, typer.Option(min=0, metavar="LINES", help="How many of the most recent lines to show.")
    ] = LOG_LINES,
) -> None:
    """Show the log of a component on one node.

    For the log of the containerd that runs the pods, use the component name `runtime`.
    """
    lines: list[str] = []
    run.add(lines=lines)
    for line in run.cluster.logs(node, component, tail=tail, follow=follow):
        if run.output is Format.JSON:
            lines.append(line)
        run.say(line)


def etcd_status(run: Run) -> None:
    """Show the health, size and alarms of each etcd member.

    The table also shows the leader, the space in use and the quota. Exits with code 1 if a member is unhealthy.
    """
    report = run.cluster.etcd_status()
    run.add(healthy=report.healthy, members=_as_json(report))
    run.say(
        table([("NODE", "STATE", "VERSION", "SIZE", "IN USE", "QUOTA", "ALARMS"), *map(_row, report.members)])
    )
    for member in (member for member in report.members if member.problem or member.alarms):
        raise KdeployError(
            member.problem or f"etcd refuses writes: it has raised the alarm {member.alarms[0]}",
            code="unhealthy",
            node=member.node,
            remedy="Run `kdeploy up`. It repairs etcd, or tells you what to do.",
        )


def defrag(
    run: LockingRun,
    no_compact: Annotated[
        bool, typer.Option("--no-compact", help="Do not compact etcd's key history before defragmenting.")
    ] = False,
    _yes: UnusedYes = False,
) -> None:
    """Defragment etcd to free unused disk space.

    Members are defragmented one at a time, the leader last.
    """
    result = run.steps(lambda: run.cluster.defragment_etcd(compact=not no_compact))
    run.add(before=_as_json(result.before), after=_as_json(result.after))
    pairs = zip(result.before.members, result.after.members, strict=True)
    run.say(
        table(
            [("NODE", "BEFORE", "AFTER"), *((old.node, _mib(old.size), _mib(new.size)) for old, new in pairs)]
        )
    )


def move_data(
    run: LockingRun,
    folder: Annotated[
        str, typer.Argument(metavar="DIRECTORY", help="An empty directory on the new disk of each etcd host.")
    ],
    limit: Limit = None,
    _yes: UnusedYes = False,
) -> None:
    """Move etcd's data to another disk.

    Members are moved one at a time.
    """
    result = run.steps(lambda: run.cluster.move_etcd_data(folder, *limit or ()))
    run.say(f"etcd's data is in {folder} ({count_done(result)}).")


def _as_json(report: EtcdReport) -> list[dict[str, object]]:
    return [asdict(member) | {"healthy": member.healthy} for member in report.members]


def _row(member: EtcdMember) -> tuple[str, ...]:
    state = "unhealthy" if not member.healthy else "leader" if member.leader else "follower"
    sizes = map(_mib, (member.size, member.used, member.quota))
    return member.node, state, member.version or "?", *sizes, ", ".join(member.alarms) or "none"


def _mib(size: int | None) -> str:
    return "?" if size is None else f"{size / 2**20:.1f} MiB"

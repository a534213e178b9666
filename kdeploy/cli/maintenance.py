"""`reboot`, `drain`, `uncordon`, `restart`, `logs`, `etcd status`, `etcd defrag` and `etcd move-data`."""

from dataclasses import asdict
from typing import Annotated

import typer

from kdeploy.api.maintenance import LOG_LINES
from kdeploy.cli.completion import node_names
from kdeploy.cli.options import DrainTimeout, Format, Limit, Yes
from kdeploy.cli.reporting import table
from kdeploy.cli.run import LockingRun, Run, count_done
from kdeploy.model.reports import EtcdMember, EtcdReport
from kdeploy.support.errors import InputError, KdeployError

_Node = Annotated[str, typer.Argument(help="A node's name or address.", autocompletion=node_names)]
_Component = Annotated[str, typer.Argument(help="Such as etcd, kube-apiserver or kubelet.")]


def reboot(
    run: LockingRun,
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODE]...", help="All by default.", autocompletion=node_names),
    ] = None,
    command: Annotated[
        str | None, typer.Option("--run", metavar="COMMAND", help="Run this as root, after the drain.")
    ] = None,
    if_required: Annotated[
        bool, typer.Option("--if-required", help="Reboot only hosts that ask for it.")
    ] = False,
    no_drain: Annotated[bool, typer.Option("--no-drain", help="Leave pods where they are.")] = False,
    drain_timeout: DrainTimeout = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the steps.")] = False,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Forget a round that has stopped halfway.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Drain, reboot, prove and uncordon nodes in turn. Run it again to go on where it stopped."""
    if cancel and (nodes or command or if_required or dry_run):
        raise InputError("--cancel forgets the whole round", remedy="Give it alone.")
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
        run.say(f"Every node has had its turn, and works ({count_done(result)}).")


def drain(
    run: LockingRun,
    node: _Node,
    force: Annotated[
        bool, typer.Option("--force", help="Also evict pods with emptyDir volumes or no controller.")
    ] = False,
    drain_timeout: DrainTimeout = None,
    _yes: Yes = False,
) -> None:
    """Move a node's pods away, and keep new ones off it until `uncordon`."""
    run.steps(lambda: run.cluster.drain(node, force=force, drain_timeout=drain_timeout))
    run.say(f"{node} is drained. To use it again, run: kdeploy uncordon {node}")


def uncordon(run: LockingRun, node: _Node, _yes: Yes = False) -> None:
    """Let a node take pods again."""
    result = run.steps(lambda: run.cluster.uncordon(node))
    run.say(f"{node} takes pods ({count_done(result)}).")


def restart(run: LockingRun, component: _Component, limit: Limit = None, _yes: Yes = False) -> None:
    """Restart a component as it is, on one node after another."""
    result = run.steps(lambda: run.cluster.restart(component, *limit or ()))
    run.say(f"{component} has restarted, and is healthy ({count_done(result)}).")


def logs(
    run: Run,
    node: _Node,
    component: _Component,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until interrupted.")] = False,
    tail: Annotated[int, typer.Option(min=0, metavar="LINES", help="How many earlier lines.")] = LOG_LINES,
) -> None:
    """Show a component's log on one node. `runtime` is the pods' containerd."""
    lines: list[str] = []
    run.add(lines=lines)
    for line in run.cluster.logs(node, component, tail=tail, follow=follow):
        if run.output is Format.JSON:
            lines.append(line)
        run.say(line)


def etcd_status(run: Run) -> None:
    """Show each member's size, use, quota and alarms, and the leader. Exits 1 if one is unhealthy."""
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
            remedy="`kdeploy up` mends etcd, or says what it needs.",
        )


def defrag(
    run: LockingRun,
    no_compact: Annotated[bool, typer.Option("--no-compact", help="Keep the last minutes' history.")] = False,
    _yes: Yes = False,
) -> None:
    """Give etcd's unused space back: one member at a time, the leader last."""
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
    folder: Annotated[str, typer.Argument(help="An empty folder on the hosts, on the other disk.")],
    limit: Limit = None,
    _yes: Yes = False,
) -> None:
    """Move etcd's data to another disk, one member at a time."""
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

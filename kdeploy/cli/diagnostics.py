"""`status`, `verify`, `support-bundle` and `version`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kdeploy.api.diagnostics import PATIENCE
from kdeploy.cli.options import Format, seconds
from kdeploy.cli.reporting import table
from kdeploy.cli.run import Run
from kdeploy.model.reports import HEALTHY, ClusterStatus, Dated, EtcdStatus, HealthProblem, NodeStatus
from kdeploy.support.errors import InputError, KdeployError, counted


class StatusFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    PROMETHEUS = "prometheus"


_StatusOutput = Annotated[
    StatusFormat,
    typer.Option(
        "--output",
        "-o",
        metavar="FORMAT",
        help="The format of the result: `text`, `json` for one JSON document, or `prometheus` for metrics.",
    ),
]


@dataclass
class StatusRun(Run):
    """A `Run` whose `--output` also takes `prometheus`. Errors are then printed as for text."""

    output: _StatusOutput = StatusFormat.TEXT  # type: ignore[assignment]

    def __post_init__(self) -> None:
        self.wants_metrics = self.output is StatusFormat.PROMETHEUS
        self.output = Format.JSON if self.output is StatusFormat.JSON else Format.TEXT  # type: ignore[assignment]
        super().__post_init__()


def status(
    run: StatusRun,
    file: Annotated[
        Path | None,
        typer.Option(
            "--file",
            metavar="PATH",
            help="With `--output prometheus`: write the metrics to this file, replacing it atomically.",
        ),
    ] = None,
    cluster_label: Annotated[
        str | None,
        typer.Option(
            "--cluster-label",
            metavar="NAME",
            help="With `--output prometheus`: the value of the `cluster` label. "
            "The default is `cluster_name`, or else the config file's name.",
        ),
    ] = None,
) -> None:
    """Show the health of the nodes, etcd and add-ons.

    Exits with code 1 if something is unhealthy. This also works while the Kubernetes API is down.
    """
    if run.wants_metrics:
        found = run.cluster.export_metrics(file or _print_metrics, cluster_label=cluster_label)
    elif file or cluster_label:
        raise InputError(
            "--file and --cluster-label work only with metrics output", remedy="Add `--output prometheus`."
        )
    else:
        found = run.cluster.status()
        run.add(healthy=found.healthy, **asdict(found))
        run.say("\n".join(_status_lines(found)))
    _fail_on(
        found.problems,
        "unhealthy",
        "Run `kdeploy up` to repair components, etcd and add-ons. "
        "For other problems, see docs/guides/troubleshooting.md.",
    )


def verify(
    run: Run,
    timeout: Annotated[
        float,
        typer.Option(
            parser=seconds,
            metavar="DURATION",
            help="How long to wait for each check to pass, such as 90s or 5m.",
        ),
    ] = PATIENCE,
) -> None:
    """Test pods, the pod network, DNS, logs, exec and ingress.

    kdeploy starts test pods in a temporary namespace, and deletes them afterwards. Exits with code 1 if a check
    fails.
    """
    found = run.cluster.verify(timeout=timeout)
    run.add(**asdict(found))
    run.say(table([(check.name, check.outcome, check.detail) for check in found.checks]))
    _fail_on(
        found.problems,
        "verify_failed",
        "See docs/guides/troubleshooting.md, or raise --timeout on slow hosts.",
    )


def support_bundle(
    run: Run,
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]", help="The archive to write. The default is kdeploy-support-TIME.tar.gz."
        ),
    ] = None,
) -> None:
    """Collect logs and settings in an archive for a bug report.

    Secrets are removed, but the archive contains host names and addresses.
    """
    path = run.cluster.support_bundle(file)
    run.add(path=path.absolute())
    run.say(f"Wrote {path}. It holds host names and addresses, so look through it before you share it.")


def version(run: Run) -> None:
    """Show the versions of kdeploy, the API server and kubelets."""
    found = run.cluster.versions()
    run.add(**asdict(found))
    run.say(f"kdeploy {found.kdeploy}")
    run.say(f"Server Version: {found.server or f'unknown, because {run.cluster.files.state} does not exist'}")
    for name, text in found.kubelets.items():
        run.say(f"kubelet on {name}: {text}")


def _print_metrics(text: str) -> None:
    """Print as bytes, since the format is UTF-8 with plain line feeds whatever the locale."""
    typer.echo(text.encode(), nl=False)


def _fail_on(problems: Sequence[HealthProblem], code: str, remedy: str) -> None:
    if problems:
        named = {name for problem in problems for name in problem.nodes}
        message = "\n  ".join((f"{counted(len(problems), 'problem')}:", *map(str, problems)))
        raise KdeployError(message, code=code, node=named.pop() if len(named) == 1 else None, remedy=remedy)


def _status_lines(found: ClusterStatus) -> Iterator[str]:
    yield f"Kubernetes {found.kubernetes_version}, API {'up' if found.api else 'down'}\n"
    yield table(
        [("NODE", "ADDRESS", "ROLES", "VERSION", "READY", "COMPONENTS"), *map(_node_row, found.nodes)]
    )
    if found.etcd:
        yield "\n" + table([("ETCD", "STATE", "VERSION", "SIZE"), *map(_etcd_row, found.etcd)])
    if found.addons:
        yield "\n" + table([("ADD-ON", "STATE"), *found.addons.items()])
    if found.drift:
        drift = f"`up` would run {counted(len(found.drift), 'step')}; see `kdeploy plan`"
    else:
        drift = "not known" if found.drift is None else "none"
    rows = [
        ("First expiry:", _dated(found.first_expiry)),
        ("Newest snapshot:", _dated(found.newest_snapshot)),
    ]
    yield "\n" + table([*rows, ("Drift:", drift)])
    yield from (f"Warning: {warning}" for warning in found.warnings)


def _node_row(node: NodeStatus) -> tuple[str, ...]:
    failing = ", ".join(name for name, text in node.components.items() if text != HEALTHY)
    components = "unreachable" if not node.reachable else f"unhealthy: {failing}" if failing else HEALTHY
    ready = {True: "yes", False: "no", None: "?"}[node.ready]
    return node.name, node.address, ",".join(node.roles), node.version or "?", ready, components


def _etcd_row(member: EtcdStatus) -> tuple[str, ...]:
    state = "unhealthy" if not member.healthy else "leader" if member.leader else "follower"
    return member.node, state, member.version or "?", f"{member.size / 10**6:.1f} MB" if member.size else "?"


def _dated(dated: Dated | None) -> str:
    if not dated:
        return "none"
    return f"{dated.time:%Y-%m-%d %H:%M} UTC, {dated.name}{f' on {dated.node}' if dated.node else ''}"

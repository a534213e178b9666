"""`plan`, `up`, `remove-node` and `remove`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from kdeploy.cli.completion import node_names
from kdeploy.cli.driving import count_done, driving, report_steps
from kdeploy.cli.keys import CertDir, CustomCerts
from kdeploy.cli.options import (
    DEFAULT_CONFIG,
    AgentAuth,
    BundlePath,
    ConfigPath,
    DrainTimeout,
    Format,
    IgnoreDockerVersion,
    LockTimeout,
    Output,
    SkipChecks,
    Strict,
    Yes,
)
from kdeploy.cli.reporting import Report, command
from kdeploy.cli.timings import timed
from kdeploy.errors import InputError
from kdeploy.preflight.findings import PORT_CHECKS
from kdeploy.results import Result

CHANGES_PENDING = 4

_Local = Annotated[bool, typer.Option("--local", hidden=True)]
_Dind = Annotated[bool, typer.Option("--dind", hidden=True)]
_DindSetting = Annotated[str | None, typer.Option(hidden=True)]


def plan(
    config: ConfigPath = DEFAULT_CONFIG,
    detailed_exitcode: Annotated[
        bool, typer.Option("--detailed-exitcode", help="Exit 4 if there are steps.")
    ] = False,
    bundle: BundlePath = None,
    custom_certs: CustomCerts = False,
    cert_dir: CertDir = None,
    strict: Strict = False,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Show what `up` would do. Changes nothing."""
    with command(output) as report, driving(config, strict=strict, agent=agent) as cluster:
        planning = partial(cluster.plan, bundle=bundle, custom_certs=custom_certs, cert_dir=cert_dir)
        if not report_steps(report, planning, ran=False).steps:
            report.say("No changes: the cluster matches its file.")
        elif detailed_exitcode:
            report.exit_code = CHANGES_PENDING


def up(
    config: ConfigPath = DEFAULT_CONFIG,
    yes: Yes = False,
    no_remove: Annotated[
        bool, typer.Option("--no-remove", help="Refuse to remove nodes or their roles.")
    ] = False,
    recover_state: Annotated[
        bool, typer.Option("--recover-state", help="Fetch the state from the hosts, if they have one.")
    ] = False,
    bundle: BundlePath = None,
    skip: SkipChecks = None,
    ignore_docker_version: IgnoreDockerVersion = False,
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
    lock_timeout: LockTimeout = 0,
    custom_certs: CustomCerts = False,
    cert_dir: CertDir = None,
    strict: Strict = False,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Create the cluster, or bring it in line with its file."""
    with command(output) as report:
        _refuse_modes("up", local, dind or bool(dind_storage_driver or dind_dns_server))
        waived = [
            *(skip or ()),
            *PORT_CHECKS * disable_port_check,
            *["docker-version"] * ignore_docker_version,
        ]
        with (
            timed(report, wanted=timings) as stopwatch,
            driving(
                config, strict=strict, agent=agent, lock_timeout=lock_timeout, watcher=stopwatch
            ) as cluster,
        ):
            result = report_steps(
                report,
                lambda: cluster.up(
                    yes=yes,
                    remove=not no_remove,
                    recover_state=recover_state,
                    custom_certs=custom_certs,
                    cert_dir=cert_dir,
                    drain_timeout=drain_timeout,
                    bundle=bundle,
                    skip_checks=waived,
                    update_only=update_only,
                    init=init,
                ),
            )
            stopwatch.result = result
        if init:
            report.say(f"{'Wrote' if result.changed else 'There already is'} {cluster.files.state}.")
        else:
            _say_ready(report, result)


def run_up(report: Report, config: Path) -> None:
    with driving(config) as cluster:
        result = report_steps(report, cluster.up)
    _say_ready(report, result)


def remove_node(
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME...", help="Node names or addresses.", autocompletion=node_names),
    ],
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
    _: Annotated[bool, typer.Option("--ignore-docker-version", hidden=True)] = False,
    local: _Local = False,
    dind: _Dind = False,
    lock_timeout: LockTimeout = 0,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Take the whole cluster down. Snapshots, images and the files on volumes stay."""
    with command(output) as report:
        _refuse_modes("down", local, dind)
        with driving(config, agent=agent, lock_timeout=lock_timeout) as cluster:
            result = report_steps(report, lambda: cluster.remove(yes=yes))
        report.say(f"The cluster is removed ({count_done(result)}).")


def _refuse_modes(lab_command: str, local: bool, dind: bool) -> None:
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


def _say_ready(report: Report, result: Result) -> None:
    report.say(f"The cluster is ready ({count_done(result)}). Its kubeconfig is {result.kubeconfig}")

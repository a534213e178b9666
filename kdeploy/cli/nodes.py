"""`add-node`, `replace-node`, `remove-node` and `reset-host`."""

from typing import Annotated

import typer

from kdeploy.cli.completion import node_names
from kdeploy.cli.host_options import HostFlags
from kdeploy.cli.options import BundlePath, CertDir, CustomCerts, DrainTimeout, Waivers, Yes
from kdeploy.cli.run import LockingRun, count_done

_DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show the steps.")]
_KeepConfig = Annotated[bool, typer.Option("--keep-config", help="Leave the cluster file as it is.")]
_Force = Annotated[
    bool, typer.Option("--force", help="Go on if the drain is blocked. Never overrides quorum.")
]
_InternalAddress = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="The new host's address for other nodes, if that differs."),
]
_HostKey = Annotated[
    str | None, typer.Option(metavar="FINGERPRINT", help="The SSH host key that the new host must show.")
]


def add_node(
    run: LockingRun,
    waivers: Waivers,
    host_flags: HostFlags,
    hosts: Annotated[
        list[str],
        typer.Argument(
            metavar="[USER@]HOST[:PORT][=ROLE,...]...",
            help="The hosts. Without roles, a host gets those of `node_defaults`, or else is a worker.",
        ),
    ],
    name: Annotated[str | None, typer.Option(help="The node's name, for good. Unset: its address.")] = None,
    pool: Annotated[str | None, typer.Option(help="The pool that the nodes join.")] = None,
    internal_address: _InternalAddress = None,
    host_key: _HostKey = None,
    dry_run: _DryRun = False,
    keep_config: _KeepConfig = False,
    bundle: BundlePath = None,
    custom_certs: CustomCerts = False,
    cert_dir: CertDir = None,
    _yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,  # it asks nothing
) -> None:
    """Join hosts to the cluster, and write their entries into its file."""
    result = run.steps(
        lambda: run.cluster.add_node(
            *hosts,
            name=name,
            pool=pool,
            internal_address=internal_address,
            host_key=host_key,
            dry_run=dry_run,
            keep_config=keep_config,
            bundle=bundle,
            skip_checks=waivers.checks(),
            custom_certs=custom_certs,
            cert_dir=cert_dir,
            **host_flags.keywords(),
        ),
        ran=not dry_run,
    )
    if not (dry_run and result.steps):
        added = name or ", ".join(host.partition("=")[0].rpartition("@")[2] for host in hosts)
        run.say(f"In the cluster: {added} ({count_done(result)}).")


def replace_node(
    run: LockingRun,
    waivers: Waivers,
    host_flags: HostFlags,
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The node's name or address.", autocompletion=node_names)
    ],
    host: Annotated[str, typer.Argument(metavar="[USER@]ADDRESS[:PORT]", help="The new host.")],
    internal_address: _InternalAddress = None,
    host_key: _HostKey = None,
    yes: Yes = False,
    force: _Force = False,
    drain_timeout: DrainTimeout = None,
    dry_run: _DryRun = False,
    keep_config: _KeepConfig = False,
    bundle: BundlePath = None,
    custom_certs: CustomCerts = False,
    cert_dir: CertDir = None,
) -> None:
    """Give a live or dead node's name, roles and pool to a new host."""
    result = run.steps(
        lambda: run.cluster.replace_node(
            name,
            host,
            internal_address=internal_address,
            host_key=host_key,
            yes=yes,
            force=force,
            drain_timeout=drain_timeout,
            dry_run=dry_run,
            keep_config=keep_config,
            bundle=bundle,
            skip_checks=waivers.checks(),
            custom_certs=custom_certs,
            cert_dir=cert_dir,
            **host_flags.keywords(),
        ),
        ran=not dry_run,
    )
    if not (dry_run and result.steps):
        run.say(f"{name} runs on {host.rpartition('@')[2]} ({count_done(result)}).")


def remove_node(
    run: LockingRun,
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME...", help="Nodes' names or addresses, or pools.", autocompletion=node_names
        ),
    ],
    yes: Yes = False,
    force: _Force = False,
    dry_run: _DryRun = False,
    keep_config: _KeepConfig = False,
    drain_timeout: DrainTimeout = None,
) -> None:
    """Drain nodes, take them out of the cluster and its file, and clean their hosts."""
    result = run.steps(
        lambda: run.cluster.remove_node(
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
        run.say(f"Not in the cluster: {', '.join(names)} ({count_done(result)}).")


def reset_host(
    run: LockingRun,
    address: Annotated[str, typer.Argument(metavar="[USER@]ADDRESS[:PORT]", help="The host.")],
    forget: Annotated[
        bool, typer.Option("--forget", help="Give up a removed host that is gone for good.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Clean a host that has left its cluster, or whose cluster is gone."""
    result = run.steps(lambda: run.cluster.reset_host(address, forget=forget, yes=yes))
    run.say(f"{address} is {'given up' if forget else 'clean'} ({count_done(result)}).")

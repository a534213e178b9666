"""`add-node`, `replace-node`, `remove-node` and `reset-host`."""

from typing import Annotated

import typer

from kdeploy.cli.completion import node_names
from kdeploy.cli.host_options import HostFlags
from kdeploy.cli.options import BundlePath, CertDir, CustomCerts, DrainTimeout, UnusedYes, Waivers, Yes
from kdeploy.cli.run import LockingRun, count_done

_DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show the steps, without changing anything.")]
_KeepConfig = Annotated[
    bool, typer.Option("--keep-config", help="Do not edit cluster.yml. You then have to update it yourself.")
]
_Force = Annotated[
    bool,
    typer.Option(
        "--force",
        help="Continue even if pods cannot be evicted. A removal that would break etcd's quorum is still refused.",
    ),
]
_InternalAddress = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="The address at which other nodes reach the new host, if it differs from the SSH address.",
    ),
]
_HostKey = Annotated[
    str | None,
    typer.Option(
        metavar="FINGERPRINT",
        help="Accept the new host only if its SSH host key has this SHA256 fingerprint.",
    ),
]


def add_node(
    run: LockingRun,
    waivers: Waivers,
    host_flags: HostFlags,
    hosts: Annotated[
        list[str],
        typer.Argument(
            metavar="[USER@]HOST[:PORT][=ROLE,...]...",
            help="The hosts to add. "
            "A host given without roles gets the roles in `node_defaults`, or else becomes a worker.",
        ),
    ],
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="The node's name, which cannot be changed later. The default is its address.",
        ),
    ] = None,
    pool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Add the nodes to this pool from cluster.yml.")
    ] = None,
    internal_address: _InternalAddress = None,
    host_key: _HostKey = None,
    dry_run: _DryRun = False,
    keep_config: _KeepConfig = False,
    bundle: BundlePath = None,
    custom_certs: CustomCerts = False,
    cert_dir: CertDir = None,
    _yes: UnusedYes = False,
) -> None:
    """Add hosts to the cluster and to cluster.yml.

    Other edits that you have made to cluster.yml are not applied until the next `kdeploy up`.
    """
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
        str,
        typer.Argument(
            metavar="NODE", help="The name or address of the node to replace.", autocompletion=node_names
        ),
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
    """Replace a node's host with a new machine.

    The new host gets the node's name, roles and pool, and cluster.yml is updated. The old host may be running or
    dead.
    """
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
            metavar="NODE...",
            help="The names or addresses of the nodes to remove, or the names of pools.",
            autocompletion=node_names,
        ),
    ],
    yes: Yes = False,
    force: _Force = False,
    dry_run: _DryRun = False,
    keep_config: _KeepConfig = False,
    drain_timeout: DrainTimeout = None,
) -> None:
    """Remove nodes from the cluster and from cluster.yml.

    kdeploy drains each node, removes it from the cluster and cleans its host. Dead nodes can be removed too.
    """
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
    address: Annotated[str, typer.Argument(metavar="[USER@]ADDRESS[:PORT]", help="The host to clean.")],
    forget: Annotated[
        bool,
        typer.Option(
            "--forget",
            help="Do not clean the host, and stop warning about it. "
            "Use this for a removed host that will never come back.",
        ),
    ] = False,
    yes: Yes = False,
) -> None:
    """Clean up a host that is no longer part of a cluster.

    Use this for a host that was down when its node was removed, or whose cluster no longer exists. kdeploy refuses
    to clean a node of a running cluster.
    """
    result = run.steps(lambda: run.cluster.reset_host(address, forget=forget, yes=yes))
    run.say(f"{address} is {'forgotten' if forget else 'clean'} ({count_done(result)}).")

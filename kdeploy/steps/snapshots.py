"""Moves a leaving host's snapshots to one that stays."""

from shlex import quote

from kdeploy.clients.host import Host
from kdeploy.clients.snapshots import names, on_host
from kdeploy.clients.snapshots.store import scratch_beside
from kdeploy.desired.setups.snapshots import SUFFIX
from kdeploy.plan.actions import MoveSnapshots
from kdeploy.steps.context import Context


def move_snapshots(context: Context, node: str, action: MoveSnapshots) -> None:
    """Move a host's snapshots to another host.

    Each is deleted only once the target has it whole. Nothing there is overwritten.
    """
    source, target = context.host(node), context.host(action.target)
    timeout = context.config.services.etcd.backup_config.timeout
    for copy in on_host.listing(source, context.paths)[0]:
        suffix = SUFFIX if copy.path.endswith(SUFFIX) else names.RKE_SUFFIX
        path, checksum = copy.path, _digest(source, copy.path, timeout)
        while (present := _digest(target, path, timeout)) not in ("", checksum):
            path = f"{path.removesuffix(suffix)}-{checksum[:6]}{suffix}"
        if not present:
            # One at a time: hosts that leave together share the target and the scratch folder.
            with target.slow_work, scratch_beside(context.writer.path) as folder:
                on_host.download(source, copy.path, folder / "snapshot")
                on_host.upload(target, folder / "snapshot", path, checksum)
            # The newest snapshot is told by this time.
            target.root.run(f"touch -d @{int(copy.modified.timestamp())} {quote(path)}")
        source.root.run(f"rm -f {quote(copy.path)}")


def _digest(host: Host, path: str, timeout: float) -> str:
    """Return the SHA-256 of a file on a host, or empty text if there is no such file."""
    return host.root.run(f"[ ! -e {quote(path)} ] || sha256sum <{quote(path)}", timeout=timeout)[:64]

"""The steps of a restore."""

from datetime import UTC, datetime
from shlex import quote

from kdeploy.clients.snapshots import on_host
from kdeploy.desired import layout
from kdeploy.features.backups.planner import Halt, NoteStage, SwapEtcdData, TidyRestored, UnpackSnapshot
from kdeploy.model.observed import member_name, peer_url
from kdeploy.observe.api import LEADER_LEASES, NODE_LEASES, NODES
from kdeploy.observe.rollout import pod_path
from kdeploy.state.model import State
from kdeploy.steps import containers, token_secrets
from kdeploy.steps.context import Context
from kdeploy.steps.dispatch import Performers
from kdeploy.steps.drain import pods_on
from kdeploy.support.templating import render

_MIN_REVISION_BUMP = 1_000_000


def staging(paths: layout.DataPaths) -> str:
    """Return the folder into which a snapshot is unpacked.

    It is inside the data directory, which may be a disk of its own, so that the swap is a rename.
    """
    return f"{paths.etcd}/restoring"


def unpack_snapshot(context: Context, node: str, action: UnpackSnapshot) -> None:
    """Upload a snapshot to an etcd host, and restore it into the staging folder."""
    host, seed, directory = context.host(node), action.seed, staging(context.paths)
    on_host.upload(host, seed.database, f"{directory}/etcd.db.gz")
    flags = {
        "name": member_name(node),
        "initial-advertise-peer-urls": peer_url(action.record.ip),
        "initial-cluster": ",".join(f"{name}={url}" for name, url in action.members),
        "initial-cluster-token": seed.token,
    }
    script = render(
        "host/etcd-unpack.sh.j2",
        staging=directory,
        image=action.container.image,
        flags=[f"--{flag}={value}" for flag, value in flags.items()],
        revision=seed.revision,
        least_bump=_MIN_REVISION_BUMP,
    )
    remedy = (
        f"Check the free space in {context.paths.etcd}: the restore needs twice the size of the database."
    )
    host.root.run(script, timeout=context.config.services.etcd.backup_config.timeout, remedy=remedy)


def halt(context: Context, node: str, action: Halt) -> None:
    """Delete containers, so that a reboot starts none of them. A gentle stop would wait for peers that are gone."""
    for name in action.names:
        containers.force_remove(context.host(node), name)


def swap_etcd_data(context: Context, node: str, action: SwapEtcdData) -> None:
    """Put the restored data in the place of a member's own, and start the member.

    It does not wait, as no member is healthy until most of them run.
    """
    host = context.host(node)
    containers.remove_with_previous(host, layout.ETCD)
    host.root.run(render("host/etcd-swap.sh.j2", paths=context.paths, staging=staging(context.paths)))
    containers.launch(context, node, action.container)


def discard_unpacked(context: Context, node: str) -> None:
    """Delete a host's staging folder."""
    context.host(node).root.run(f"rm -rf {quote(staging(context.paths))}")


def tidy_restored(context: Context, _: str, action: TidyRestored) -> None:
    """Delete the snapshot's stale Nodes and leader leases, and roll the system Deployments out again.

    It runs while the API servers are up and nothing else is.
    """

    def tidy() -> None:
        _delete_stale_nodes(context)
        token_secrets.empty_old_ones(context)  # the snapshot may be from before the token key was replaced
        # Or the controllers would wait for a leader of the past to time out.
        for name in (layout.CONTROLLER_MANAGER, layout.SCHEDULER):
            context.api.delete(f"{LEADER_LEASES}/{name}")
        # The status of DNS and its like is the snapshot's too. Only a new roll-out shows that they run now.
        mark = {"annotations": {"kdeploy.io/restored": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}}
        for body in (body for addon in action.addons for body in addon.objects):
            is_system = (body["kind"], body["metadata"].get("namespace")) == ("Deployment", "kube-system")
            if is_system and context.api.get(path := context.api.path_of(body)):
                context.api.patch(path, {"spec": {"template": {"metadata": mark}}})

    context.control.obtain("the API to accept changes", tidy)


def note_stage(context: Context, _: str, action: NoteStage) -> None:
    """Record in the state how far the restore has come."""

    def noted(state: State) -> State:
        assert state.intent
        return state.but(intent=state.intent.but(details=state.intent.details | {"stage": action.stage}))

    context.writer.update(noted)


def _delete_stale_nodes(context: Context) -> None:
    """Delete the restored Nodes that the state lacks, or that have another pod range there."""
    api, records = context.api, {record.name: record for record in context.state.nodes}
    for node in api.items(NODES):
        name = node["metadata"]["name"]
        record = records.get(name)
        # A Node's range cannot change. Its pods stay, and start on the host that took its name.
        if record and record.pod_cidr in (None, node["spec"].get("podCIDR")):
            continue
        for pod in [] if record else pods_on(api, name):
            api.delete(pod_path(pod), {"gracePeriodSeconds": 0})
        api.delete(f"{NODE_LEASES}/{name}")
        api.delete(f"{NODES}/{name}")


PERFORMERS: Performers = {
    UnpackSnapshot: unpack_snapshot,
    Halt: halt,
    SwapEtcdData: swap_etcd_data,
    TidyRestored: tidy_restored,
    NoteStage: note_stage,
}

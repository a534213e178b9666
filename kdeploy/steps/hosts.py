"""Steps that change a host outside its containers."""

from kdeploy.catalogue import Version
from kdeploy.clients.root_shell import HELPER_LABEL
from kdeploy.desired import layout
from kdeploy.desired.inputs import images_for
from kdeploy.desired.model import File
from kdeploy.desired.setups import host, runtime
from kdeploy.plan.actions import ClaimHost, CleanHost, ForgetLeftover, SaveState, StopContainers, Uninstall
from kdeploy.steps import containers
from kdeploy.steps.context import Context, HostContext
from kdeploy.steps.files import write_script
from kdeploy.steps.setups import undo_script
from kdeploy.support.templating import render


def save_state(context: Context, _: str, action: SaveState) -> None:
    """Write the state file, and its copies on the hosts."""
    context.writer.save(action.state)


def claim_host(context: Context, node: str, action: ClaimHost) -> None:
    """Write the cluster's and the host's IDs on a host."""
    context.writer.readmit(node)
    identity = File(layout.IDENTITY, f"{context.state.cluster_id} {action.host_id}\n", 0o644)
    context.host(node).root.run(write_script([identity]))


def stop_containers(context: Context, node: str, action: StopContainers) -> None:
    """Stop containers without deleting them."""
    for name in action.names:
        containers.stop(context.host(node), name)


def uninstall(context: Context, node: str, action: Uninstall) -> None:
    """Remove components and set-ups, with their files and rollback copies."""
    target = context.host(node)
    for name in action.names:
        if behaviour := context.behaviours.get(name):
            behaviour.before_removal(context, node)
            with behaviour.while_stopping(context, node):
                containers.remove_with_previous(target, name, behaviour.stop_seconds)
            behaviour.after_removal(context, node)
        target.root.run(f"{undo_script(name)}rm -rf {layout.directory(layout.previous(name))}")


def set_etcd_data_aside(context: Context, node: str) -> None:
    """Move a member's data to a dated folder beside it. It is never deleted."""
    context.host(node).root.run(render("host/etcd-aside.sh.j2", paths=context.paths))


def clean_host(context: Context, node: str, action: CleanHost) -> None:
    """Take everything of kdeploy's off a host, unless it has become another node."""
    context.writer.excuse(node)
    wipe(context, node, action, context.paths, context.version)
    if any(leftover.host_id == action.host_id for leftover in context.state.leftovers):
        context.writer.update(lambda state: state.with_clean_host(action.host_id))


def forget_leftover(context: Context, _: str, action: ForgetLeftover) -> None:
    """Take a host off the list of those that are to be cleaned."""
    host = action.leftover
    context.writer.update(
        lambda state: state.with_clean_host(host.host_id) if action.clean else state.giving_up(host)
    )
    if not action.clean:
        context.control.warn(
            f"{host.login.place} still has keys of this cluster on its disk; if others can access that "
            "disk, run `kdeploy cert rotate --all-keys`"
        )


def wipe(
    context: HostContext, node: str, action: CleanHost, paths: layout.DataPaths, version: Version
) -> None:
    """Run the script that cleans a host. It needs no state."""
    script = render(
        "host/clean.sh.j2",
        layout=layout,
        host=host,
        runtime_unit=runtime.UNIT,
        helper_label=HELPER_LABEL,
        paths=paths,
        kube_proxy=images_for(context.config, version)["kube_proxy"],
        host_id=action.host_id,
        keep_etcd_data=action.keep_etcd_data,
    )
    remedy = (
        "Fix that on the host, then run the same command again. Nothing inside a mounted volume was deleted."
    )
    context.host(node).root.run(script, timeout=context.config.timeouts.component, remedy=remedy)

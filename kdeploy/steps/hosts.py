"""Steps that change a host outside its containers."""

from shlex import join

from kdeploy.clients.host import Host
from kdeploy.clients.root_shell import HELPER_LABEL
from kdeploy.desired import layout
from kdeploy.desired.components.declaration import Component
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.inputs import images_for
from kdeploy.desired.model import File
from kdeploy.desired.setups import host, runtime
from kdeploy.plan.actions import ClaimHost, CleanHost, SaveState, StopContainers, Uninstall
from kdeploy.steps import containers, vip
from kdeploy.steps.context import Context
from kdeploy.steps.files import write_script
from kdeploy.support.templating import render


def save_state(context: Context, _: str, action: SaveState) -> None:
    context.writer.save(action.state)


def claim_host(context: Context, node: str, action: ClaimHost) -> None:
    context.writer.readmit(node)
    identity = File(layout.IDENTITY, f"{context.state.cluster_id} {action.host_id}\n", 0o644)
    context.host(node).root.run(write_script([identity]))


def stop_containers(context: Context, node: str, action: StopContainers) -> None:
    for name in action.names:
        containers.stop(context.host(node), name)


def uninstall(context: Context, node: str, action: Uninstall) -> None:
    target = context.host(node)
    for name in action.names:
        if name == layout.KUBE_VIP:
            vip.move_away(context, node)
        if name in COMPONENTS and COMPONENTS[name].clean_up:
            _clean_up_after(target, COMPONENTS[name])
        containers.remove_with_previous(target, name)
        if name == layout.ETCD:
            set_etcd_data_aside(context, node)
        files, copy = layout.directory(name), layout.directory(layout.previous(name))
        target.root.run(f"[ ! -e {files}/undo ] || sh -e {files}/undo; rm -rf {files} {copy}")


def _clean_up_after(target: Host, component: Component) -> None:
    """It may exit with an error over a kernel feature that it never used."""
    if details := containers.inspect(target, component.name):
        containers.stop(target, component.name)
        program, *arguments = component.clean_up
        run = [
            "--rm",
            "--privileged",
            "--network=host",
            "--userns=host",
            f"--entrypoint={program}",
            details["Image"],
        ]
        target.root.run(f"docker run {join([*run, *arguments])} || true")


def set_etcd_data_aside(context: Context, node: str) -> None:
    context.host(node).root.run(render("host/etcd-aside.sh.j2", paths=context.paths))


def clean_host(context: Context, node: str, action: CleanHost) -> None:
    context.writer.excuse(node)
    script = render(
        "host/clean.sh.j2",
        layout=layout,
        host=host,
        runtime_unit=runtime.UNIT,
        helper_label=HELPER_LABEL,
        paths=context.paths,
        kube_proxy=images_for(context.config, context.version)["kube_proxy"],
        host_id=action.host_id,
        keep_etcd_data=action.keep_etcd_data,
    )
    remedy = (
        "Deal with that on the host, then run the same command again. Nothing was deleted through a mount."
    )
    context.host(node).root.run(script, timeout=context.config.timeouts.component, remedy=remedy)

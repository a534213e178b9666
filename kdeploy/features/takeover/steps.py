"""The steps before and after the nodes of RKE's cluster convert."""

from functools import partial
from shlex import join

from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.clients.snapshots import names, on_host
from kdeploy.desired import layout
from kdeploy.desired.components import etcd
from kdeploy.desired.setups import host as host_settings
from kdeploy.desired.setups import runtime
from kdeploy.features.takeover import fixed_fields, inheritance, stranded, workloads
from kdeploy.features.takeover.actions import (
    CloseRkeAccess,
    RecordTakeover,
    ReleaseHost,
    RemoveRke,
    ReplaceRkeAddon,
    SnapshotRkeEtcd,
)
from kdeploy.model import rke
from kdeploy.steps import objects
from kdeploy.steps.context import Context
from kdeploy.support.errors import InputError
from kdeploy.support.templating import render

_DOCKER_RUN = (
    "docker run --rm --pull never --network host --userns host --user 0 --security-opt label=disable"
)
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_KUBE_SYSTEM = "/api/v1/namespaces/kube-system"
_NODE_BINDING = f"{_RBAC}/clusterrolebindings/system:node"
_RKE_LEFTOVERS = (
    f"{_RBAC}/clusterrolebindings/job-deployer",
    f"{_KUBE_SYSTEM}/serviceaccounts/rke-job-deployer",
    f"{_RBAC}/clusterrolebindings/proxy-role-binding-kubernetes-master",
    f"{_RBAC}/clusterroles/proxy-clusterrole-kubeapiserver",
    f"{_KUBE_SYSTEM}/secrets/{rke.STATE_OBJECT}",
    f"{_KUBE_SYSTEM}/configmaps/{rke.STATE_OBJECT}",
    # Copies of the user's manifests, with any Secrets in them.
    *(f"{_KUBE_SYSTEM}/configmaps/{name}" for name in rke.USER_ADDONS),
)


def snapshot_rke_etcd(context: Context, node: str, action: SnapshotRkeEtcd) -> None:
    """Take a snapshot of RKE's etcd.

    RKE's container has no folder for a snapshot, so etcd's tools run in a container of their own.
    """
    host, paths = context.host(node), context.paths
    variables = {
        "ENDPOINTS": etcd.client_url(context.clients.etcd_address(node)),
        "CACERT": f"{rke.SSL_DIR}/kube-ca.pem",
        "CERT": f"{rke.SSL_DIR}/kube-node.pem",
        "KEY": f"{rke.SSL_DIR}/kube-node-key.pem",
    }
    options = [f"--env=ETCDCTL_{name}={value}" for name, value in variables.items()]
    options += [f"--volume={paths.snapshots}:{etcd.SNAPSHOT_DIR}"]
    options += [f"--volume={paths.under(rke.SSL_DIR)}:{rke.SSL_DIR}:ro", "--entrypoint=", action.image]
    tools = f"{_DOCKER_RUN} {join(options)}"
    host.root.run(join(["mkdir", "-p", "-m", "700", paths.snapshots]))
    timeout = context.config.services.etcd.backup_config.timeout
    on_host.take(host, paths, names.stamped("before-takeover"), context.writer.content, timeout, tools=tools)


def replace_rke_addon(context: Context, node: str, action: ReplaceRkeAddon) -> None:
    """Take over the objects of one of RKE's add-ons, and apply kdeploy's manifest in their place."""
    context.control.retry(lambda: inheritance.hand_over(context.api, action.addon.name))
    context.control.obtain(
        "RKE's conflicting objects to be deleted",
        partial(fixed_fields.make_room, context.api, action.addon),
        limit="addons",
    )
    objects.apply_addon(context, node, action)
    context.control.retry(lambda: inheritance.forget(context.api, action.addon.name))


def close_rke_access(context: Context, _: str, action: CloseRkeAccess) -> None:
    """Delete the accounts and secrets that RKE left in the API, and start to watch the add-ons that are kept."""
    context.control.obtain("the API to accept the changes", partial(_delete_rke_access, context.api))
    for addon in action.kept:
        try:
            context.control.retry(partial(inheritance.mark_workloads, context.api, addon.name))
        except InputError as error:
            context.control.warn(
                f"{addon.name} keeps running, but kdeploy cannot check its health: {error.message}"
            )


def remove_rke(context: Context, node: str, action: RemoveRke) -> None:
    """Delete RKE's containers and keys from a host.

    Its kubelet container is kept if it has the only copy of a volume's data, and so are files that the
    cluster file names.
    """
    kubelet, kept = rke.aside(layout.KUBELET), ""
    if written := stranded.written_in(context.host(node), kubelet):
        found = context.control.obtain(
            "the API to list the volumes", partial(workloads.read, context.api), node
        )
        if folders := stranded.folders(written, found):
            kept = kubelet
            context.control.warn(
                f"the container {kubelet} is kept, because it has the only copy of {', '.join(folders)}. Save the "
                "data with `docker cp`, then delete the container",
                node,
            )
    script = render(
        "host/rke-remove.sh.j2", rke=rke, paths=context.paths, in_use=action.files_in_use, kept=kept
    )
    if spared := context.host(node).root.run(script).split():
        message = (
            f"these files are kept in {rke.SSL_DIR}, because cluster.yml refers to them: {', '.join(spared)}"
        )
        context.control.warn(message, node)


def release_host(context: Context, node: str, _: ReleaseHost) -> None:
    """Take kdeploy's installation off a host that goes back to RKE."""
    context.writer.excuse(node)
    units = {"runtime_unit": runtime.UNIT, "host_unit": host_settings.UNIT}
    script = render("host/rke-release.sh.j2", layout=layout, paths=context.paths, **units)
    context.host(node).root.run(script, timeout=context.config.timeouts.component)


def record_takeover(context: Context, _: str, action: RecordTakeover) -> None:
    """Save the takeover's progress in the state."""
    context.writer.update(lambda state: state.but(rke=action.takeover))


def _delete_rke_access(api: KubernetesClient) -> None:
    """Take the nodes' group out of the `system:node` binding, and delete RKE's accounts, Jobs and copies of
    its state.
    """
    if binding := api.get(_NODE_BINDING):
        subjects = [
            s for s in binding.get("subjects") or () if (s["kind"], s["name"]) != ("Group", "system:nodes")
        ]
        api.patch(_NODE_BINDING, {"subjects": subjects})
    for path in _RKE_LEFTOVERS:
        api.delete(path)
    for name in {*rke.USER_ADDONS, *(name for _, maps in rke.ADDONS.values() for name in maps)}:
        api.delete(
            f"/apis/batch/v1/namespaces/kube-system/jobs/{name}-deploy-job?propagationPolicy=Background"
        )

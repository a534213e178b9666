"""Puts one node's components and set-ups together."""

from collections.abc import Mapping

from kdeploy.config import ClusterConfig, Role
from kdeploy.desired import cis, node_object
from kdeploy.desired.components import api_proxy, kubelet
from kdeploy.desired.components.registry import components_of
from kdeploy.desired.inputs import NodeInputs
from kdeploy.desired.model import NodeSpec
from kdeploy.desired.setups import host, runtime, snapshots, user_files


def describe(node: NodeInputs) -> NodeSpec:
    """Describe a node under one configuration. Every node runs a kubelet, whatever its roles."""
    config, roles = node.config, node.record.roles
    files = config.files_of(node.entry) if node.entry else []
    containers = {
        component.name: user_files.with_reads(
            component.container(node, component.image_in(config, node.cluster.images)),
            files,
            node.cluster.state.cluster_id,
        )
        for component in components_of(config, roles)
    }
    setups = [
        host.settings(node),
        runtime.containerd(node),
        runtime.cni_plugins(node),
        runtime.pod_images(node),
        kubelet.binary(node),
    ]
    if Role.ETCD in roles and config.services.etcd.recurring_snapshots:
        setups.append(snapshots.recurring(node))
    if Role.ETCD in roles and config.profile == "cis" and config.services.etcd.uid:
        setups.append(cis.etcd_account(config))
    if files:
        setups.append(user_files.setup(files))
    if Role.CONTROLPLANE not in roles:
        setups.append(api_proxy.api_servers(node))
    return NodeSpec(node.record, containers, {s.name: s for s in setups}, node_object.describe(node))


def docker_images(config: ClusterConfig, images: Mapping[str, str], roles: frozenset[Role]) -> list[str]:
    """List the images that Docker runs on a node with these roles. `images` is from `images_for`."""
    own = (component.image_in(config, images) for component in components_of(config, roles))
    helm = [images["helm"]] if config.charts and Role.CONTROLPLANE in roles else []
    return [images["helper"], images["cni_plugins"], *own, *helm]

"""Puts one node's components together."""

from kdeploy.config import Role
from kdeploy.desired import (
    api_server,
    controllers,
    etcd,
    host,
    kubelet,
    node_object,
    proxies,
    rke_links,
    runtime,
    snapshots,
)
from kdeploy.desired.inputs import NodeInputs
from kdeploy.desired.model import NodeSpec


def describe(node: NodeInputs) -> NodeSpec:
    """Every node runs a kubelet, whatever its roles; taints keep workloads off the ones that are no workers."""
    in_api = node_object.describe(node)
    containers = [etcd.container(node)] if Role.ETCD in node.record.roles else []
    setups = [
        host.settings(node),
        runtime.containerd(node),
        runtime.cni_plugins(node),
        runtime.pod_images(node),
        kubelet.binary(node),
    ]
    if Role.ETCD in node.record.roles and node.config.services.etcd.recurring_snapshots:
        setups.append(snapshots.recurring(node))
    if rke_links.are_needed(node):
        setups.append(rke_links.links(node))
    if Role.CONTROLPLANE in node.record.roles:
        containers += [
            api_server.container(node),
            controllers.controller_manager(node),
            controllers.scheduler(node),
        ]
    else:
        containers.append(proxies.api_proxy(node))
        setups.append(proxies.api_servers(node))
    containers += [kubelet.container(node, in_api), proxies.kube_proxy(node)]
    return NodeSpec(node.record, {c.name: c for c in containers}, {s.name: s for s in setups}, in_api)

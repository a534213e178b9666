"""The order of `rke up`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kdeploy.lab.host import Host
from kdeploy.lab.machine import Progress
from kdeploy.lab.rke import certificates, containers, files, hosts, objects
from kdeploy.lab.rke.containers import Container
from kdeploy.lab.rke.model import Cluster, Node
from kdeploy.support.atomic import write_private
from kdeploy.support.parallel import each


def deploy(
    cluster: Cluster,
    machines: Mapping[str, Host],
    kubectl: objects.Kubectl,
    state_path: Path,
    progress: Progress,
) -> None:
    """Build the cluster on the hosts in the order of `rke up`, and write RKE's state and kubeconfig."""
    bundle, encryption = certificates.generate(cluster), files.new_encryption_config()
    write_private(state_path, files.state(cluster, bundle, encryption).encode())
    write_private(kubectl.kubeconfig, files.admin_kubeconfig(cluster, bundle).encode())

    def prepare(node: Node) -> None:
        host = machines[node.name]
        hosts.write(host, files.on_host(cluster, node, bundle, encryption) | files.registry_logins())
        hosts.create(host, containers.sidekick(cluster), start=False)
        hosts.start(host, containers.pod(cluster, node))
        if "controlplane" not in node.roles:
            hosts.start(host, containers.nginx_proxy(cluster))

    def start(role: str, wanted: Callable[[Node], Sequence[Container]]) -> None:
        each(lambda node: hosts.start(machines[node.name], *wanted(node)), cluster.having(role))

    progress("Starting etcd as RKE does")
    each(prepare, cluster.nodes)
    start("etcd", lambda node: [containers.etcd(cluster, node), containers.rolling_snapshots(cluster)])

    progress("Starting the control plane")
    start("controlplane", lambda node: [containers.api_server(cluster, node)])
    start("controlplane", lambda _: containers.controllers(cluster))
    objects.authorize(kubectl)
    objects.save_state(kubectl, state_path)

    progress("Starting the kubelets")
    start("worker", lambda node: containers.node_services(cluster, node))
    objects.mark_nodes(kubectl, cluster)

    progress("Applying flannel and CoreDNS")
    objects.deploy_addons(kubectl, cluster)
    progress("Waiting for the nodes and CoreDNS")
    objects.wait_until_ready(kubectl, cluster)

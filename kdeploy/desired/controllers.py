"""The kube-controller-manager and kube-scheduler containers."""

from kdeploy.config import Service
from kdeploy.desired import layout
from kdeploy.desired.api_server import Flags, request_header_flags
from kdeploy.desired.inputs import ComponentFiles, NodeInputs, port_of, shared_files_bind, with_extra_binds
from kdeploy.desired.model import Container, Probe
from kdeploy.pki import certificates as pki


def controller_manager(node: NodeInputs) -> Container:
    config, state = node.config, node.cluster.state
    files = ComponentFiles(node, layout.CONTROLLER_MANAGER)
    flags: Flags = {
        # The static network needs each node's range before the API exists, so the state hands those out.
        "allocate-node-cidrs": config.network.plugin != "static",
        "cluster-cidr": config.services.kube_controller.cluster_cidr,
        "service-cluster-ip-range": config.services.kube_api.service_cluster_ip_range,
        "root-ca-file": _trusted(node, files),
        "service-account-private-key-file": files.add("service-account.key", state.service_account_key),
        "use-service-account-credentials": config.authorization.mode != "none",
        "terminated-pod-gc-threshold": 1000,
        # At the default of 20, starting its controllers one by one takes several seconds.
        "kube-api-qps": 100,
        "kube-api-burst": 200,
    }
    if (authority := state.authorities["cluster"]).key:
        flags["cluster-signing-cert-file"] = files.add("ca.crt", pki.split(authority.cert)[0])
        flags["cluster-signing-key-file"] = files.add("ca.key", authority.key)
    if config.cloud_provider.external:
        flags["cloud-provider"] = "external"
    return _elected(node, layout.CONTROLLER_MANAGER, files, flags, config.services.kube_controller, 10257)


def scheduler(node: NodeInputs) -> Container:
    files = ComponentFiles(node, layout.SCHEDULER)
    return _elected(node, layout.SCHEDULER, files, {}, node.config.services.scheduler, 10259)


def _trusted(node: NodeInputs, files: ComponentFiles) -> str:
    """Apart from ca.crt, which signs and so must hold one certificate even while several are trusted."""
    return files.add("trusted.crt", node.cluster.state.trusted("cluster"))


def _elected(
    node: NodeInputs, name: str, files: ComponentFiles, own_flags: Flags, service: Service, port: int
) -> Container:
    kubeconfig = files.kubeconfig(name)
    flags = own_flags | {
        "kubeconfig": kubeconfig,
        "authentication-kubeconfig": kubeconfig,
        "authorization-kubeconfig": kubeconfig,
        # Given these files, it need not wait for the API server to publish them.
        "authentication-skip-lookup": True,
        "client-ca-file": _trusted(node, files),
        **request_header_flags(node, files),
        "bind-address": "127.0.0.1",
        "tls-cert-file": files.cert(name),
        "tls-private-key-file": files.key(name),
        "leader-elect": True,
        "profiling": False,
    }
    return Container(
        name=name,
        image=node.cluster.images[name.replace("-", "_")],
        command=(f"/usr/local/bin/{name}", *files.arguments(flags, service)),
        probe=Probe(port_of(service, "secure-port", port), "/healthz", "cluster"),
        files=files.all(),
        binds=with_extra_binds((files.bind, shared_files_bind(node)), service),
        env=service.extra_env,
        outranks_pods=True,
    )

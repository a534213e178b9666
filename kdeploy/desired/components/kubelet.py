"""The kubelet: a container that runs its binary in the host's own mount namespace."""

import json
from collections.abc import Mapping
from dataclasses import replace
from shlex import quote

from kdeploy.config import ClusterConfig, Role
from kdeploy.desired import cis, graceful_shutdown, layout, node_object, reservations
from kdeploy.desired.components.declaration import API, Component, FlagTrial
from kdeploy.desired.inputs import ComponentFiles, NodeInputs, port_of
from kdeploy.desired.model import Container, PodTest, Port, Probe, Setup, digest, merged
from kdeploy.state.model import Resources
from kdeploy.support.templating import render_for_digest

CONFIG_FILE = "config.json"


def binary_path(node: NodeInputs) -> str:
    """Return where the kubelet's binary goes on the host.

    The version is in the folder's name, as Longhorn and monitoring agents look for a process called `kubelet`.
    """
    return f"{layout.BIN_DIR}/v{node.cluster.version}-{digest(node.cluster.images['kubelet'])[:8]}/kubelet"


def binary(node: NodeInputs) -> Setup:
    """Describe the set-up that copies the kubelet's binary from its image to the host."""
    image, path = node.cluster.images["kubelet"], binary_path(node)
    values = {"path": path, "record": quote(path)}
    return Setup(
        name=layout.KUBELET_BINARY,
        purpose="the kubelet's binary",
        apply=render_for_digest("host/kubelet-binary.sh.j2", image=image, directory=layout.BIN_DIR, **values),
        check=render_for_digest("host/kubelet-binary-check.sh.j2", **values),
        images=(image,),
        is_heavy=True,
    )


def pods_ask_the_cache(config: ClusterConfig) -> bool:
    """Return whether pods use the node-local DNS cache's own address as their nameserver.

    They must with IPVS, where the cache cannot take over the DNS Service's address.
    """
    has_cache = config.dns.provider == "coredns" and bool(config.dns.nodelocal.ip_address)
    return has_cache and config.services.kubeproxy.extra_args.get("proxy-mode") == "ipvs"


def with_reservation(container: Container, amount: Resources) -> Container:
    """Return the kubelet's container as it is described once the node's record grants `amount`."""

    def rewritten(text: str) -> str:
        others = {key: value for key, value in json.loads(text).items() if key != reservations.FIELD}
        return _as_text(others | reservations.as_settings(amount))

    path = f"{layout.directory(layout.KUBELET)}/{CONFIG_FILE}"
    files = (replace(f, content=rewritten(f.content)) if f.path == path else f for f in container.files)
    return replace(container, files=tuple(files))


def _reservation_settings(node: NodeInputs) -> dict[str, dict[str, str]]:
    """Return the `kubeReserved` setting of a node, or nothing where kdeploy reserves nothing."""
    reservation = node.record.reservation
    # A takeover moves pods from node to node, and needs all the room that RKE gave them until it is over.
    if not reservation or node.cluster.state.is_converting or reservations.is_set_by_user(node.kubelet):
        return {}
    return reservations.as_settings(reservation.granted)


def _manager_policies(settings: Mapping[str, object], flags: Mapping[str, str]) -> dict[str, object]:
    """Return the policies of the CPU manager and the memory manager, by the name of their checkpoint file."""
    return {
        f"{kind}_manager_state": flags.get(f"{kind}-manager-policy")
        or settings.get(f"{kind}ManagerPolicy")
        or "none"
        for kind in ("cpu", "memory")
    }


def _as_text(settings: dict[str, object]) -> str:
    return json.dumps(settings, indent=2) + "\n"


def _container(node: NodeInputs, image: str) -> Container:
    service, root = node.kubelet, node.cluster.paths.kubelet
    files = ComponentFiles(node, layout.KUBELET)
    cache = node.config.dns.nodelocal.ip_address if pods_ask_the_cache(node.config) else None
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": True},
            "x509": {"clientCAFile": files.authority()},
        },
        "authorization": {"mode": "Webhook"},
        "tlsCertFile": files.cert("kubelet-server"),
        "tlsPrivateKeyFile": files.key("kubelet-server"),
        "readOnlyPort": 0,
        "cgroupDriver": "systemd",
        **({"failCgroupV1": False} if node.cluster.version.minor >= 31 else {}),
        "failSwapOn": service.fail_swap_on,
        "containerRuntimeEndpoint": f"unix://{layout.RUNTIME_SOCKET}",
        "clusterDNS": [cache or service.cluster_dns_server],
        "clusterDomain": service.cluster_domain,
        "resolvConf": node.facts.resolv_conf,
        "volumePluginDir": f"{root}/volumeplugins",
        **graceful_shutdown.kubelet_settings(service),
    }
    settings = merged(settings | cis.kubelet_settings(node.config), service.config) | _reservation_settings(
        node
    )
    flags = {
        "config": files.add(CONFIG_FILE, _as_text(settings)),
        "kubeconfig": files.kubeconfig("kubelet"),
        "hostname-override": node.record.name,
        "node-ip": ",".join(filter(None, (node.record.ip, node.record.ip6))),
        "root-dir": root,
    }
    if node.config.cloud_provider.external:
        flags["cloud-provider"] = "external"
    policies = _manager_policies(settings, service.extra_args)
    start = files.add(
        "start.sh",
        render_for_digest(
            "host/kubelet-start.sh.j2", socket=layout.RUNTIME_SOCKET, root=root, policies=policies
        ),
    )
    taints = ",".join(
        f"{taint.key}={taint.value}:{taint.effect}" for taint in node_object.describe(node).taints
    )
    return Container(
        name=layout.KUBELET,
        image=image,
        # In the container's own mounts, a subPath would write into the container and NFS tools be missing.
        command=(
            "nsenter",
            "-t",
            "1",
            "-m",
            "--",
            "sh",
            start,
            binary_path(node),
            *files.arguments(flags, service),
        ),
        probe=Probe(port_of(service, "healthz-port", layout.KUBELET_HEALTH_PORT), "/healthz"),
        files=files.all(),
        env=(f"PATH={layout.HOST_PATH}", *service.extra_env),
        privileged=True,
        host_namespaces=True,
        first_start_args=(f"--register-with-taints={taints}",) if taints else (),
    )


def _ports(config: ClusterConfig) -> list[Port]:
    service = config.services.kubelet
    return [
        Port(port_of(service, "port", layout.KUBELET_PORT), "the kubelet", frozenset({Role.CONTROLPLANE})),
        Port(port_of(service, "healthz-port", layout.KUBELET_HEALTH_PORT), "the kubelet's health"),
    ]


COMPONENT = Component(
    name=layout.KUBELET,
    image="kubelet",
    container=_container,
    ports=_ports,
    needs=(*layout.NODE_SETUPS, API),
    service="kubelet",
    # It checks its flags and feature gates before it looks for this file.
    flag_trial=FlagTrial(
        "--config=/kdeploy-trial", "/usr/local/bin/kubelet", "failed to load kubelet config file"
    ),
    runs_pods=True,
    pod_trial=PodTest("`services.kubelet`"),
)

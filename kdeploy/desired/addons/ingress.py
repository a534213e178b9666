"""The ingress controllers: Traefik and ingress-nginx."""

from collections.abc import Mapping

from kdeploy.config import ClusterConfig, Role
from kdeploy.config.addons import Ingress
from kdeploy.desired.addons.declaration import AddonInputs, BuiltinAddon
from kdeploy.desired.node_object import ROLE_LABEL
from kdeploy.desired.objects import placement
from kdeploy.model import rke
from kdeploy.model.observed import Json

HEALTH_PORT = 10254
_ADDRESSES = "ingress-addresses"


def _images(config: ClusterConfig, images: Mapping[str, str]) -> list[str]:
    if config.ingress.provider == "traefik":
        return [images["traefik"]]
    return [images["ingress"], *([images["ingress_backend"]] if config.ingress.default_backend else [])]


def _objects(inputs: AddonInputs) -> list[Json]:
    """Return the objects of the chosen ingress controller."""
    ingress, images = inputs.cluster.config.ingress, inputs.cluster.images
    on_host = ingress.network_mode == "hostNetwork"
    outer = {"http": ingress.http_port, "https": ingress.https_port}
    ports = listening_ports(ingress)
    flags = _nginx_flags(ingress, ports) if ingress.provider == "nginx" else _traefik_flags(inputs, ports)
    follows_rkes = ingress.provider == "nginx" and inputs.cluster.state.rke
    if follows_rkes:
        flags |= {f"{name}-configmap": f"$(POD_NAMESPACE)/{name}" for name in rke.FORWARDED_PORTS}
    found = placement.from_template(
        ingress.provider,
        images=images,
        ingress=ingress,
        on_host=on_host,
        health_port=HEALTH_PORT,
        arguments=placement.arguments(flags, ingress.extra_args),
    )
    [daemons] = placement.of_kind(found, "DaemonSet")
    spec = placement.pod_spec(daemons)
    [controller] = spec["containers"]
    published = ingress.network_mode != "none"
    controller["ports"] = [
        {"name": name, "containerPort": port} | ({"hostPort": outer[name]} if published else {})
        for name, port in ports.items()
    ]
    spec["hostNetwork"] = on_host
    if ingress.gateway_api and not on_host:
        spec["securityContext"]["sysctls"] = [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]
    if ingress.provider == "traefik" and (balancer := inputs.cluster.config.load_balancer):
        [service] = placement.of_kind(found, "Service")
        # Only a node with a pod announces the address, so Traefik sees its clients' own addresses.
        service["spec"] |= {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}
        if any(":" in span for span in balancer.addresses):
            service["spec"]["ipFamilyPolicy"] = "PreferDualStack"
    spec["dnsPolicy"] = ingress.dns_policy or ("ClusterFirstWithHostNet" if on_host else "ClusterFirst")
    _extend(controller, "env", ingress.extra_envs, "name")
    _extend(controller, "volumeMounts", ingress.extra_volume_mounts, "mountPath")
    _extend(spec, "volumes", ingress.extra_volumes, "name")
    placement.place(daemons, ingress, ingress.nginx_ingress_controller_priority_class_name)
    if follows_rkes:
        # A load balancer has to see one node back before the next goes.
        placement.roll_only_while_steady(daemons)
    if not ingress.tolerations:
        # As under RKE: every worker serves, also one that is tainted to do nothing else.
        placement.select_nodes(daemons, {ROLE_LABEL + Role.WORKER: "true"})
        placement.tolerate(daemons, placement.EVERY_TAINT)
    for backend in placement.of_kind(found, "Deployment"):
        placement.tolerate(backend, [toleration.manifest() for toleration in ingress.tolerations])
        placement.prioritise(backend, ingress.default_http_backend_priority_class_name)
    return found


def listening_ports(ingress: Ingress) -> dict[str, int]:
    """Return the ports that the controller's pod listens on.

    A Gateway's listeners name them, so there they are the usual ones.
    """
    if ingress.network_mode == "hostNetwork":
        return {"http": ingress.http_port, "https": ingress.https_port}
    is_usual = ingress.provider == "nginx" or ingress.gateway_api
    return {"http": 80, "https": 443} if is_usual else {"http": 8000, "https": 8443}


def _publishes(inputs: AddonInputs) -> bool:
    """Whether Traefik writes its address into each Ingress."""
    config = inputs.cluster.config
    takeover = inputs.cluster.state.rke
    is_rkes = takeover is not None and takeover.keeps("ingress", config.replace_rke_addons)
    return (
        config.ingress.provider == "traefik" and not is_rkes and config.ingress.publish_address is not False
    )


def _host_addresses(inputs: AddonInputs) -> list[Json]:
    """Return a Service that only lists the nodes' addresses, for Traefik to copy. kube-proxy ignores it."""
    config = inputs.cluster.config
    if not _publishes(inputs) or config.load_balancer or config.ingress.network_mode == "none":
        return []
    labels = {entry.name: entry.labels for entry in config.nodes}
    in_file = {key for own in labels.values() for key in own}
    selector = {key: value for key, value in config.ingress.node_selector.items() if key in in_file}
    selected = (
        record.ip
        for record in inputs.cluster.by_role[Role.WORKER]
        if selector.items() <= labels.get(record.name, {}).items()
    )
    ignored = {"service.kubernetes.io/service-proxy-name": "none"}
    ports = [
        {"name": "http", "port": config.ingress.http_port},
        {"name": "https", "port": config.ingress.https_port},
    ]
    metadata = {"name": _ADDRESSES, "namespace": "kube-system", "labels": ignored}
    spec = {"externalIPs": list(selected), "ports": ports}
    return [{"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}]


def _extend(owner: Json, key: str, extra: tuple[Json, ...], identifier: str) -> None:
    if extra:
        owner[key] = list(
            {str(item.get(identifier)): item for item in (*owner.get(key, ()), *extra)}.values()
        )


def _traefik_flags(inputs: AddonInputs, ports: dict[str, int]) -> dict[str, object]:
    ingress, is_balanced = inputs.cluster.config.ingress, bool(inputs.cluster.config.load_balancer)
    flags: dict[str, object] = {
        "global.checknewversion": "false",
        "global.sendanonymoususage": "false",
        "entrypoints.web.address": f":{ports['http']}",
        "entrypoints.websecure.address": f":{ports['https']}",
        "entrypoints.websecure.http.tls": "true",
        "entrypoints.traefik.address": f":{HEALTH_PORT}",
        "ping": "true",
        "providers.kubernetesingress": "true",
        "providers.kubernetesingress.allowemptyservices": "true",
        "log.level": "INFO",
    }
    if not ingress.default_ingress_class:
        flags["providers.kubernetesingress.ingressclass"] = "traefik"
    has_own = any("ingressendpoint" in name.lower() for name in ingress.extra_args)
    if _publishes(inputs) and not has_own and (is_balanced or _host_addresses(inputs)):
        service = "traefik/traefik" if is_balanced else f"kube-system/{_ADDRESSES}"
        flags["providers.kubernetesingress.ingressendpoint.publishedservice"] = service
    if ingress.gateway_api:
        flags["providers.kubernetesgateway"] = "true"
    if ingress.gateway_api and is_balanced:
        prefix = "providers.kubernetesgateway.statusaddress.service"
        flags |= {f"{prefix}.name": "traefik", f"{prefix}.namespace": "traefik"}
    return flags


def _nginx_flags(ingress: Ingress, ports: dict[str, int]) -> dict[str, object]:
    flags: dict[str, object] = {
        "election-id": "ingress-nginx-leader",
        "controller-class": "k8s.io/ingress-nginx",
        "ingress-class": "nginx",
        "configmap": "$(POD_NAMESPACE)/ingress-nginx-controller",
        "watch-ingress-without-class": str(ingress.default_ingress_class).lower(),
        "http-port": ports["http"],
        "https-port": ports["https"],
        "healthz-port": HEALTH_PORT,
    }
    if ingress.default_backend:
        flags["default-backend-service"] = "$(POD_NAMESPACE)/default-http-backend"
    return flags


ADDONS = [
    BuiltinAddon(
        name="ingress",
        is_wanted=lambda config: config.ingress.provider != "none",
        objects=_objects,
        images=_images,
        keys=r"ingress(\.provider|\.default_backend)?",
    ),
    BuiltinAddon(
        name=_ADDRESSES,
        is_wanted=lambda config: config.ingress.provider == "traefik",
        objects=_host_addresses,
        images=lambda _, __: [],
        follows_nodes=lambda _: True,
    ),
]

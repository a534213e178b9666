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


def _images(config: ClusterConfig, images: Mapping[str, str]) -> list[str]:
    if config.ingress.provider == "traefik":
        return [images["traefik"]]
    return [images["ingress"], *([images["ingress_backend"]] if config.ingress.default_backend else [])]


def _objects(inputs: AddonInputs) -> list[Json]:
    ingress, images = inputs.cluster.config.ingress, inputs.cluster.images
    on_host = ingress.network_mode == "hostNetwork"
    outer = {"http": ingress.http_port, "https": ingress.https_port}
    inner = {"http": 80, "https": 443} if ingress.provider == "nginx" else {"http": 8000, "https": 8443}
    ports = outer if on_host else inner
    flags = _nginx_flags(ingress, ports) if ingress.provider == "nginx" else _traefik_flags(ingress, ports)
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


def _extend(owner: Json, key: str, extra: tuple[Json, ...], identifier: str) -> None:
    if extra:
        owner[key] = list(
            {str(item.get(identifier)): item for item in (*owner.get(key, ()), *extra)}.values()
        )


def _traefik_flags(ingress: Ingress, ports: dict[str, int]) -> dict[str, object]:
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
    )
]

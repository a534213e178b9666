"""The blocks for DNS, ingress, metrics and users' own manifests."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from kdeploy.config import syntax
from kdeploy.config.fields import (
    Block,
    Choice,
    Count,
    Domain,
    Flags,
    Ipv4,
    Items,
    KubernetesObject,
    Labels,
    LocalPath,
    Number,
    Port,
    TextMap,
    Url,
    ZeroIsUnset,
    any_case,
    setting,
    spelled,
)
from kdeploy.config.problems import shown
from kdeploy.config.scheduling import UpdateStrategy, Workload

DNS_OPTIONS = ("coredns_priority_class_name", "coredns_autoscaler_priority_class_name")

NameServer = Annotated[str, spelled(syntax.name_server)]
Ratio = Annotated[float, Field(gt=0, allow_inf_nan=False), ZeroIsUnset]


def _reverse_zone(text: str) -> str:
    """Validate a zone for reverse lookups, given as a range or as a DNS name."""
    address, slash, length = text.partition("/")
    if not slash:
        return syntax.domain(text)
    if not (syntax.ip_or_none(address) and re.fullmatch("[0-9]{1,3}", length)):
        raise ValueError(f"{shown(text)} is not a range such as 192.0.2.0/24")
    return text


class LinearAutoscaler(Block):
    cores_per_replica: Ratio = setting(128.0, "One replica for this many cores.")
    nodes_per_replica: Ratio = setting(4.0, "One replica for this many nodes.")
    min: Count = setting(1, "The fewest replicas.")
    max: Count | None = setting(None, "The most replicas.")
    prevent_single_point_failure: bool = setting(True, "At least two replicas on two or more nodes.")


class NodeLocalDns(Block):
    ip_address: Ipv4 | None = setting(None, "The cache's link-local address. Setting it turns the cache on.")
    node_selector: Labels = setting(dict, "Run only on nodes with these labels.")
    update_strategy: UpdateStrategy = setting(UpdateStrategy, "How the pods are replaced.")
    node_local_dns_priority_class_name: Domain | None = setting(None, "The pods' priority class.")


class Dns(Workload):
    provider: Annotated[
        Literal["coredns", "none"],
        any_case(instead={"kube-dns": "kube-dns is not supported; use coredns"}),
    ] = setting("coredns", "The cluster's DNS server.")
    options: TextMap = setting(dict, f"`{DNS_OPTIONS[0]}` and `{DNS_OPTIONS[1]}`.")
    upstreamnameservers: Items[NameServer] = setting((), "Servers for outside names. Unset: the host's.")
    reversecidrs: Items[Annotated[str, spelled(_reverse_zone)]] = setting((), "Ranges for reverse lookups.")
    stubdomains: dict[Domain, Annotated[Items[NameServer], Field(min_length=1)]] = setting(
        dict, "Name servers by domain."
    )
    linear_autoscaler_params: LinearAutoscaler = setting(LinearAutoscaler, "How many replicas run.")
    nodelocal: NodeLocalDns = setting(NodeLocalDns, "A DNS cache on every node.")


class Ingress(Workload):
    provider: Choice[Literal["traefik", "nginx", "none"]] = setting("traefik", "The ingress controller.")
    options: TextMap = setting(dict, "Entries of ingress-nginx's ConfigMap.")
    extra_args: Flags = setting(dict, "The controller's flags, as `name: value`.")
    dns_policy: Choice[Literal["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"]] | None = (
        setting(None, "The pods' DNS policy.")
    )
    network_mode: Choice[Literal["hostPort", "hostNetwork", "none"]] = setting(
        "hostPort", "How requests reach the controller."
    )
    http_port: Port = setting(80, "The host's port for HTTP.")
    https_port: Port = setting(443, "The host's port for HTTPS.")
    default_backend: bool = setting(False, "Run ingress-nginx's default backend.")
    default_ingress_class: bool = setting(True, "Serve Ingresses that name no class.")
    gateway_api: bool = setting(False, "Let Traefik serve the Gateway API too.")
    publish_address: bool | None = setting(
        None, "Let Traefik write its address into each Ingress. Unset: yes."
    )
    extra_envs: Items[KubernetesObject] = setting((), "EnvVar objects for the controller.")
    extra_volumes: Items[KubernetesObject] = setting((), "Volume objects for its pods.")
    extra_volume_mounts: Items[KubernetesObject] = setting((), "VolumeMount objects for the controller.")
    default_http_backend_priority_class_name: Domain | None = setting(None, "The backend's priority class.")
    nginx_ingress_controller_priority_class_name: Domain | None = setting(
        None, "The controller's priority class."
    )


class Monitoring(Workload):
    provider: Choice[Literal["metrics-server", "none"]] = setting(
        "metrics-server", "The source of `kubectl top` and autoscaling metrics."
    )
    control_plane: bool = setting(False, "Let Prometheus scrape etcd, the controllers and kube-proxy.")
    options: Flags = setting(dict, "metrics-server's flags, as `name: value`.")
    replicas: Number = setting(1, "How many pods run.")
    metrics_server_priority_class_name: Domain | None = setting(None, "The pods' priority class.")


def _checksum(text: str) -> str:
    """Validate a SHA-256, and return it in lower case without `sha256:`."""
    digest = text.lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise ValueError("must be 64 hexadecimal digits, as sha256sum prints them")
    return digest


Checksum = Annotated[str, spelled(_checksum)]


class AddonSource(Block):
    """Also written as just the URL or the path."""

    url: Url | None = setting(None, "A manifest to download.")
    path: LocalPath | None = setting(None, "A manifest, or a folder of them.")
    sha256: Checksum | None = setting(None, "The checksum that it must have.")

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {"url" if "://" in data else "path": data}
        return data

    @model_validator(mode="after")
    def _has_one_location(self) -> Self:
        if (self.url is None) == (self.path is None):
            raise ValueError("needs either `url` or `path`")
        return self

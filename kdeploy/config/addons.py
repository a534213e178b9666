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
        raise ValueError(f"{shown(text)} is not a CIDR such as 192.0.2.0/24")
    return text


class LinearAutoscaler(Block):
    cores_per_replica: Ratio = setting(
        128.0, "Run one CoreDNS replica for this many CPU cores of the workers."
    )
    nodes_per_replica: Ratio = setting(4.0, "Run one CoreDNS replica for this many workers.")
    min: Count = setting(1, "The minimum number of CoreDNS replicas.")
    max: Count | None = setting(None, "The maximum number of CoreDNS replicas. If unset, there is no limit.")
    prevent_single_point_failure: bool = setting(
        True, "Run at least two CoreDNS replicas if the cluster has two or more workers."
    )


class NodeLocalDns(Block):
    ip_address: Ipv4 | None = setting(
        None,
        "The link-local address on which the DNS cache listens, such as 169.254.20.10. Setting it turns "
        "the cache on.",
    )
    node_selector: Labels = setting(dict, "Run the DNS cache only on nodes that have these labels.")
    update_strategy: UpdateStrategy = setting(
        UpdateStrategy, "How the DNS cache's pods are replaced when they change."
    )
    node_local_dns_priority_class_name: Domain | None = setting(
        None, "The PriorityClass of the DNS cache's pods."
    )


class Dns(Workload):
    provider: Annotated[
        Literal["coredns", "none"],
        any_case(instead={"kube-dns": "kube-dns is not supported; use coredns"}),
    ] = setting("coredns", "The DNS server to install. With `none`, kdeploy installs no DNS server.")
    options: TextMap = setting(
        dict,
        f"`{DNS_OPTIONS[0]}` sets the PriorityClass of the CoreDNS pods. RKE's `{DNS_OPTIONS[1]}` is "
        "ignored with a warning.",
    )
    upstreamnameservers: Items[NameServer] = setting(
        (),
        "The name servers to which CoreDNS forwards queries for names outside the cluster, as `IP[:port]`. "
        "If unset, it uses the host's name servers.",
    )
    reversecidrs: Items[Annotated[str, spelled(_reverse_zone)]] = setting(
        (),
        "The CIDRs or zones for which CoreDNS answers reverse (PTR) lookups. If unset, `in-addr.arpa` and "
        "`ip6.arpa`.",
    )
    stubdomains: dict[Domain, Annotated[Items[NameServer], Field(min_length=1)]] = setting(
        dict, "Name servers for particular domains, as in `corp.example.com: [192.0.2.54]`."
    )
    linear_autoscaler_params: LinearAutoscaler = setting(
        LinearAutoscaler,
        "How `up` computes the number of CoreDNS replicas. It counts by workers and by their cores, and "
        "uses the higher result.",
    )
    nodelocal: NodeLocalDns = setting(NodeLocalDns, "NodeLocal DNSCache, a DNS cache on every node.")


class Ingress(Workload):
    provider: Choice[Literal["traefik", "nginx", "none"]] = setting(
        "traefik",
        "The ingress controller to install. `nginx` is ingress-nginx, which is retired and gets no "
        "security fixes.",
    )
    options: TextMap = setting(
        dict, "Entries for the ConfigMap of ingress-nginx. Only for `provider: nginx`."
    )
    extra_args: Flags = setting(
        dict, "Extra command-line flags for the ingress controller, as `name: value`."
    )
    dns_policy: Choice[Literal["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"]] | None = (
        setting(
            None,
            "The `dnsPolicy` of the controller's pods. If unset, `ClusterFirst`, or `ClusterFirstWithHostNet` "
            "with `network_mode: hostNetwork`. `None` is refused.",
        )
    )
    network_mode: Choice[Literal["hostPort", "hostNetwork", "none"]] = setting(
        "hostPort",
        "How traffic reaches the controller. `hostPort` maps ports of the host to its pod, `hostNetwork` "
        "runs the pod in the host's network, and `none` opens no port on the host.",
    )
    http_port: Port = setting(80, "The port on each host at which the controller accepts HTTP.")
    https_port: Port = setting(443, "The port on each host at which the controller accepts HTTPS.")
    default_backend: bool = setting(
        False,
        "Run the default backend of ingress-nginx, which answers requests that match no Ingress. Only for "
        "`provider: nginx`.",
    )
    default_ingress_class: bool = setting(
        True,
        "Make the controller's IngressClass the default, so that it serves Ingresses that name no class.",
    )
    gateway_api: bool = setting(
        False, "Install the Gateway API and a Gateway that Traefik serves. Only for `provider: traefik`."
    )
    publish_address: bool | None = setting(
        None, "Have Traefik write its address into the status of each Ingress. If unset, it does."
    )
    extra_envs: Items[KubernetesObject] = setting(
        (), "Extra environment variables for the controller, as Kubernetes EnvVar objects."
    )
    extra_volumes: Items[KubernetesObject] = setting(
        (), "Extra volumes for the controller's pods, as Kubernetes Volume objects."
    )
    extra_volume_mounts: Items[KubernetesObject] = setting(
        (), "Extra volume mounts for the controller, as Kubernetes VolumeMount objects."
    )
    default_http_backend_priority_class_name: Domain | None = setting(
        None, "The PriorityClass of the default backend's pod. Only for `provider: nginx`."
    )
    nginx_ingress_controller_priority_class_name: Domain | None = setting(
        None, "The PriorityClass of the controller's pods. Despite its name, it applies to Traefik too."
    )


class Monitoring(Workload):
    provider: Choice[Literal["metrics-server", "none"]] = setting(
        "metrics-server",
        "`metrics-server` supplies the metrics for `kubectl top` and pod autoscaling. With `none`, it is "
        "not installed.",
    )
    control_plane: bool = setting(
        False,
        "Open the metrics ports of etcd, the controller manager, the scheduler and kube-proxy, so that "
        "Prometheus can scrape them. The ports of etcd and kube-proxy need no authentication.",
    )
    options: Flags = setting(dict, "Extra command-line flags for metrics-server, as `name: value`.")
    replicas: Number = setting(1, "The number of metrics-server pods.")
    metrics_server_priority_class_name: Domain | None = setting(
        None, "The PriorityClass of the metrics-server pods."
    )


def _checksum(text: str) -> str:
    """Validate a SHA-256, and return it in lower case without `sha256:`."""
    digest = text.lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise ValueError("must be 64 hexadecimal digits, as sha256sum prints them")
    return digest


Checksum = Annotated[str, spelled(_checksum)]


class AddonSource(Block):
    """Also written as just the URL or the path."""

    url: Url | None = setting(None, "The URL of a manifest to download. Give either `url` or `path`.")
    path: LocalPath | None = setting(
        None, "The path of a manifest on your machine, or of a folder of manifests."
    )
    sha256: Checksum | None = setting(
        None,
        "The SHA-256 checksum that the manifest must have. A URL with a checksum is downloaded once and "
        "then cached.",
    )

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {"url" if "://" in data else "path": data}
        return data

    @model_validator(mode="after")
    def _has_one_location(self) -> Self:
        if (self.url is None) == (self.path is None):
            raise ValueError("needs either `url` or `path`, but not both")
        return self

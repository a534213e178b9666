"""The whole of cluster.yml, with every default resolved."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ModelWrapValidatorHandler, model_validator

from kdeploy import catalogue
from kdeploy.config import syntax
from kdeploy.config.addons import AddonSource, Dns, Ingress, Monitoring
from kdeploy.config.bare_metal import ApiVip, LoadBalancer, Storage
from kdeploy.config.charts import Chart
from kdeploy.config.fields import (
    Block,
    Choice,
    Content,
    Count,
    Duration,
    Items,
    Seconds,
    Text,
    Word,
    ZeroIsUnset,
    any_case,
    as_list,
    setting,
    spelled,
)
from kdeploy.config.host_files import HostFile
from kdeploy.config.network import Network
from kdeploy.config.nodes import MAX_NODES, Bastion, Node, PoolName, SshCredentials
from kdeploy.config.oidc import Oidc
from kdeploy.config.pools import Pool
from kdeploy.config.registries import (
    PrivateRegistry,
    Proxy,
    Registry,
    RegistryHost,
    SystemImages,
    is_plain,
    with_insecure,
)
from kdeploy.config.scheduling import UpgradeStrategy
from kdeploy.config.services import Services, UnlessBlank
from kdeploy.support.errors import InputError

API_PORT = 6443

Days = Annotated[int, Field(ge=1, le=36500), ZeroIsUnset]


def supported_version(text: str) -> str:
    """Normalize a Kubernetes version, or raise ValueError if it is not supported.

    `v1.32.6-rancher1-1` becomes 1.32.6; a bare minor stays one.
    """
    try:
        version = catalogue.resolve(text)
    except InputError as failure:
        raise ValueError(f"{failure.message}. {failure.remedy}") from None
    return version.series if text.count(".") == 1 else str(version)


class Timeouts(Block):
    ssh: Seconds = setting(20.0, "How long to wait for an SSH connection and login.")
    docker: Seconds = setting(120.0, "How long one call to a host's Docker may take.")
    pull: Seconds = setting(
        300.0,
        "How long Docker's pull of an image may go without progress. A copy between hosts, and the pull of an "
        "add-on's image, must finish within this time.",
    )
    component: Seconds = setting(
        300.0, "How long to wait for etcd or a Kubernetes component to become healthy."
    )
    node: Seconds = setting(300.0, "How long to wait for a node to become Ready.")
    trial: Seconds = setting(
        60.0,
        "How long to wait for a test pod to work on a node that has changed. See `upgrade_strategy.pod_trial`.",
    )
    addons: Seconds = setting(
        300.0, "How long to wait for add-ons, your own manifests and Helm charts to roll out."
    )
    drain: Seconds = setting(
        300.0,
        "How long to wait for pods to leave a node that is being removed. Other drains use "
        "`upgrade_strategy.node_drain_input.timeout`.",
    )
    command: Seconds = setting(
        1800.0, "How long your command may run on a host, with `kdeploy exec` or `kdeploy reboot --run`."
    )
    reboot: Seconds = setting(900.0, "How long to wait for a host to come back after a reboot.")


class Pki(Block):
    key_algorithm: Choice[Literal["ecdsa", "rsa"]] = setting(
        "ecdsa", "The algorithm of the private keys that kdeploy generates from now on."
    )
    authority_days: Days = setting(3650, "For how many days a new CA (certificate authority) is valid.")
    certificate_days: Days = setting(3650, "For how many days a new certificate is valid.")


class Webhook(Block):
    config_file: Content = setting(
        ...,
        "The kubeconfig with which the API server calls the webhook. Give its content, or `{file: PATH}`.",
        repr=False,
    )
    cache_timeout: Duration = setting("5s", "How long the API server caches the webhook's answers.")


def _strategy(text: str) -> str:
    words = set(re.split(r"\s*\|\s*", text.lower()))
    if words not in ({"x509"}, {"x509", "webhook"}):
        raise ValueError("must be x509 or x509|webhook")
    return "|".join(sorted(words, reverse=True))


class Authentication(Block):
    strategy: Annotated[Literal["x509", "x509|webhook"], spelled(_strategy)] = setting(
        "x509",
        "How the API server authenticates clients. `x509` accepts client certificates. The other value "
        "also sends bearer tokens to `webhook`.",
    )
    sans: Items[Annotated[str, spelled(syntax.certificate_name)]] = setting(
        (), "Extra DNS names and IP addresses (subject alternative names) for the API server's certificate."
    )
    webhook: Annotated[Webhook | None, UnlessBlank] = setting(
        None, "A webhook that verifies bearer tokens. `strategy` must include `webhook`."
    )
    oidc: Annotated[Oidc | None, UnlessBlank] = setting(
        None, "Lets users log in to the API with tokens from an OpenID Connect (OIDC) provider."
    )


class Authorization(Block):
    mode: Choice[Literal["rbac", "none"]] = setting(
        "rbac",
        "`rbac` enforces role-based access control. `none` lets every authenticated client do anything.",
    )


IN_TREE_ADVICE = (
    "Kubernetes no longer has in-tree cloud providers; "
    "set `cloud_provider: {name: external}` and deploy the cloud's controller manager with its own settings"
)
_IN_TREE = ("aws", "azure", "gce", "openstack", "vsphere", "harvester", "custom")


class CloudProvider(Block):
    name: Annotated[
        Literal["none", "external", "external-aws"],
        any_case(instead=dict.fromkeys(_IN_TREE, IN_TREE_ADVICE)),
    ] = setting(
        "none",
        "With `external` or `external-aws`, new nodes wait until a cloud controller manager initializes "
        "them. You deploy that controller manager yourself.",
    )

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: object) -> object:
        return {"name": data} if isinstance(data, str) else data

    @property
    def external(self) -> bool:
        """Whether a cloud controller manager initializes the nodes."""
        return self.name != "none"


class ClusterConfig(SshCredentials):
    nodes: Annotated[tuple[Node, ...], Field(max_length=MAX_NODES)] = setting(
        (), "The hosts of the cluster, one entry for each."
    )
    pools: dict[PoolName, Annotated[Pool, BeforeValidator(lambda pool: pool or {})]] = setting(
        dict,
        "Node pools, by name. A pool holds the labels, taints, files and kubelet settings that a group of "
        "nodes shares. A node joins one with its `pool` key.",
    )
    files: Items[HostFile] = setting(
        (), "Your own files, which kdeploy writes to the hosts and keeps up to date."
    )
    profile: Choice[Literal["none", "cis"]] = setting(
        "none",
        "`cis` hardens the cluster according to the CIS Kubernetes Benchmark. Keys that you set yourself "
        "override the profile.",
    )
    cluster_name: Word = setting(
        "local",
        "The name of the cluster and its context in the kubeconfig. If unset, a new cluster is named after "
        "its state file or folder, and the context `local` works too.",
    )
    kubernetes_version: Annotated[str, spelled(supported_version)] | None = setting(
        None,
        "The Kubernetes version: a minor such as `1.34`, or an exact patch. Raise it to upgrade. If unset, "
        "a new cluster gets kdeploy's default, and an existing cluster keeps its version.",
    )
    api_endpoint: Annotated[str, spelled(syntax.endpoint)] | None = setting(
        None,
        "The address of your own load balancer in front of the API servers, as `host[:port]`. kdeploy puts "
        "it into their certificates and the kubeconfig. If unset, `api_vip` is used, if you have one.",
    )
    api_vip: Annotated[ApiVip | None, UnlessBlank] = setting(
        None,
        "A virtual IP (VIP) for the Kubernetes API, which kube-vip moves between the control-plane hosts. "
        "You can give just the address in place of the block.",
    )
    prefix_path: Annotated[str, spelled(syntax.host_path)] = setting(
        "/",
        "A folder on the hosts that is put in front of the data paths of etcd, its snapshots, the kubelet "
        "and containerd, as in `PREFIX/var/lib/etcd`. It cannot change once the cluster exists.",
    )
    concurrency: Count = setting(32, "How many steps kdeploy runs in parallel, across all hosts.")
    share_images: bool = setting(
        True,
        "Let hosts copy kdeploy's images from the control-plane hosts, so that each image is pulled from "
        "its registry only once. With `false`, every host pulls for itself.",
    )
    ignore_docker_version: bool = setting(
        False, "Skip the preflight check of the Docker version, as `--ignore-docker-version` does."
    )
    bastion_host: Annotated[Bastion | None, UnlessBlank] = setting(
        None, "A bastion (jump host) through which kdeploy makes all SSH connections to the nodes."
    )
    timeouts: Timeouts = setting(
        Timeouts, "How long kdeploy waits for each kind of operation before it fails."
    )
    pki: Pki = setting(Pki, "The key algorithm and lifetime of the CAs and certificates that kdeploy issues.")
    authentication: Authentication = setting(
        Authentication, "How the API server authenticates clients, and extra names for its certificate."
    )
    authorization: Authorization = setting(
        Authorization, "How the API server decides what an authenticated client may do."
    )
    cloud_provider: CloudProvider = setting(
        CloudProvider,
        "Whether the cluster uses an external cloud controller manager. You can give just the name in "
        "place of the block.",
    )
    private_registries: Items[PrivateRegistry] = setting(
        (),
        "Credentials and CA certificates for image registries, and the registry that kdeploy's own images "
        "come from.",
    )
    registry_mirrors: dict[RegistryHost, Items[Registry]] = setting(
        dict,
        "A list of mirrors for each registry host, as in `docker.io: [mirror.example.com]`. The mirrors "
        "are tried in order, and then the registry itself.",
    )
    proxy: Annotated[Proxy | None, UnlessBlank] = setting(
        None,
        "The HTTP proxy through which containerd pulls images for pods. If unset, each host uses the proxy "
        "settings of its Docker.",
    )
    system_images: SystemImages = setting(
        SystemImages,
        "Images to run in place of kdeploy's defaults, as `key: image`. The configuration reference lists "
        "the keys under System images.",
    )
    services: Services = setting(Services, "Settings of etcd and the Kubernetes components.")
    upgrade_strategy: UpgradeStrategy = setting(
        UpgradeStrategy,
        "How upgrades and other changes that restart components are rolled out across the nodes.",
    )
    network: Network = setting(Network, "The pod network (CNI plugin).")
    dns: Dns = setting(Dns, "The cluster's DNS server, CoreDNS.")
    ingress: Ingress = setting(Ingress, "The ingress controller.")
    monitoring: Monitoring = setting(
        Monitoring, "metrics-server, and access to the control plane's metrics for Prometheus."
    )
    load_balancer: Annotated[LoadBalancer | None, UnlessBlank] = setting(
        None, "Installs MetalLB, which gives external IP addresses to Services of type LoadBalancer."
    )
    storage: Storage = setting(
        Storage, "A provisioner that creates volumes for PersistentVolumeClaims (PVCs)."
    )
    charts: Items[Chart] = setting(
        (),
        "Helm releases to install. They are installed in the listed order, except that a chart waits for a "
        "later one that it needs.",
    )
    replace_rke_addons: Items[Choice[Literal["network", "dns", "ingress", "monitoring"]]] = setting(
        (),
        "For a cluster taken over from RKE: the add-ons to replace with kdeploy's own. RKE's add-ons that "
        "you do not list stay as they are.",
    )
    addons: Text = setting(
        "", "Your own Kubernetes manifests, written inline as one YAML string. `up` applies them.", repr=False
    )
    addons_include: Items[AddonSource] = setting(
        (),
        "Your own Kubernetes manifests, as URLs, files or folders. `up` applies them. An entry can be just "
        "the URL or the path.",
    )
    addon_job_timeout: Count | None = setting(
        None, "RKE's timeout for add-ons, in seconds. It is used only if it is longer than `timeouts.addons`."
    )

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        """Fill in the values that follow from others, such as what nodes inherit from the top level and
        pools.
        """
        # Behind a bastion, the proxy command is the way to the bastion.
        inherited = ["sudo"] if self.bastion_host else ["sudo", "ssh_proxy_command"]
        self._settle(nodes=tuple(node.inheriting(self, *inherited) for node in self.nodes))
        self._settle(nodes=tuple(pool.applied_to(n) if (pool := self.pool_of(n)) else n for n in self.nodes))
        if self.profile == "cis":
            self._settle(services=self.services.hardened())
        if self.bastion_host:
            self._settle(bastion_host=self.bastion_host.inheriting(self, "ssh_proxy_command"))
        if (self.addon_job_timeout or 0) > self.timeouts.addons:
            self._settle(timeouts=self.timeouts.model_copy(update={"addons": self.addon_job_timeout}))
        if pause := self.services.kubelet.infra_container_image:
            self._settle(system_images=SystemImages(self.system_images.root | {"pod_infra_container": pause}))
        if not self.kubernetes_version and (tagged := self.system_images.hyperkube_version):
            with suppress(ValueError):  # `check` reports a tag that is not in the catalogue
                self._settle(kubernetes_version=supported_version(tagged))
        if self.api_vip and not self.api_endpoint:
            self._settle(api_endpoint=self.api_vip.address)
        if not self.addons.strip():
            self._settle(addons="")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _read_mirrors_schemes(cls, data: Any, build: ModelWrapValidatorHandler[Self]) -> Self:
        """Mark each mirror that is written with `http://` as an insecure registry."""
        config = build(data)
        written = (data.get("registry_mirrors") if isinstance(data, dict) else None) or {}
        if plain := [url for urls in written.values() for url in as_list(urls or ()) if is_plain(url)]:
            config._settle(private_registries=with_insecure(config.private_registries, plain))
        return config

    def pool_of(self, node: Node | None) -> Pool | None:
        """Return a node's pool, or None."""
        return self.pools.get(node.pool or "") if node else None

    def files_of(self, node: Node) -> list[HostFile]:
        """Return the user's files for a node, sorted by path. A pool's file wins over a top-level one."""
        pool = self.pool_of(node)
        candidates = (*self.files, *(pool.files if pool else ()))
        return sorted(
            {file.path: file for file in candidates if file.goes_to(node)}.values(), key=lambda f: f.path
        )

    @property
    def api_endpoint_host(self) -> str | None:
        return syntax.split_port(self.api_endpoint)[0] if self.api_endpoint else None

    @property
    def api_endpoint_url(self) -> str | None:
        if not self.api_endpoint:
            return None
        host, port = syntax.split_port(self.api_endpoint)
        return f"https://{syntax.join_port(host, port or API_PORT)}"

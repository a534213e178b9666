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
    ssh: Seconds = setting(20.0, "Connecting and logging in.")
    docker: Seconds = setting(120.0, "One call to Docker.")
    pull: Seconds = setting(300.0, "A pull that makes no progress.")
    component: Seconds = setting(300.0, "A component becoming healthy.")
    node: Seconds = setting(300.0, "A node becoming Ready.")
    trial: Seconds = setting(60.0, "A new pod working on a node that has changed.")
    addons: Seconds = setting(300.0, "Add-ons rolling out.")
    drain: Seconds = setting(300.0, "Draining a node.")
    command: Seconds = setting(1800.0, "The command of `reboot --run` or `exec`.")
    reboot: Seconds = setting(900.0, "A host coming back from a reboot.")


class Pki(Block):
    key_algorithm: Choice[Literal["ecdsa", "rsa"]] = setting("ecdsa", "The kind of new keys.")
    authority_days: Days = setting(3650, "How long new authorities last.")
    certificate_days: Days = setting(3650, "How long new certificates last.")


class Webhook(Block):
    config_file: Content = setting(..., "The content of the webhook's kubeconfig.", repr=False)
    cache_timeout: Duration = setting("5s", "How long answers are cached.")


def _strategy(text: str) -> str:
    words = set(re.split(r"\s*\|\s*", text.lower()))
    if words not in ({"x509"}, {"x509", "webhook"}):
        raise ValueError("must be x509 or x509|webhook")
    return "|".join(sorted(words, reverse=True))


class Authentication(Block):
    strategy: Annotated[Literal["x509", "x509|webhook"], spelled(_strategy)] = setting(
        "x509", "How clients prove who they are."
    )
    sans: Items[Annotated[str, spelled(syntax.certificate_name)]] = setting(
        (), "More names and addresses for the API server's certificate."
    )
    webhook: Annotated[Webhook | None, UnlessBlank] = setting(None, "The token webhook.")
    oidc: Annotated[Oidc | None, UnlessBlank] = setting(None, "Logins with an OpenID Connect provider.")


class Authorization(Block):
    mode: Choice[Literal["rbac", "none"]] = setting(
        "rbac", "`none` lets every authenticated client do anything."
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
    ] = setting("none", "With `external`, a cloud controller manager that you deploy initialises nodes.")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: object) -> object:
        return {"name": data} if isinstance(data, str) else data

    @property
    def external(self) -> bool:
        """Whether a cloud controller manager initializes the nodes."""
        return self.name != "none"


class ClusterConfig(SshCredentials):
    nodes: Annotated[tuple[Node, ...], Field(max_length=MAX_NODES)] = setting((), "The cluster's hosts.")
    pools: dict[PoolName, Annotated[Pool, BeforeValidator(lambda pool: pool or {})]] = setting(
        dict, "Settings that a group of nodes shares, by the group's name."
    )
    files: Items[HostFile] = setting((), "Your own files on the hosts.")
    profile: Choice[Literal["none", "cis"]] = setting("none", "`cis` applies the CIS Kubernetes Benchmark.")
    cluster_name: Word = setting(
        "local",
        "The cluster's name in the kubeconfig. Unset, a new cluster is also named after its file or folder.",
    )
    kubernetes_version: Annotated[str, spelled(supported_version)] | None = setting(
        None, "A minor such as `1.34`, or a patch. Unset: the default at first, then what the cluster runs."
    )
    api_endpoint: Annotated[str, spelled(syntax.endpoint)] | None = setting(
        None, "Your load balancer for the API, as `host[:port]`, for certificates and the kubeconfig."
    )
    api_vip: Annotated[ApiVip | None, UnlessBlank] = setting(
        None, "An address for the API that moves between the control-plane hosts."
    )
    prefix_path: Annotated[str, spelled(syntax.host_path)] = setting(
        "/", "The folder on hosts under which kdeploy's files go."
    )
    concurrency: Count = setting(32, "How many steps run at once.")
    share_images: bool = setting(
        True, "Hosts take images from the control plane, so that each is pulled once."
    )
    ignore_docker_version: bool = setting(False, "The same as `--ignore-docker-version`.")
    bastion_host: Annotated[Bastion | None, UnlessBlank] = setting(None, "The host that SSH goes through.")
    timeouts: Timeouts = setting(Timeouts, "How long to wait for each thing.")
    pki: Pki = setting(Pki, "Keys and certificates.")
    authentication: Authentication = setting(Authentication, "Who may call the API.")
    authorization: Authorization = setting(Authorization, "What they may do.")
    cloud_provider: CloudProvider = setting(CloudProvider, "The cloud that the hosts run in.")
    private_registries: Items[PrivateRegistry] = setting((), "Logins and authorities of registries.")
    registry_mirrors: dict[RegistryHost, Items[Registry]] = setting(
        dict, "Mirrors by registry host, tried in order before the registry itself."
    )
    proxy: Annotated[Proxy | None, UnlessBlank] = setting(
        None, "The HTTP proxy for pulls. Unset: each host's Docker settings."
    )
    system_images: SystemImages = setting(SystemImages, "Images that replace kdeploy's own, by key.")
    services: Services = setting(Services, "etcd and the Kubernetes components.")
    upgrade_strategy: UpgradeStrategy = setting(UpgradeStrategy, "The pace of rolling changes.")
    network: Network = setting(Network, "The pod network.")
    dns: Dns = setting(Dns, "Cluster DNS.")
    ingress: Ingress = setting(Ingress, "The ingress controller.")
    monitoring: Monitoring = setting(Monitoring, "Resource metrics.")
    load_balancer: Annotated[LoadBalancer | None, UnlessBlank] = setting(
        None, "Addresses for Services of the type LoadBalancer."
    )
    storage: Storage = setting(Storage, "Volumes for claims.")
    charts: Items[Chart] = setting((), "Helm releases. They go in this order, unless one needs a later one.")
    replace_rke_addons: Items[Choice[Literal["network", "dns", "ingress", "monitoring"]]] = setting(
        (), "After a takeover: the add-ons of RKE's that give way to kdeploy's."
    )
    addons: Text = setting("", "Your own manifests, as one YAML text.", repr=False)
    addons_include: Items[AddonSource] = setting((), "Your own manifests: URLs, files and folders.")
    addon_job_timeout: Count | None = setting(None, "Seconds. Raises `timeouts.addons`; never lowers it.")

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

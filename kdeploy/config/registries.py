"""Where images come from: registries, mirrors, proxies and `system_images`."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, RootModel, model_validator

from kdeploy import catalogue
from kdeploy.config import syntax
from kdeploy.config.fields import Block, Content, Image, Secret, Word, setting, spelled
from kdeploy.support.image_reference import ImageReference

Registry = Annotated[str, spelled(syntax.registry)]

RKE_IMAGE_KEYS = frozenset(
    """etcd kubernetes alpine nginx_proxy cert_downloader kubernetes_services_sidecar pod_infra_container
    windows_pod_infra_container kubedns dnsmasq kubedns_sidecar kubedns_autoscaler coredns coredns_autoscaler
    nodelocal flannel flannel_cni calico_node calico_cni calico_controllers calico_ctl calico_flexvol
    canal_node canal_cni canal_controllers canal_flannel canal_flexvol weave_node weave_cni ingress
    ingress_backend ingress_webhook metrics_server aci_cni_deploy_container aci_host_container
    aci_opflex_container aci_mcast_container aci_ovs_container aci_controller_container
    aci_gbp_server_container aci_opflex_server_container""".split()  # noqa: SIM905
)


def _registry_host(text: str) -> str:
    registry = syntax.registry(text)
    if "/" in registry:
        raise ValueError("must be a registry's host, such as docker.io, without a path")
    return registry


RegistryHost = Annotated[str, spelled(_registry_host)]


class PrivateRegistry(Block):
    url: Registry = setting("docker.io", "The address of the registry, as `host[:port][/path]`.")
    user: Annotated[Content, AfterValidator(syntax.one_line)] | None = setting(
        None, "The user name for the registry."
    )
    password: Secret | None = setting(None, "The password or token for the registry.")
    is_default: bool = setting(
        False,
        "Pull all of kdeploy's own images from this registry instead of the public ones. Only one registry "
        "can be the default.",
    )
    ca_cert: Content | None = setting(
        None, "The CA certificate with which to verify the registry, in PEM format."
    )
    insecure: bool = setting(
        False,
        "Let containerd pull pods' images from this registry without verifying its certificate, or over "
        "plain HTTP. A `url` that starts with `http://` turns this on.",
    )

    @model_validator(mode="before")
    @classmethod
    def _read_scheme(cls, data: Any) -> Any:
        """Let `insecure` default to true for a URL that is written with `http://`."""
        return {"insecure": True} | data if isinstance(data, dict) and is_plain(data.get("url")) else data


def is_plain(registry: object) -> bool:
    """Return whether a registry is written with `http://`."""
    return str(registry).strip().startswith("http://")


def with_insecure(registries: Iterable[PrivateRegistry], urls: Iterable[str]) -> tuple[PrivateRegistry, ...]:
    """Return the registries with these URLs marked insecure, adding an entry for each that has none."""
    listed, named = tuple(registries), [syntax.registry(url.strip()) for url in urls]
    marked = (r.model_copy(update={"insecure": True}) if r.url in named else r for r in listed)
    unlisted = dict.fromkeys(url for url in named if all(registry.url != url for registry in listed))
    return (*marked, *(PrivateRegistry(url=url, insecure=True) for url in unlisted))


def _proxy_url(text: str) -> str:
    """Validate a proxy's URL, adding `http://` if it has no scheme."""
    return syntax.url(text.strip() if "://" in text else f"http://{text.strip()}")


def _comma_separated(value: Any) -> Any:
    return re.findall(r"[^,\s]+", value) if isinstance(value, str) else value


def _no_proxy_entry(text: str) -> str:
    if not re.fullmatch(r"[\w.*:/\[\]-]+", text, re.ASCII):
        raise ValueError("must be one host, domain or CIDR")
    return text


ProxyUrl = Annotated[Content, AfterValidator(_proxy_url)]


class Proxy(Block):
    http: ProxyUrl | None = setting(None, "The URL of the proxy for HTTP requests.", repr=False)
    https: ProxyUrl | None = setting(None, "The URL of the proxy for HTTPS requests.", repr=False)
    no_proxy: Annotated[
        tuple[Annotated[str, spelled(_no_proxy_entry)], ...], BeforeValidator(_comma_separated)
    ] = setting(
        (),
        "Hosts, domains and CIDRs to reach without the proxy. kdeploy adds loopback, the nodes, the pod "
        "and Service CIDRs and the cluster's domain.",
    )


def image_keys() -> list[str]:
    """Return the `system_images` key of each image that kdeploy runs."""
    return list(catalogue.images(catalogue.default_version()))


class SystemImages(RootModel[dict[Word, Image]]):
    model_config = ConfigDict(frozen=True, defer_build=True)
    root: dict[Word, Image] = setting(dict, "Images to run in place of kdeploy's defaults, as `key: image`.")

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value not in (None, "")}
        return data

    def overrides(self) -> dict[str, str]:
        """Return the images that replace the catalogue's, by key.

        Unknown keys and RKE's images are left out.
        """
        used = image_keys() if self.root else []
        return {key: image for key, image in self.root.items() if key in used and not self._is_rke_image(key)}

    def _is_rke_image(self, key: str) -> bool:
        """Return whether an image is one of RKE's own builds, even if it was copied to another registry."""
        folders = ImageReference.parse(self.root[key]).repository.split("/")[:-1]
        return key in RKE_IMAGE_KEYS and "rancher" in folders

    @property
    def hyperkube_version(self) -> str | None:
        """The Kubernetes version in the tag of RKE's all-in-one image."""
        tag = ImageReference.parse(self.root.get("kubernetes", "")).tag
        match = re.match(r"v?([0-9]+\.[0-9]+\.[0-9]+)", tag)
        return match[1] if match else None

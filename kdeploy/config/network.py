"""The `network` block."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from kdeploy.config import syntax
from kdeploy.config.addons import AddonSource
from kdeploy.config.fields import Block, TextMap, Word, ZeroIsUnset, any_case, setting
from kdeploy.config.problems import shown
from kdeploy.config.scheduling import Workload

PLUGINS = ("canal", "calico", "flannel", "none", "static")
_RETIRED_PLUGINS = {
    "weave": "Weave Net is no longer maintained; use canal, calico or flannel",
    "aci": "Cisco ACI is not supported; use `none` and install it with Cisco's own manifests",
    "cilium": (
        "kdeploy has no built-in Cilium; set `plugin: none` and install Cilium as a chart, as "
        "docs/guides/networks.md shows"
    ),
}


def _one_of(*choices: str) -> Callable[[str], str]:
    """Make a rule that accepts only these values."""

    def rule(text: str) -> str:
        if text not in choices:
            raise ValueError(f"{shown(text)} is not one of {', '.join(choices)}")
        return text

    return rule


def _number_up_to(limit: int) -> Callable[[str], str]:
    """Make a rule that accepts a number from 1 to `limit`."""

    def rule(text: str) -> str:
        if not (text.isascii() and text.isdigit() and len(text) < 10 and 0 < int(text) <= limit):
            raise ValueError(f"{shown(text)} is not a number from 1 to {limit}")
        return text

    return rule


def _flannel_options(prefix: str) -> dict[str, Callable[[str], str]]:
    return {
        f"{prefix}_backend_type": _one_of("vxlan", "host-gw", "wireguard", "ipip", "udp"),
        f"{prefix}_backend_port": _number_up_to(65535),
        f"{prefix}_backend_vni": _number_up_to(2**24 - 1),
    }


# Each plugin's `network.options`, with the rule for the value.
OPTIONS: dict[str, dict[str, Callable[[str], str]]] = {
    "canal": {
        "canal_iface": syntax.interface,
        **_flannel_options("canal_flannel"),
        "canal_flex_volume_plugin_dir": syntax.host_path,
        "canal_priority_class_name": syntax.domain,
        "calico_kube_controllers_priority_class_name": syntax.domain,
    },
    "calico": {
        "calico_backend": _one_of("ipip", "vxlan"),
        "calico_cloud_provider": _one_of("none", "aws", "gce"),
        "calico_flex_volume_plugin_dir": syntax.host_path,
        "calico_node_priority_class_name": syntax.domain,
        "calico_kube_controllers_priority_class_name": syntax.domain,
    },
    "flannel": {
        "flannel_iface": syntax.interface,
        **_flannel_options("flannel"),
        "kube_flannel_priority_class_name": syntax.domain,
    },
    "none": {},
    "static": {
        "static_backend": _one_of("vxlan", "direct"),
        "static_vxlan_port": _number_up_to(65535),
        "static_vxlan_vni": _number_up_to(2**24 - 1),
    },
}


class InterfaceProvider(Block):
    iface: Word | None = setting(
        None,
        "The network interface that carries pod traffic. If unset, the one that has the node's "
        "`internal_address`.",
    )


class CalicoProvider(Block):
    cloudprovider: Word | None = setting(
        None, "RKE's other spelling of the option `calico_cloud_provider`. It has no effect."
    )


class Network(Workload):
    plugin: Annotated[
        Literal["canal", "calico", "flannel", "none", "static"], any_case(instead=_RETIRED_PLUGINS)
    ] = setting(
        "canal",
        "The network (CNI) plugin. It cannot change once the cluster exists. `static` is kdeploy's own, "
        "and runs no daemon. `flannel` and `static` do not enforce NetworkPolicy. With `none`, you install "
        "a plugin yourself.",
    )
    mtu: Annotated[int, Field(ge=576, le=65535), ZeroIsUnset] | None = setting(
        None, "The MTU of the pods' network interfaces. If unset, it is derived from the hosts' interfaces."
    )
    options: TextMap = setting(
        dict,
        "Options of the chosen plugin, as `name: value`. The configuration reference lists them under "
        "Network options.",
    )
    manifest: AddonSource | None = setting(
        None,
        "The path or URL of a manifest for Canal, Calico or flannel, to install in place of the release "
        "that kdeploy pins.",
    )
    chart: Word | None = setting(
        None,
        "With `plugin: none`, the name of the entry in `charts` that installs your network plugin. `up` "
        "installs it first, and then waits for the nodes to become Ready.",
    )
    canal_network_provider: InterfaceProvider = setting(
        InterfaceProvider,
        "RKE's other way to set the option `canal_iface`. If both are set, `options` is used.",
    )
    flannel_network_provider: InterfaceProvider = setting(
        InterfaceProvider,
        "RKE's other way to set the option `flannel_iface`. If both are set, `options` is used.",
    )
    calico_network_provider: CalicoProvider = setting(
        CalicoProvider, "RKE's other way to set the option `calico_cloud_provider`, which has no effect."
    )

    @model_validator(mode="after")
    def _fold_providers_into_options(self) -> Self:
        providers = {
            "canal_iface": self.canal_network_provider.iface,
            "flannel_iface": self.flannel_network_provider.iface,
            "calico_cloud_provider": self.calico_network_provider.cloudprovider,
        }
        pairs = [*providers.items(), *self.options.items()]
        self._settle(options={name: value for name, value in pairs if value})
        return self

    @property
    def is_installed(self) -> bool:
        """Whether kdeploy installs a network, so that the nodes are expected to become Ready."""
        return self.plugin != "none" or bool(self.chart)

    @property
    def uses_flannel(self) -> bool:
        return self.plugin in ("canal", "flannel")

    @property
    def interface(self) -> str:
        """The interface that carries pod traffic; empty for the one that has the node's address."""
        return self.options.get(f"{self.plugin}_iface", "") if self.uses_flannel else ""

    def flannel_option(self, name: str) -> str | None:
        """Return an option of flannel's back end, such as `port`, under flannel's or Canal's name for it."""
        return self.options.get(f"{'canal_' if self.plugin == 'canal' else ''}flannel_backend_{name}")

    @property
    def flannel_backend(self) -> str:
        return self.flannel_option("type") or "vxlan"

    @property
    def flannel_tunnel(self) -> str:
        """The tunnel interface that flanneld makes; empty for a back end without one."""
        vxlan = f"flannel.{int(self.flannel_option('vni') or 1)}"
        interfaces = {"vxlan": vxlan, "wireguard": "flannel-wg", "ipip": "flannel.ipip", "udp": "flannel0"}
        return interfaces.get(self.flannel_backend, "")

    @property
    def calico_backend(self) -> str:
        return self.options.get("calico_backend", "ipip")

    @property
    def static_backend(self) -> Literal["vxlan", "direct"]:
        return "direct" if self.options.get("static_backend") == "direct" else "vxlan"

    @property
    def static_vxlan_port(self) -> int:
        return int(self.options.get("static_vxlan_port", 8472))

    @property
    def static_vxlan_vni(self) -> int:
        return int(self.options.get("static_vxlan_vni", 1))

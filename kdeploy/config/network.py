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
    "cilium": "use `none`, and install Cilium as a chart; docs/guides/networks.md shows how",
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
    iface: Word | None = setting(None, "The interface that carries pod traffic.")


class CalicoProvider(Block):
    cloudprovider: Word | None = setting(None, "The same as the option `calico_cloud_provider`.")


class Network(Workload):
    plugin: Annotated[
        Literal["canal", "calico", "flannel", "none", "static"], any_case(instead=_RETIRED_PLUGINS)
    ] = setting("canal", "The pod network. `static` runs no daemon and enforces no NetworkPolicy.")
    mtu: Annotated[int, Field(ge=576, le=65535), ZeroIsUnset] | None = setting(
        None, "The MTU of pod interfaces. Unset: derived from the host's interface."
    )
    options: TextMap = setting(dict, "The plugin's options, listed under Network options.")
    manifest: AddonSource | None = setting(
        None, "A path or URL to use instead of the pinned release manifest."
    )
    chart: Word | None = setting(None, "With `plugin: none`: the entry of `charts` that is the network.")
    canal_network_provider: InterfaceProvider = setting(InterfaceProvider, "Canal; `options` wins.")
    flannel_network_provider: InterfaceProvider = setting(InterfaceProvider, "flannel; `options` wins.")
    calico_network_provider: CalicoProvider = setting(CalicoProvider, "Calico; `options` wins.")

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

"""Imports kubespray's kube-vip, MetalLB and local-path variables as settings."""

from typing import Any

from kdeploy.config.inventory.hosts import plain_value, structured_value
from kdeploy.config.inventory.model import Variables, is_template
from kdeploy.config.inventory.skipped import is_on
from kdeploy.config.starter import Draft

VARIABLES = (
    *("kube_vip_enabled", "kube_vip_address", "kube_vip_interface", "kube_vip_arp_enabled"),
    *("kube_vip_controlplane_enabled", "metallb_enabled", "metallb_speaker_enabled", "metallb_config"),
    *("metallb_ip_range", "metallb_peers", "metallb_protocol", "metallb_namespace"),
    *("local_path_provisioner_enabled", "local_path_provisioner_claim_root", "kube_proxy_strict_arp"),
)


def import_vip(host: Variables, draft: Draft) -> str | None:
    """Import kube-vip's variables as `api_vip`. Return the address, or None if kube-vip is off."""
    if not (
        is_on(host.get("kube_vip_enabled")) and (address := plain_value(host, draft, "kube_vip_address"))
    ):
        return None
    draft.settings["api_vip.address"] = address
    if interface := plain_value(host, draft, "kube_vip_interface"):
        draft.settings["api_vip.interface"] = interface
    if is_on(host.get("kube_vip_bgp_enabled")):
        draft.notes.append("kdeploy announces api_vip by ARP on the local network, not by BGP.")
    return str(address)


def import_addons(host: Variables, draft: Draft) -> None:
    """Import the variables of the local-path provisioner, MetalLB and kube-proxy's strict ARP."""
    if is_on(host.get("local_path_provisioner_enabled")):
        draft.settings["storage.provider"] = "local-path"
        if root := plain_value(host, draft, "local_path_provisioner_claim_root"):
            draft.settings["storage.path"] = root
    if is_on(host.get("metallb_enabled")):
        _import_metallb(host, draft)
    # `false` is not carried over: it is kubespray's default, and would turn off what MetalLB needs.
    if is_on(host.get("kube_proxy_strict_arp")):
        draft.settings["services.kubeproxy.extra_args.ipvs-strict-arp"] = "true"


def _import_metallb(host: Variables, draft: Draft) -> None:
    """Import MetalLB's addresses and BGP peers.

    kubespray before 2.22 had flat variables, and later releases have `metallb_config`.
    """
    settings = structured_value(host, draft, "metallb_config", dict)
    pools = [_as_mapping(pool) for pool in _as_mapping(settings.get("address_pools")).values()]
    spans = [span for pool in pools for span in _as_list(pool.get("ip_range"))]
    spans = spans or _as_list(plain_value(host, draft, "metallb_ip_range"))
    if not spans:
        draft.notes.append("MetalLB is on, but has no addresses; give them as load_balancer.addresses.")
        return
    draft.settings["load_balancer.addresses"] = spans
    layer3 = _as_mapping(settings.get("layer3"))
    peers = list(_as_mapping(layer3.get("metallb_peers")).values())
    if host.get("metallb_protocol") == "bgp":
        peers += structured_value(host, draft, "metallb_peers", list)
    if peers:
        defaults = _as_mapping(layer3.get("defaults"))
        draft.settings["load_balancer.peers"] = [_peer(defaults | _as_mapping(peer), draft) for peer in peers]
    if len(pools) > 1:
        draft.notes.append(
            "MetalLB's address pools were merged into one. To keep them separate, add IPAddressPool "
            "manifests under addons."
        )


def _peer(peer: dict[str, Any], draft: Draft) -> dict[str, Any]:
    if peer.get("password"):
        draft.notes.append("A BGP password was not copied; set the peer's password to {env: NAME}.")
    names = {"address": "peer_address", "asn": "peer_asn", "my_asn": "my_asn", "port": "peer_port"}
    found = {
        key: str(peer[name]) for key, name in names.items() if peer.get(name) and not is_template(peer[name])
    }
    return {key: int(text) if text.isdecimal() else text for key, text in found.items()}


def _as_mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _as_list(value: object) -> list[Any]:
    """Return a value as a list, splitting text at its commas."""
    if isinstance(value, str):
        return [part.strip(" \"'") for part in value.strip("[]").split(",")]
    return value if isinstance(value, list) else []

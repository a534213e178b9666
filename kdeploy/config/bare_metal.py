"""What a cloud would supply: an address for the API, addresses for Services, and volumes."""

import ipaddress
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from kdeploy.config import syntax
from kdeploy.config.addons import AddonSource
from kdeploy.config.fields import Block, Choice, Ipv4, Items, Port, Secret, setting, spelled
from kdeploy.config.problems import shown

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
SystemNumber = Annotated[int, Field(ge=1, lt=2**32)]


def ends_of(span: str) -> tuple[Address, Address]:
    """Return the first and the last address of `A-B`, of `A/N`, or of a lone address."""
    first, dash, last = span.partition("-")
    if dash:
        return ipaddress.ip_address(first.strip()), ipaddress.ip_address(last.strip())
    network = ipaddress.ip_network(span, strict=False)
    return network[0], network[-1]


def _address_range(text: str) -> str:
    """Validate a range of addresses, and return it in its normal form."""
    try:
        first, last = ends_of(text)
    except ValueError:
        raise ValueError(
            f"{shown(text)} is not a range such as 192.0.2.100-192.0.2.120 or 192.0.2.96/28"
        ) from None
    if first.version != last.version or int(first) > int(last):
        raise ValueError(
            f"{shown(text)} must go from the lower address to the higher one, and both must be IPv4 or both IPv6"
        )
    return f"{first}-{last}" if "-" in text else str(ipaddress.ip_network(text, strict=False))


class ApiVip(Block):
    """Also written as just the address."""

    address: Ipv4 = setting(
        ..., "The virtual IP: an unused IPv4 address in the subnet that all control-plane hosts share."
    )
    interface: Annotated[str, spelled(syntax.interface)] | None = setting(
        None,
        "The network interface on which to announce the virtual IP. If unset, the one that has the node's "
        "`internal_address`.",
    )

    @model_validator(mode="before")
    @classmethod
    def _from_address(cls, data: Any) -> Any:
        return {"address": data} if isinstance(data, str) else data


class BgpPeer(Block):
    address: Annotated[str, spelled(syntax.ip)] = setting(..., "The IP address of the BGP router.")
    asn: SystemNumber = setting(..., "The router's autonomous system (AS) number.")
    my_asn: SystemNumber = setting(
        ..., "The AS number that the cluster uses in its sessions with this router."
    )
    port: Port = setting(179, "The router's BGP port.")
    password: Secret | None = setting(None, "The TCP MD5 password of the BGP session.")


class LoadBalancer(Block):
    addresses: Annotated[Items[Annotated[str, spelled(_address_range)]], Field(min_length=1)] = setting(
        ...,
        "The IP addresses that MetalLB may give to Services, each as a range `FIRST-LAST` or a CIDR. IPv6 "
        "addresses require a dual-stack cluster without `peers`.",
    )
    peers: Items[BgpPeer] = setting(
        (),
        "BGP routers to announce the addresses to. If unset, the addresses are announced on the local "
        "network (layer 2 mode).",
    )
    manifest: AddonSource | None = setting(
        None,
        "The path or URL of your own copy of MetalLB's `metallb-native.yaml`, to use instead of "
        "downloading the release that kdeploy pins.",
    )


class Storage(Block):
    provider: Choice[Literal["local-path", "none"]] = setting(
        "none",
        "`local-path` installs the local-path provisioner, which creates each volume as a folder on one "
        "node. With `none`, kdeploy installs no provisioner.",
    )
    path: Annotated[str, spelled(syntax.host_path)] = setting(
        "/opt/local-path-provisioner", "The folder on each host in which new volumes are created."
    )
    default_class: bool = setting(
        True,
        "Make `local-path` the default StorageClass, so that it serves PersistentVolumeClaims that name no class.",
    )

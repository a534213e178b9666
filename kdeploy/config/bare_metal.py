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
        raise ValueError(f"{shown(text)} must run upwards, within one address family")
    return f"{first}-{last}" if "-" in text else str(ipaddress.ip_network(text, strict=False))


class ApiVip(Block):
    """Also written as just the address."""

    address: Ipv4 = setting(..., "A free address on the control-plane hosts' link.")
    interface: Annotated[str, spelled(syntax.interface)] | None = setting(
        None, "That link's name. Unset: the one that has each node's `internal_address`."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_address(cls, data: Any) -> Any:
        return {"address": data} if isinstance(data, str) else data


class BgpPeer(Block):
    address: Annotated[str, spelled(syntax.ip)] = setting(..., "The router's address.")
    asn: SystemNumber = setting(..., "The router's AS number.")
    my_asn: SystemNumber = setting(..., "The cluster's AS number towards it.")
    port: Port = setting(179, "The router's port.")
    password: Secret | None = setting(None, "The session's TCP MD5 password.")


class LoadBalancer(Block):
    addresses: Annotated[Items[Annotated[str, spelled(_address_range)]], Field(min_length=1)] = setting(
        ..., "The addresses for Services, each as `FIRST-LAST` or `ADDRESS/LENGTH`."
    )
    peers: Items[BgpPeer] = setting((), "Routers to announce them to. Unset: they are announced on the link.")
    manifest: AddonSource | None = setting(None, "A copy of MetalLB's pinned `metallb-native.yaml`.")


class Storage(Block):
    provider: Choice[Literal["local-path", "none"]] = setting("none", "What makes volumes for claims.")
    path: Annotated[str, spelled(syntax.host_path)] = setting(
        "/opt/local-path-provisioner", "The folder on each host for new volumes."
    )
    default_class: bool = setting(True, "Serve claims that name no StorageClass.")

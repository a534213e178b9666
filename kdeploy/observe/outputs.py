"""What the scripts print that observe a host on every run."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import StringConstraints

from kdeploy.support.script_output import ScriptOutput


@dataclass(frozen=True)
class AddressOutput(ScriptOutput):
    TEMPLATE = "host/address.sh.j2"

    ip: str
    device: str
    """The interface that has `ip`; empty if none has."""


class Link(NamedTuple):
    name: str
    mtu: int


@dataclass(frozen=True)
class FactsOutput(AddressOutput):
    TEMPLATE = "host/facts.sh.j2"

    addressed_links: tuple[Link, ...]
    addresses: tuple[str, ...]
    ipv6: tuple[str, ...]
    mtu: int | None
    identity: tuple[str, ...]
    """The cluster's ID and the host's, once kdeploy has claimed the host."""
    machine: str
    architecture: str
    cores: int | None
    memory_kib: int
    iptables_version: str
    containerd: str
    containerd_version: str
    capabilities: Annotated[str, StringConstraints(pattern="^[0-9a-f]+$")]
    open_files: int | Literal["unlimited"]
    resolv_conf: str
    nameservers: tuple[str, ...]
    now: int
    """The host's time, in seconds since 1970."""


class Answer(NamedTuple):
    port: int
    status: str
    """The second word of the reply, which is a number if the program there speaks HTTP."""


@dataclass(frozen=True)
class AnswersOutput(ScriptOutput):
    TEMPLATE = "host/answers.sh.j2"

    answers: tuple[Answer, ...]


@dataclass(frozen=True)
class DockerProxyOutput(ScriptOutput):
    TEMPLATE = "host/docker-proxy.sh.j2"

    proxy_variables: tuple[str, ...] = field(repr=False)
    """From the Docker daemon's environment, as NAME=VALUE."""
    daemon_json: str = field(repr=False)
    """Empty unless it sets a proxy."""


class DropIn(NamedTuple):
    base64: str
    path: str


class FileMode(NamedTuple):
    mode: str
    owner: str
    path: str


class FileSum(NamedTuple):
    sha256: str
    path: str


class AppliedSetup(NamedTuple):
    name: str
    digest: str
    """Empty if the set-up is no longer in effect."""


@dataclass(frozen=True)
class PodNetworkPartsOutput(ScriptOutput):
    TEMPLATE = "host/pod-network-parts.sh.j2"

    has_service_rules: bool
    lost_host_ports: tuple[str, ...]
    has_cni_config: bool
    cni_programs: tuple[str, ...]


@dataclass(frozen=True)
class InventoryOutput(DockerProxyOutput, PodNetworkPartsOutput):
    TEMPLATE = "host/inventory.sh.j2"

    has_etcd_data: bool
    has_etcd_files: bool
    """Both the database and a write-ahead log are there."""
    has_snapshots: bool
    live_containers: tuple[str, ...]
    """The IDs of the containers that have a process."""
    runtime_drop_ins: tuple[DropIn, ...]
    file_modes: tuple[FileMode, ...]
    file_sums: tuple[FileSum, ...]
    state_header: str
    setups: tuple[AppliedSetup, ...]
    outdated_setups: tuple[str, ...]


@dataclass(frozen=True)
class PodImagesOutput(ScriptOutput):
    TEMPLATE = "host/pod-image-list.sh.j2"

    imported: tuple[str, ...]
    waiting: tuple[str, ...]
    """A bundle has left these for the pods' runtime to import."""

"""What kdeploy remembers about a cluster. docs/reference/state-format.md describes each key."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_serializer

from kdeploy.config import Role
from kdeploy.pki.certificates import KeyPair, load_certificate, split_chain

ENCRYPTION = "services.kube-api.secrets_encryption_config"
MOVING = "moving"
_SSH_PORT = 22
_KEPT_SERIALS = 16
_CERTIFICATES_FOR_ETCD = ("etcd", "etcd-client")


class Record(BaseModel):
    # Validation errors must not quote keys.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    def but(self, **changes: Any) -> Self:
        """Return a copy with these fields changed."""
        return self.model_copy(update=changes)


class Login(Record):
    """Enough to reach a host whose entry has left cluster.yml. Never a key or a password."""

    address: str
    port: int | None = None
    user: str | None = None
    key_path: str | None = None
    certificate_path: str | None = None
    docker_socket: str = "/var/run/docker.sock"
    sudo: bool = False

    @property
    def place(self) -> str:
        """The address, and the port if there is one, as a command line takes them."""
        return place_of(self.address, self.port)


def place_of(address: str, port: int | None) -> str:
    """Return `ADDRESS` or `ADDRESS:PORT`."""
    if port in (None, _SSH_PORT):
        return address.lower()
    return f"[{address}]:{port}".lower() if ":" in address else f"{address}:{port}".lower()


class Resources(Record):
    """An amount of CPU and memory."""

    millicores: int
    memory_mib: int

    def capped_at(self, other: "Resources") -> "Resources":
        return Resources(
            millicores=min(self.millicores, other.millicores),
            memory_mib=min(self.memory_mib, other.memory_mib),
        )

    def raised_to(self, other: "Resources") -> "Resources":
        return Resources(
            millicores=max(self.millicores, other.millicores),
            memory_mib=max(self.memory_mib, other.memory_mib),
        )


class Reservation(Record):
    """What a node keeps back from pods for the system, etcd and the control plane."""

    full: Resources
    """What its roles and size called for when its pods were last looked at."""
    granted: Resources
    """What its kubelet reserves. It is less than `full` where running pods left no room."""


class NodeRecord(Record):
    name: str
    host_id: str
    login: Login
    ip: str
    roles: frozenset[Role]
    pod_cidr: str | None = None
    ip6: str | None = None
    pod_cidr6: str | None = None
    host_key: str | None = None
    host_key_trusted: bool = False
    joined: bool = False
    reservation: Reservation | None = None
    """None where the user's settings decide it, and for a node of format 1 or 2 until `up` has seen its pods."""
    revision: int = 0
    """The last revision that a run applied to all of this node. Its host records any part that is newer."""
    certificates: dict[str, KeyPair] = Field(default_factory=dict)
    earlier_etcd_serials: tuple[str, ...] = ()
    """Of the certificates that those have replaced. Its host may have gone down before it got the new ones."""

    @field_serializer("roles")
    def _sorted_roles(self, roles: frozenset[Role]) -> list[str]:
        return sorted(roles)

    @property
    def pod_ranges(self) -> tuple[str, ...]:
        """The node's pod ranges, which only the static network assigns."""
        return tuple(filter(None, (self.pod_cidr, self.pod_cidr6)))

    @property
    def is_critical(self) -> bool:
        return bool(self.roles & {Role.ETCD, Role.CONTROLPLANE})

    @property
    def aliases(self) -> set[str]:
        """What a user may call it on a command line."""
        return {self.name, self.login.address.lower(), self.login.place, self.ip}

    @property
    def etcd_serials(self) -> tuple[str, ...]:
        """The serial numbers of its certificates that open etcd, in hexadecimal, the newest last."""
        pairs = filter(None, map(self.certificates.get, _CERTIFICATES_FOR_ETCD))
        return *self.earlier_etcd_serials, *(
            f"{load_certificate(pair.cert).serial_number:x}" for pair in pairs
        )

    def with_certificates(self, certificates: dict[str, KeyPair]) -> Self:
        """Return the record with other certificates. It remembers those for etcd that they replace."""
        record = self.but(certificates=certificates)
        if all(certificates.get(name) == self.certificates.get(name) for name in _CERTIFICATES_FOR_ETCD):
            return record
        replaced = [serial for serial in self.etcd_serials if serial not in record.etcd_serials]
        return record.but(earlier_etcd_serials=(*self.earlier_etcd_serials, *replaced)[-_KEPT_SERIALS:])


def names_with(role: Role, records: Iterable[NodeRecord]) -> list[str]:
    return [record.name for record in records if role in record.roles]


class Leftover(Record):
    """A host that has left the cluster, and is neither clean nor given up."""

    name: str
    host_id: str
    login: Login

    @property
    def aliases(self) -> set[str]:
        return {self.name, self.login.address.lower(), self.login.place}

    @property
    def advice(self) -> str:
        """A sentence that names this host beyond doubt, as its name may be another's by now."""
        command = f"kdeploy reset-host {self.login.place}"
        return (
            f"the host at {self.login.place}, which was {self.name}, has left the cluster and is not "
            f"cleaned up yet: run `{command}` once it is up, or `{command} --forget` if it is gone for good"
        )


class FormerNode(Record):
    """A node that the cluster once had."""

    name: str
    host_id: str
    aliases: tuple[str, ...]
    """What a command line could call it."""
    etcd_serials: tuple[str, ...] = ()
    """The serial numbers of the certificates that etcd refuses."""
    given_up: bool = False
    """Its host was never cleaned, and so may still boot."""


class EncryptionKey(Record):
    name: str
    secret: str = Field(repr=False)
    provider: str = "secretbox"
    """`aescbc` for a key that came with RKE's data."""


REMOVAL = "remove"
"""The command of an intent that nothing may follow but itself."""


WAITING_KEY, BUSY_KEY = "node ", "busy "
"""In an intent's details, before a node's name: its turn is not over, and it is in the middle of it."""


class Intent(Record):
    """An operation that must finish before another may start."""

    command: str
    details: dict[str, str] = Field(default_factory=dict)
    allows: tuple[str, ...] = ()
    """Commands that may run all the same, because finishing can depend on them."""

    def nodes(self, prefix: str) -> dict[str, str]:
        """Return the details whose keys are `prefix` and a node's name, by that name."""
        return {
            key.removeprefix(prefix): text for key, text in self.details.items() if key.startswith(prefix)
        }

    def without_node(self, name: str) -> "Intent | None":
        """Return what is left once a node has gone: nothing, if it was the last to wait for its turn."""
        if self.nodes(WAITING_KEY).keys() == {name}:
            return None
        gone = (WAITING_KEY + name, BUSY_KEY + name)
        return self.but(details={key: text for key, text in self.details.items() if key not in gone})


class Upgrade(Record):
    """How far the cluster has come towards the state's `kubernetes_version`."""

    oldest: str
    """Some node may still run this version."""
    api_servers: str
    """Every API server runs at least this version, so the cluster cannot go below it."""


class Takeover(Record):
    """What a cluster keeps from having been RKE's."""

    stage: Literal["converting", "closing", "done"]
    converted: tuple[str, ...] = ()
    addresses: dict[str, str] = Field(default_factory=dict)
    """Each node's `internal_address`, which may be a name, and is in its peers' settings."""
    issuer: str = ""
    audiences: str = ""
    front_proxy_client: str = ""
    kept_addons: dict[str, str] = Field(default_factory=dict)
    """The blocks of cluster.yml whose add-on is still RKE's, each with its digest at the import.

    One without a digest came back with a snapshot, and is replaced unasked.
    """
    keeps_defaults: bool = False
    """Whether RKE's defaults hold where kdeploy's differ, such as the namespace of the user's manifests."""

    def keeps(self, block: str, to_replace: tuple[str, ...]) -> bool:
        """Whether RKE's add-on stays as it is, given the cluster file's `replace_rke_addons`."""
        return bool(self.kept_addons.get(block)) and block not in to_replace


class Writer(Record):
    user: str
    machine: str
    command: str
    time: str

    def __str__(self) -> str:
        return f"{self.user}@{self.machine} (`kdeploy {self.command}`, {self.time})"


class Revision(Record):
    """A configuration that was applied. It holds no secret, since the state goes into every snapshot."""

    number: int
    writer: Writer
    settings: str = Field(repr=False)
    """The cluster file's settings as YAML, compressed with zlib, in base64."""
    fingerprints: dict[str, str] = Field(default_factory=dict)
    """Of each referenced value by its key, and of each manifest and chart by its name."""
    digest: str
    """Of the settings and the fingerprints, without what is personal or only steers a run."""
    finished: bool = False
    """A run has carried out every step for it."""
    from_file: bool = True
    """False if it came from a script's mapping or from a pipe, so that no cluster file is known to say it."""


class State(Record):
    cluster_id: str
    default_name: str | None = None
    """The cluster's name while `cluster_name` is unset. None if RKE or 0.1.0 built it, and so called it `local`."""
    kubernetes_version: str
    fixed: dict[str, str]
    authorities: dict[str, KeyPair]
    service_account_key: str = Field(repr=False)
    """The token key: it signs service-account tokens."""
    next_token_key: str | None = Field(default=None, repr=False)
    """During a rotation: the key that API servers accept already, and do not sign with yet."""
    former_token_keys: tuple[str, ...] = ()
    """Public keys that stay accepted until a rotation ends."""
    retired_token_keys: tuple[str, ...] = ()
    """The ID of each key that was replaced, and that no restore may bring back."""
    encryption_keys: tuple[EncryptionKey, ...] = ()
    certificates: dict[str, KeyPair] = Field(default_factory=dict)
    etcd_cluster_id: str | None = None
    etcd_series: str
    """The minor of etcd that the cluster runs, or is moving to."""
    bastion_host_keys: dict[str, str] = Field(default_factory=dict)
    """Of `bastion_host` by its address, and of each ProxyJump host by `HOST:PORT`."""
    trusted_jump_hosts: tuple[str, ...] = ()
    """Those of them whose key was accepted with `trust`, and so outranks known_hosts."""
    trusted_host_keys: dict[str, str] = Field(default_factory=dict)
    """Keys accepted with `trust`, by entry name, until `up` has met them."""
    nodes: tuple[NodeRecord, ...] = ()
    retired_hosts: tuple[str, ...] = ()
    leftovers: tuple[Leftover, ...] = ()
    former_nodes: tuple[FormerNode, ...] = ()
    shut_out_hosts: dict[str, str] = Field(default_factory=dict)
    """By ID, with its name: each host that was never cleaned, and whose name another has taken."""
    intent: Intent | None = None
    upgrade: Upgrade | None = None
    encryption_stage: str | None = None
    """While `fixed` is being changed: `adding` a key, only `reading` with the keys, or `writing` with the first."""
    encryption_config: dict[str, Any] | None = Field(default=None, repr=False)
    """In the stage `moving`, to or from a `custom_config`: all that the API servers run with."""
    former_authorities: dict[str, str] = Field(default_factory=dict)
    """Certificates that stay trusted until a rotation ends."""
    cross_certificates: dict[str, str] = Field(default_factory=dict)
    """An authority as its predecessors signed it. It goes with each certificate that the authority issues."""
    rke: Takeover | None = None
    history: tuple[Revision, ...] = ()
    """The applied configurations, oldest first. It is empty until the first `up` that writes format 3."""

    @property
    def has_started(self) -> bool:
        """Whether etcd has formed or a node has joined, so that the cluster may hold data."""
        return bool(self.etcd_cluster_id) or any(record.joined for record in self.nodes)

    @property
    def is_converting(self) -> bool:
        """Some nodes may still run RKE's containers."""
        return self.rke is not None and self.rke.stage == "converting"

    @property
    def keeps_rkes_defaults(self) -> bool:
        return self.rke is not None and self.rke.keeps_defaults

    @property
    def addon_namespace(self) -> str:
        """For the user's objects that name none."""
        return "kube-system" if self.keeps_rkes_defaults else "default"

    @property
    def encryption(self) -> str:
        return self.encryption_stage or self.fixed[ENCRYPTION]

    def encrypting(self, mode: str, keys: tuple[EncryptionKey, ...]) -> Self:
        """Return the state at a final encryption mode, or at a stage on the way to one."""
        if mode in ("on", "off", "custom"):
            fixed = self.fixed | {ENCRYPTION: mode}
            return self.but(fixed=fixed, encryption_stage=None, encryption_keys=keys, encryption_config=None)
        return self.but(encryption_stage=mode, encryption_keys=keys)

    def moving(self, document: dict[str, Any]) -> Self:
        """Return the state in which the API servers run with `document`, on the way to or from a custom one."""
        return self.but(encryption_stage=MOVING, encryption_config=document)

    @property
    def busy_nodes(self) -> set[str]:
        """The nodes that an unfinished operation is in the middle of. They stay cordoned."""
        return set(self.intent.nodes(BUSY_KEY)) if self.intent else set()

    def retiring(self, host_ids: Iterable[str]) -> Self:
        """Return the state in which these hosts are shut out of the cluster."""
        new = set(host_ids) - set(self.retired_hosts)
        former = (
            FormerNode(
                name=r.name, host_id=r.host_id, aliases=tuple(sorted(r.aliases)), etcd_serials=r.etcd_serials
            )
            for r in self.nodes
            if r.host_id in new
        )
        return self.but(
            retired_hosts=tuple(sorted({*self.retired_hosts, *new})),
            former_nodes=(*self.former_nodes, *former),
        )

    def forgetting(self, record: NodeRecord, *, cleaned: bool) -> Self:
        """Return the state without a node. A host that was not `cleaned` is remembered as a leftover."""
        state = self.retiring([record.host_id]).with_clean_host(record.host_id)
        leftover = Leftover(name=record.name, host_id=record.host_id, login=record.login)
        return state.but(
            nodes=tuple(other for other in self.nodes if other.host_id != record.host_id),
            leftovers=state.leftovers if cleaned else (*state.leftovers, leftover),
            intent=self.intent and self.intent.without_node(record.name),
        )

    def with_clean_host(self, host_id: str) -> Self:
        """Return the state in which a host that has left is no leftover."""
        return self.but(leftovers=tuple(host for host in self.leftovers if host.host_id != host_id))

    def giving_up(self, host: Leftover) -> Self:
        """Return the state in which nobody waits for a leftover to be cleaned. It stays shut out."""
        earlier = next((node for node in self.former_nodes if node.host_id == host.host_id), None)
        node = earlier or FormerNode(
            name=host.name, host_id=host.host_id, aliases=tuple(sorted(host.aliases))
        )
        others = (other for other in self.former_nodes if other is not earlier)
        return self.with_clean_host(host.host_id).but(former_nodes=(*others, node.but(given_up=True)))

    def trusted(self, authority: str) -> str:
        """The certificates to verify against, as PEM. An intermediate CA stands alone, without its root."""
        return split_chain(self.authorities[authority].cert)[0] + self.former_authorities.get(authority, "")

    def trusted_with_root(self, authority: str) -> str:
        """The same with an intermediate's root, for clients that use OpenSSL and accept no shorter chain."""
        return self.authorities[authority].cert + self.former_authorities.get(authority, "")

    @property
    def outside_issuers(self) -> list[str]:
        """The certificates above the cluster's intermediate CAs. Their other children are strangers."""
        chains = [split_chain(pair.cert) for pair in self.authorities.values()]
        own = {chain[0] for chain in chains}
        return [certificate for chain in chains for certificate in chain if certificate not in own]

    def leaves(self) -> Iterator[tuple[str | None, str, KeyPair]]:
        """Each certificate but the authorities', with its node and its name."""
        yield from ((None, name, pair) for name, pair in self.certificates.items())
        yield from ((r.name, name, pair) for r in self.nodes for name, pair in r.certificates.items())


class Header(Record):
    """The part of a state file that stays readable when the rest is encrypted."""

    format: int
    cluster_id: str
    generation: int
    revisions: tuple[str, ...] = Field(min_length=1)
    """A random ID for each recent generation, newest first: it tells an old copy from a diverged one."""
    writer: Writer

    def descends_from(self, other: "Header") -> bool:
        """Whether this generation is `other`, or was written on top of it."""
        age = self.generation - other.generation
        if age < 0:
            return False
        return age >= len(self.revisions) or self.revisions[age] == other.revisions[0]

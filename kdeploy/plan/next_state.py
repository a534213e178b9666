"""Works out the state that a run will record: its nodes, keys and certificates."""

import base64
import ipaddress
import secrets
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from kdeploy import catalogue
from kdeploy.config import ClusterConfig, Node
from kdeploy.desired import certificates, issuing, layout, reservations
from kdeploy.desired.inputs import kubelet_of
from kdeploy.model.observed import HostSeen
from kdeploy.pki import certificates as pki
from kdeploy.pki.outside import CertDir
from kdeploy.plan import guards, versions
from kdeploy.plan.membership import Listing, Membership
from kdeploy.state.model import (
    EncryptionKey,
    FormerNode,
    Leftover,
    Login,
    NodeRecord,
    Reservation,
    State,
    place_of,
)
from kdeploy.support.errors import InputError, KdeployError


def with_settings(config: ClusterConfig, state: State | None) -> State:
    """Return a new cluster's state, or the old one checked against what cluster.yml now says."""
    fixed = guards.fixed_settings(config)
    if not state:
        algorithm, lifetime = config.pki.key_algorithm, timedelta(days=config.pki.authority_days)
        version = versions.wanted(config.kubernetes_version, catalogue.default_version())
        return State(
            cluster_id=secrets.token_hex(8),
            kubernetes_version=str(version),
            etcd_series=versions.first_etcd_series(config, version),
            fixed=fixed,
            authorities={
                name: pki.new_authority(f"kdeploy-{name}-ca", algorithm, lifetime)
                for name in certificates.AUTHORITIES
            },
            service_account_key=pki.new_key(algorithm),
            encryption_keys=(new_encryption_key(),),
        )
    guards.check_fixed(state.fixed, fixed)
    # With etcd formed, an API server may have stored data, though no kubelet has started.
    if state.has_started:
        return versions.moved(state, config.kubernetes_version)
    wanted = versions.wanted(config.kubernetes_version, catalogue.resolve(state.kubernetes_version))
    return state.but(kubernetes_version=str(wanted), etcd_series=versions.first_etcd_series(config, wanted))


def new_encryption_key() -> EncryptionKey:
    return EncryptionKey(
        name=f"key-{secrets.token_hex(4)}", secret=base64.b64encode(secrets.token_bytes(32)).decode()
    )


def with_nodes(
    config: ClusterConfig, state: State, listings: Sequence[Listing], supplied: CertDir | None = None
) -> tuple[State, Membership]:
    """Return the state with the listed nodes and their certificates, and who stays, leaves or is replaced."""
    free_ranges = _free_pod_ranges(config, state)
    staying = [
        record for listing in listings if (record := _record(config, listing, state, free_ranges, supplied))
    ]
    if config.services.is_dual_stack:
        staying = _with_ipv6(config, state, staying, listings)
    kept_ids, names = {record.host_id for record in staying}, {record.name for record in staying}
    unlisted = [record for record in state.nodes if record.host_id not in kept_ids]
    replaced = [record for record in unlisted if record.name in names]
    leaving = [record for record in unlisted if record.name not in names]
    if any(not listing.record and not isinstance(listing.sighting, HostSeen) for listing in listings):
        # The entry that does not answer may be one of these under a mistyped address, or its successor.
        staying += [
            record for record in leaving if record.joined and record.host_id not in state.retired_hosts
        ]
        leaving = [record for record in leaving if record not in staying]
    staying.sort(key=lambda record: record.name)

    answering = {listing.name for listing in listings if isinstance(listing.sighting, HostSeen)}
    issuer = issuing.Issuer(config, state, supplied)
    staying = issuer.for_nodes(staying, answering)
    met = [listing.entry for listing in listings if listing.name in answering]
    met_names, met_places = {entry.name for entry in met}, {place_of(e.address, e.port) for e in met}
    identities = (item.sighting.facts.identity for item in listings if isinstance(item.sighting, HostSeen))
    # The run wipes these, and forgets them then.
    listed_again = {identity.host_id for identity in identities if identity}
    membership = Membership(tuple(staying), tuple(leaving), tuple(replaced))
    state = state.but(
        nodes=(*replaced, *leaving, *staying),
        certificates=issuer.for_operator(),
        trusted_host_keys={
            name: key for name, key in state.trusted_host_keys.items() if name not in met_names
        },
        leftovers=tuple(
            host
            for host in state.leftovers
            if host.host_id in listed_again or host.login.place not in met_places
        ),
    )
    return _with_namesakes_shut_out(state, membership, listed_again), membership


def _with_namesakes_shut_out(state: State, membership: Membership, to_wipe: Collection[str]) -> State:
    """Shut out the hosts that may still boot, and would then run the pods of the node that has their name."""
    names = {record.name for record in membership.staying}
    unclean: list[NodeRecord | Leftover | FormerNode] = [
        *(record for record in membership.replaced if not membership.was_reinstalled(record)),
        *state.leftovers,
        *(node for node in state.former_nodes if node.given_up),
    ]
    namesakes = {
        host.host_id: host.name for host in unclean if host.name in names and host.host_id not in to_wipe
    }
    return state.but(shut_out_hosts=state.shut_out_hosts | namesakes)


def _record(
    config: ClusterConfig,
    listing: Listing,
    state: State,
    free_ranges: Iterator[str | None],
    supplied: CertDir | None,
) -> NodeRecord | None:
    """Return a listed node's record as its host is now. One that does not answer keeps its old record, if any."""
    entry, seen, old = listing.entry, listing.sighting, listing.record
    if not isinstance(seen, HostSeen):
        return old
    login = login_of(entry)
    # A colleague's own user name and key path are no change to the cluster.
    personal = ("user", "key_path", "certificate_path")
    if old and login.but(**{key: getattr(old.login, key) for key in personal}) == old.login:
        login = old.login
    kubelet, reservation = seen.containers.get(layout.KUBELET), old.reservation if old else None
    joined = bool(old and (old.joined or kubelet))
    # A node that has never run a pod gets its full reservation. RKE's kubelet has no spec, and does run pods.
    if not (joined or (kubelet and not kubelet.spec)):
        full = reservations.full_amount(entry.roles, seen.facts, reservation)
        is_users = reservations.is_set_by_user(kubelet_of(config, entry))
        reservation = None if is_users else Reservation(full=full, granted=full)
    return NodeRecord(
        name=listing.name,
        host_id=old.host_id if old else issuing.new_host_id(state, listing.name, supplied),
        login=login,
        ip=seen.facts.ip,
        roles=entry.roles,
        pod_cidr=old.pod_cidr if old else next(free_ranges),
        pod_cidr6=old.pod_cidr6 if old else None,
        host_key=seen.host_key,
        host_key_trusted=entry.name in state.trusted_host_keys or bool(old and old.host_key_trusted),
        joined=joined,
        reservation=reservation,
        revision=old.revision if old else 0,
        certificates=old.certificates if old else {},
        earlier_etcd_serials=old.earlier_etcd_serials if old else (),
    )


def _with_ipv6(
    config: ClusterConfig, state: State, records: list[NodeRecord], listings: Sequence[Listing]
) -> list[NodeRecord]:
    """Give each node that answers its IPv6 address and pod range."""
    facts = {item.name: item.sighting.facts for item in listings if isinstance(item.sighting, HostSeen)}
    before, free_ranges = {r.host_id: r.ip6 for r in state.nodes}, _free_pod_ranges(config, state, family=6)

    def completed(record: NodeRecord) -> NodeRecord:
        if not (offered := facts[record.name].ipv6_addresses):
            raise KdeployError(
                "dual stack needs a lasting IPv6 address (not a temporary one) on the network interface "
                f"{facts[record.name].device}",
                code="host_unfit",
                node=record.name,
                remedy="Add one to that interface. A private address such as fd00::11/64 is enough. "
                "Nothing was changed.",
            )
        address = known if (known := before.get(record.host_id)) in offered else offered[0]
        return record.but(ip6=address, pod_cidr6=record.pod_cidr6 or next(free_ranges))

    return [completed(record) if record.name in facts else record for record in records]


def _free_pod_ranges(config: ClusterConfig, state: State, family: int = 4) -> Iterator[str | None]:
    """Yield the pod ranges that no node has. Unless the network is static, Kubernetes assigns them, so yield None."""
    while config.network.plugin != "static":
        yield None
    service = config.services.kube_controller
    whole, size = (
        ipaddress.ip_network(service.cluster_cidr.split(",")[family == 6]),
        service.node_range_size(family),
    )
    used = [ipaddress.ip_network(text) for record in state.nodes for text in record.pod_ranges]
    if size.isdecimal() and whole.prefixlen <= int(size) <= whole.max_prefixlen - 3:
        yield from (
            str(part) for part in whole.subnets(new_prefix=int(size)) if not any(map(part.overlaps, used))
        )
    raise InputError(
        f"the pod CIDR {whole} has no free /{size} for another node",
        code="pod_range_full",
        remedy="Remove a node first, or create a new cluster with a larger `services.kube-controller.cluster_cidr`.",
    )


def login_of(entry: Node) -> Login:
    """Return how to reach an entry's host, without any key."""
    return Login(
        address=entry.address,
        port=entry.port,
        user=entry.user,
        key_path=_portable(entry.ssh_key_path),
        certificate_path=_portable(entry.ssh_cert_path),
        docker_socket=entry.docker_socket,
        sudo=entry.sudo,
    )


def _portable(path: Path | None) -> str | None:
    if path and path.is_relative_to(Path.home()):
        return f"~/{path.relative_to(Path.home()).as_posix()}"
    return str(path) if path else None

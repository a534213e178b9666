"""`import-rke`: makes kdeploy's state from RKE's, once the live cluster is known to match. Changes no host."""

import base64
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from kdeploy import catalogue
from kdeploy.clients.cluster import ClusterClients
from kdeploy.clients.https import TlsIdentity
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.clients.snapshots import archive
from kdeploy.config import ClusterConfig, Role
from kdeploy.desired import issuing, layout
from kdeploy.desired.addons.builtin import settings_digest
from kdeploy.desired.inputs import images_for
from kdeploy.engine import preflight
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading
from kdeploy.features.takeover import comparison, readiness
from kdeploy.features.takeover.blockers import Blocker, TakeoverBlockedError
from kdeploy.features.takeover.comparison import RkeHost
from kdeploy.features.takeover.rke_host import read_rke_host
from kdeploy.model import rke as rke_layout
from kdeploy.model.observed import HostSeen
from kdeploy.model.reports import RkeImport
from kdeploy.observe.api import NODES
from kdeploy.observe.etcd import read_etcd
from kdeploy.plan import guards, next_state, versions
from kdeploy.plan.membership import Listing, match
from kdeploy.state import rke_file
from kdeploy.state.lock import local_lock
from kdeploy.state.model import State, Takeover, names_with
from kdeploy.state.rke_file import RkeState
from kdeploy.support import parallel, text_files
from kdeploy.support.errors import InputError, KdeployError, RefusedError, combine
from kdeploy.support.image_reference import ImageReference

COMMAND = "import-rke"


def import_rke(
    options: RunOptions, source: Path | None, skip_checks: Collection[str], *, dry_run: bool
) -> RkeImport:
    """Check RKE's cluster against its state and the cluster file, and save kdeploy's state unless `dry_run`.

    Without a `source`, RKE's state is the copy in the cluster. Raises TakeoverBlockedError if anything stands
    in the way.
    """
    with (
        local_lock(options.files.state, COMMAND, options.lock_timeout),
        reading(options, COMMAND) as session,
    ):
        config, before = session.config, session.store.state
        if before and not before.is_converting:
            raise _already_managed_error(session)
        rke = _read_state_file(source) if source else _read_state_from_cluster(session)
        subject = f"RKE's cluster {rke.name} ({rke.version or 'unknown version'})"
        if not rke.has_run:
            session.control.warn(
                "RKE's state records no finished `rke up`, so kdeploy uses the desired state from that file"
            )
        if blockers := list(comparison.with_file(rke, config, guards.fixed_settings(config))):
            raise TakeoverBlockedError(subject, blockers)

        listings, hosts = _observe(session)
        state = _with_nodes(session, _convert_state(config, rke, hosts), listings)
        blockers = [b for r in state.nodes for b in comparison.with_host(config, state, r, hosts[r.name])]
        if blockers:  # with other keys, etcd and the API would only refuse the connection
            raise TakeoverBlockedError(subject, blockers)

        clients = _clients(session, state)
        state, blockers = _with_live_cluster(session, state, clients)
        ready = readiness.assess(session, state, clients.api, clients.hosts, skip_checks)
        if blockers := [*blockers, *_preflight_blockers(session, skip_checks), *ready.blockers]:
            raise TakeoverBlockedError(subject, blockers, ready.moves)
        if not dry_run:
            session.store.save(state, COMMAND)
        return RkeImport(
            kubernetes_version=state.kubernetes_version,
            nodes=tuple(record.name for record in state.nodes),
            changes=tuple(_describe_changes(config, state, rke)),
            state=None if dry_run else session.files.state.absolute(),
            workloads=ready.moves,
        )


def _already_managed_error(session: Session) -> RefusedError:
    return RefusedError(
        f"kdeploy already manages this cluster, and its state is in {session.files.state}",
        code="already_imported",
        remedy="Continue with `kdeploy up`.",
    )


def _read_state_file(path: Path) -> RkeState:
    """Read RKE's state from a state file, or from one of RKE's snapshots."""
    remedy = "Pass RKE's state file or an RKE snapshot to --from, or use `--from cluster`."
    with suppress(OSError), path.open("rb") as file:
        if file.read(2) == b"PK":
            if content := archive.read(path, str(path), None, path.parent).rke_state:
                return rke_file.parse(content, f"the state in {path}")
            raise InputError(
                f"the snapshot {path} does not contain RKE's state", code="bad_rke_state", remedy=remedy
            )
    try:
        return rke_file.parse(text_files.read_bytes(path), str(path))
    except text_files.UnreadableError as error:
        raise InputError(f"{path} {error}", code="bad_rke_state", remedy=remedy) from None


def _read_state_from_cluster(session: Session) -> RkeState:
    """Read the copy of RKE's state that the cluster keeps.

    RKE lets any kubelet read it, so a control-plane host has the credentials.
    """
    listings, hosts = _observe(session)
    names, servers = ("kube-ca.pem", "kube-node.pem", "kube-node-key.pem"), {}
    for listing in listings:
        files = hosts[listing.name].files
        if Role.CONTROLPLANE in listing.entry.roles and files.keys() >= set(names):
            identity = TlsIdentity(*(files[name] for name in names))
            servers[listing.name] = session.pool.host(listing.entry).http(layout.API_PORT, identity)
    api, label = KubernetesClient(servers), "the copy in the cluster"

    def read(kind: str) -> str:
        found = api.get(f"/api/v1/namespaces/kube-system/{kind}/{rke_layout.STATE_OBJECT}") or {}
        return str(found.get("data", {}).get(rke_layout.STATE_OBJECT, ""))

    if servers and (text := session.control.retry(lambda: read("secrets"))):
        return rke_file.parse(base64.b64decode(text), label)
    if servers and (text := session.control.retry(lambda: read("configmaps"))):
        return rke_file.parse(text.encode(), label)
    raise InputError(
        "found no RKE cluster with a copy of its state on the listed hosts",
        code="bad_rke_state",
        remedy="Pass RKE's state file or an RKE snapshot to --from.",
    )


def _observe(session: Session) -> tuple[list[Listing], dict[str, RkeHost]]:
    """Observe every listed host, and read RKE's containers and keys there. Raises if one does not answer."""
    pool, entries = session.pool, session.config.nodes
    pool.allows_nat = True
    sightings = pool.observe(entries)
    if failures := [sighting for sighting in sightings if isinstance(sighting, KdeployError)]:
        failure = combine(failures)
        need = "A takeover needs every node. If this host is permanently lost, delete its entry from cluster.yml."
        failure.remedy = f"{failure.remedy or ''} {need}".strip()
        raise failure
    seen = {e.name: s for e, s in zip(entries, sightings, strict=True) if isinstance(s, HostSeen)}
    if session.store.state and any(host.facts.identity for host in seen.values()):
        raise _already_managed_error(session)
    listings = match(entries, sightings, None)
    hosts = parallel.each(
        lambda entry: session.control.retry(lambda: read_rke_host(pool.host(entry), seen[entry.name])),
        entries,
        session.config.concurrency,
    )
    return listings, dict(zip(seen, hosts, strict=True))


def _convert_state(config: ClusterConfig, rke: RkeState, hosts: Mapping[str, RkeHost]) -> State:
    """Build kdeploy's state from RKE's, without any nodes yet."""
    servers = (host.containers.get(layout.API_SERVER) for host in hosts.values())
    server = next(filter(None, servers), comparison.RkeContainer())
    fresh = next_state.with_settings(config, None)
    state = fresh.but(
        kubernetes_version=str(catalogue.resolve(rke.version)),
        etcd_series="3.5",
        # RKE's etcd trusts the cluster's CA; `cert rotate --rotate-ca` gives it its own.
        authorities={"etcd": rke.authorities["cluster"], **rke.authorities},
        service_account_key=rke.service_account_key,
        rke=Takeover(
            stage="converting",
            addresses={e.name: rke.addresses.get(e.name, e.internal_address) for e in config.nodes},
            issuer=server.flag("service-account-issuer"),
            audiences=server.flag("api-audiences"),
            front_proxy_client=rke_layout.FRONT_PROXY_CLIENT,
            kept_addons={block: settings_digest(config, block) for block in rke.addon_blocks},
            keeps_defaults=True,
        ),
    )
    issuing.check_authorities(state)
    if state.encryption == "custom":
        return state
    return state.encrypting(rke.encryption.mode, rke.encryption.keys or fresh.encryption_keys)


def _with_nodes(session: Session, state: State, listings: list[Listing]) -> State:
    """Return the state with a record for each node, marked as joined."""
    state = next_state.with_nodes(session.config, state, listings)[0]
    nodes = tuple(record.but(joined=True) for record in state.nodes)
    return state.but(nodes=nodes, bastion_host_keys=session.pool.bastion_keys())


def _clients(session: Session, state: State) -> ClusterClients:
    hosts = {entry.name: session.pool.host(entry) for entry in session.config.nodes}
    return ClusterClients(
        hosts, state, names_with(Role.CONTROLPLANE, state.nodes), names_with(Role.ETCD, state.nodes)
    )


def _with_live_cluster(
    session: Session, state: State, clients: ClusterClients
) -> tuple[State, list[Blocker]]:
    """Compare the state with etcd and the Nodes. Return it with etcd's cluster ID, and the blockers."""
    config, retry = session.config, session.control.retry
    blockers: list[Blocker] = []
    if etcd_nodes := names_with(Role.ETCD, state.nodes):
        cluster_id = retry(lambda: clients.etcd(etcd_nodes[0]).status())["header"]["cluster_id"]
        state = state.but(etcd_cluster_id=cluster_id)
        blockers += comparison.with_members(state, retry(lambda: read_etcd(clients, cluster_id)).members)
        image = images_for(config, catalogue.resolve(state.kubernetes_version), state.etcd_series)["etcd"]
        try:
            if target := catalogue.version_in(ImageReference.parse(image).tag):
                versions.check_etcd_step(clients.etcd_versions(), target)
        except RefusedError as error:
            blockers.append(Blocker(error.message, error.remedy or ""))
    return state, [*blockers, *comparison.with_nodes(state, retry(lambda: clients.api.items(NODES)))]


def _preflight_blockers(session: Session, skip: Collection[str]) -> list[Blocker]:
    """Run the preflight checks, report their warnings, and return their errors as blockers."""
    nodes = session.config.nodes
    result = preflight.examine(session, nodes, {node.name for node in nodes}, skip, under_rke=True)
    preflight.announce_warnings(session, result)
    errors = [finding for finding in result.findings if finding.level == "error"]
    return [
        Blocker(f"[{finding.check}] {finding.message}", finding.remedy, finding.node) for finding in errors
    ]


def _describe_changes(config: ClusterConfig, state: State, rke: RkeState) -> Iterator[str]:
    """Yield a sentence for each thing that the takeover will change."""
    count = {role: sum(role in record.roles for record in state.nodes) for role in Role}
    if count[Role.ETCD]:
        yield "A snapshot of etcd is taken first."
    yield "One node at a time is drained, gets kdeploy's containers, and moves its pods from Docker to containerd."
    if count[Role.ETCD] in (1, 2) or count[Role.CONTROLPLANE] == 1:
        yield "With so few etcd or control-plane nodes, the API is down while one of them is converted."
    if count[Role.WORKER] == 1:
        yield "The only worker is not drained: its pods stop, and start again in place."
    for block, provider in rke.providers.items():
        wanted = config.network.plugin if block == "network" else getattr(config, block).provider
        if provider != "none" and block not in config.replace_rke_addons:
            yield f"RKE's {provider} stays as it is, until `replace_rke_addons` lists `{block}`."
        elif provider != "none":
            yield f"RKE's {provider} " + (
                "is removed." if wanted == "none" else f"is replaced by kdeploy's {wanted}."
            )
        elif wanted != "none":
            yield f"{wanted} is deployed. If you do not want it, set `{block}.provider: none`."
    encrypts = config.services.kube_api.secrets_encryption_config.enabled
    if encrypts and state.encryption == "off":
        yield "Secrets get encrypted. To keep them unencrypted, set `secrets_encryption_config.enabled: false`."
    elif not encrypts and state.encryption != "off":
        yield "Secrets get decrypted, because cluster.yml turns encryption off."
    for record in state.nodes:
        if state.rke and (known := state.rke.addresses[record.name]) != record.ip and record.is_critical:
            yield f"The other nodes will reach {record.name} at {record.ip} instead of {known}."
    yield f"Finally, RKE's containers, service accounts, state Secret and keys in {rke_layout.SSL_DIR} are deleted."

"""Compares what kdeploy is about to run with what RKE runs now."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from cryptography.exceptions import UnsupportedAlgorithm

from kdeploy import catalogue
from kdeploy.config import ClusterConfig, Role
from kdeploy.features.takeover.blockers import Blocker
from kdeploy.model import rke
from kdeploy.model.observed import Json, Member, member_name
from kdeploy.pki import certificates as pki
from kdeploy.state.model import ENCRYPTION, NodeRecord, State
from kdeploy.state.rke_file import AUTHORITIES, Encryption, RkeState
from kdeploy.support.errors import InputError

_WRONG_STATE_REMEDY = (
    "Import the state of this cluster's last `rke up`, or use `kdeploy import-rke --from cluster`."
)
_MATCH_RKE_REMEDY = "Set cluster.yml to what RKE deployed, and make your change after the takeover."
_ROLES = {"etcd": Role.ETCD, "kube-apiserver": Role.CONTROLPLANE}


@dataclass(frozen=True)
class RkeContainer:
    """The arguments, mounts and user of one of RKE's containers."""

    arguments: tuple[str, ...] = ()
    mounts: Mapping[str, str] = field(default_factory=dict)
    """The host's path for each path inside."""
    user: str = ""

    def flag(self, name: str) -> str:
        """Return the value of `--name=value` among the arguments, or empty text."""
        prefix = f"--{name}="
        return next((word.removeprefix(prefix) for word in self.arguments if word.startswith(prefix)), "")


@dataclass(frozen=True)
class RkeHost:
    """RKE's containers on one host, by name, and its files."""

    containers: Mapping[str, RkeContainer]
    files: Mapping[str, str] = field(repr=False)
    """RKE's certificates and keys, by file name."""


def with_file(rke: RkeState, config: ClusterConfig, fixed: Mapping[str, str]) -> Iterator[Blocker]:
    """Compare RKE's state with the cluster file, and yield each mismatch. This needs no host."""
    if unusable := rke.unusable_keys():
        yield Blocker(
            f"these private keys are missing from RKE's state, or were removed from it: {', '.join(unusable)}",
            "Use a complete copy of RKE's state, or `--from cluster`. If you use custom certificates, copy the "
            "state file and add each CA's key to the copy as its `keyPEM`.",
        )
    try:
        version = catalogue.resolve(rke.version)
    except InputError as error:
        yield Blocker(error.message, error.remedy or "")
    else:
        if config.kubernetes_version not in (None, version.series, str(version)):
            message = (
                f"the cluster runs Kubernetes {version}, but cluster.yml says {config.kubernetes_version}"
            )
            yield Blocker(message, _MATCH_RKE_REMEDY)
    if config.services.is_dual_stack:
        yield Blocker(
            "kdeploy cannot take over a dual-stack cluster",
            "Build a new cluster, and move the workloads to it.",
        )
    for key, value in rke.settings.items():
        if fixed[key] != value:
            yield Blocker(
                f"{key} is {value} in RKE's state and {fixed[key]} in cluster.yml", _MATCH_RKE_REMEDY
            )
    if fixed[ENCRYPTION] == "custom" and rke.encryption != _custom_encryption(config):
        yield Blocker(f"`{ENCRYPTION}.custom_config` is not the one in RKE's state", _MATCH_RKE_REMEDY)
    elif fixed[ENCRYPTION] != "custom" and rke.encryption.mode == "custom":
        remedy = f"Copy `encryptionConfig` from RKE's state to `{ENCRYPTION}.custom_config`."
        yield Blocker("the cluster's Secrets are encrypted with settings that RKE did not generate", remedy)


def with_host(config: ClusterConfig, state: State, record: NodeRecord, host: RkeHost) -> Iterator[Blocker]:
    """Compare what RKE runs on a host with the cluster file and the state, and yield each mismatch."""
    if "kubelet" not in host.containers:
        remedy = "Remove the node from cluster.yml, and add it after the takeover."
        yield Blocker("this host has no RKE kubelet container", remedy, record.name)
        return
    for message, remedy in (
        *_layout_mismatches(config, state, record, host),
        *_key_mismatches(config, state, host),
    ):
        yield Blocker(message, remedy, record.name)


def with_members(state: State, members: Sequence[Member]) -> Iterator[Blocker]:
    """Compare etcd's members with the nodes, and yield each that is unlisted, down or missing.

    RKE's state leaves out hosts that were down in its last run, so only the live list counts.
    """
    listed = {member_name(record.name): record.name for record in state.nodes if Role.ETCD in record.roles}
    for member in members:
        if member.name not in listed:
            command = f"docker exec etcd etcdctl member remove {int(member.id):x}"
            remedy = (
                f"Add its host to cluster.yml. If that host is gone, run `{command}` on another etcd host."
            )
            yield Blocker(
                f"etcd has the member {member.name or member.peer_url}, which is not an etcd node in cluster.yml",
                remedy,
            )
        elif not member.healthy:
            yield Blocker(
                "the etcd member on this node is down", "Repair it with RKE first.", listed[member.name]
            )
    for name in sorted(listed.keys() - {member.name for member in members}):
        yield Blocker(
            "this node is not a member of the etcd cluster", "Repair it with RKE first.", listed[name]
        )


def with_nodes(state: State, nodes: Sequence[Json]) -> Iterator[Blocker]:
    """Compare the live Nodes with the state, and yield each that is unlisted, missing or on another version."""
    live = {node["metadata"]["name"]: node for node in nodes}
    for name in sorted(live.keys() - {record.name for record in state.nodes}):
        remedy = f"Add its host to cluster.yml. If that host is gone, run `kubectl delete node {name}`."
        yield Blocker("this Node is not in cluster.yml", remedy, name)
    for record in state.nodes:
        if not (node := live.get(record.name)):
            yield Blocker("Kubernetes has no Node of this name", "Repair it with RKE first.", record.name)
            continue
        running = node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "no version")
        if running.removeprefix("v").partition("-")[0].partition("+")[0] != state.kubernetes_version:
            message = f"the kubelet's version is {running}, but RKE's state says {state.kubernetes_version}"
            yield Blocker(message, "Let `rke up` finish its upgrade, and import again.", record.name)


def _layout_mismatches(
    config: ClusterConfig, state: State, record: NodeRecord, host: RkeHost
) -> Iterator[tuple[str, str]]:
    """Yield a message and a remedy for each role, name, path or range that differs on the host."""
    for name, role in _ROLES.items():
        if (name in host.containers) != (role in record.roles):
            has = "has" if name in host.containers else "lacks"
            yield (
                f"this host {has} RKE's {name} container, which does not match its roles in cluster.yml",
                _MATCH_RKE_REMEDY,
            )
    kubelet, prefix = host.containers["kubelet"], state.fixed["prefix_path"].rstrip("/")
    if (name := kubelet.flag("hostname-override").lower()) not in ("", record.name):
        yield f"this host's Node is called {name}", f"Set `hostname_override: {name}`."
    if (root := kubelet.flag("root-dir")) not in ("", f"{prefix}/var/lib/kubelet"):
        actual = root.removesuffix("/var/lib/kubelet")
        remedy = (
            "Use RKE to move the directory back to its default location."
            if actual == root
            else f"Set `prefix_path: {actual or '/'}`."
        )
        yield f"the kubelet's root directory is {root}", remedy
    ours = "external" if config.cloud_provider.external else ""
    if (cloud := kubelet.flag("cloud-provider")) != config.services.kubelet.extra_args.get(
        "cloud-provider", ours
    ):
        remedies = {
            "": "Remove `cloud_provider` until the takeover has finished.",
            "external": "Set `cloud_provider: {name: external}`.",
        }
        yield (
            f"the kubelet's cloud provider is {cloud or 'none'}, which does not match cluster.yml",
            remedies.get(cloud, "Move the cluster to an external cloud provider with RKE first."),
        )
    if etcd := host.containers.get("etcd"):
        if (data := etcd.mounts.get(rke.ETCD_DATA)) != f"{prefix}/var/lib/etcd":
            yield (
                f"etcd's data is in {data}",
                f"Mount that folder at {prefix}/var/lib/etcd, or correct `prefix_path`.",
            )
        if (uid := etcd.user.partition(":")[0] or "0") != str(config.services.etcd.uid):
            yield f"etcd runs as user {uid}", f"Set `services.etcd.uid: {uid}`."
    for name, flag, key in (
        ("kube-apiserver", "service-cluster-ip-range", "services.kube-api.service_cluster_ip_range"),
        ("kube-controller-manager", "cluster-cidr", "services.kube-controller.cluster_cidr"),
        ("kubelet", "cluster-domain", "services.kubelet.cluster_domain"),
    ):
        if (value := host.containers.get(name, RkeContainer()).flag(flag)) not in ("", state.fixed[key]):
            yield f"{name} runs with --{flag}={value}, but {key} is {state.fixed[key]}", _WRONG_STATE_REMEDY


def _key_mismatches(config: ClusterConfig, state: State, host: RkeHost) -> Iterator[tuple[str, str]]:
    """Yield a message and a remedy for each CA or key on the host that is not the one in the state."""
    server = host.containers.get("kube-apiserver")
    expected = {f"{AUTHORITIES['cluster']}.pem": state.authorities["cluster"].key}
    if server:
        expected[f"{AUTHORITIES['front-proxy']}.pem"] = state.authorities["front-proxy"].key
        signer = server.flag("service-account-signing-key-file").rpartition("/")[2]
        expected[signer if signer in host.files else "kube-service-account-token-key.pem"] = (
            state.service_account_key
        )
    for name, key in expected.items():
        if not _matches_key(host.files.get(name, ""), key):
            yield f"its {rke.SSL_DIR}/{name} is not the one in RKE's state", _WRONG_STATE_REMEDY
    if server and not _has_same_encryption(config, state, host, server):
        yield "the API server's encryption keys are not those in RKE's state", _WRONG_STATE_REMEDY


def _matches_key(pem: str, key: str) -> bool:
    """Return whether a PEM file is that key, or a certificate for it."""
    try:
        return pki.is_key_of(key, pem) if "CERTIFICATE" in pem else pki.public_key(pem) == pki.public_key(key)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return False


def _has_same_encryption(config: ClusterConfig, state: State, host: RkeHost, server: RkeContainer) -> bool:
    """Return whether RKE's API server encrypts Secrets as the state says."""
    path = server.flag("encryption-provider-config")
    if path and path == config.services.kube_api.extra_args.get("encryption-provider-config"):
        return True  # the user's own file, which stays in use
    try:
        live = Encryption.parse(host.files[path.rpartition("/")[2]] if path else "")
    except (KeyError, ValueError):
        return False
    if state.encryption == "custom":
        return live == _custom_encryption(config)
    return live.mode == state.encryption and (live.mode == "off" or live.keys == state.encryption_keys)


def _custom_encryption(config: ClusterConfig) -> Encryption:
    custom = config.services.kube_api.secrets_encryption_config.custom_config or {}
    return Encryption(tuple(custom.get("resources") or ()))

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

_OTHER_COPY = "Import the state of this cluster's last `rke up`, or use `kdeploy import-rke --from cluster`."
_AS_DEPLOYED = "Make the cluster file say what RKE deployed, and change it after the takeover."
_ROLES = {"etcd": Role.ETCD, "kube-apiserver": Role.CONTROLPLANE}


@dataclass(frozen=True)
class RkeContainer:
    arguments: tuple[str, ...] = ()
    mounts: Mapping[str, str] = field(default_factory=dict)
    """The host's path for each path inside."""
    user: str = ""

    def flag(self, name: str) -> str:
        prefix = f"--{name}="
        return next((word.removeprefix(prefix) for word in self.arguments if word.startswith(prefix)), "")


@dataclass(frozen=True)
class RkeHost:
    containers: Mapping[str, RkeContainer]
    files: Mapping[str, str] = field(repr=False)
    """RKE's certificates and keys, by file name."""


def with_file(rke: RkeState, config: ClusterConfig, fixed: Mapping[str, str]) -> Iterator[Blocker]:
    """Needs no host."""
    if unusable := rke.unusable_keys():
        yield Blocker(
            f"these keys are missing from the state, or were removed from it: {', '.join(unusable)}",
            "Use a whole copy, or `--from cluster`. With custom certificates, "
            "put each authority's key into a copy as its `keyPEM`.",
        )
    try:
        version = catalogue.resolve(rke.version)
    except InputError as error:
        yield Blocker(error.message, error.remedy or "")
    else:
        if config.kubernetes_version not in (None, version.series, str(version)):
            message = f"it runs Kubernetes {version}, and the cluster file says {config.kubernetes_version}"
            yield Blocker(message, _AS_DEPLOYED)
    if config.services.is_dual_stack:
        yield Blocker(
            "kdeploy cannot take over a dual-stack cluster", "Build a new one, and move the workloads."
        )
    for key, value in rke.settings.items():
        if fixed[key] != value:
            yield Blocker(f"{key} is {value} in the state and {fixed[key]} in the cluster file", _AS_DEPLOYED)
    if fixed[ENCRYPTION] == "custom" and rke.encryption != _custom_encryption(config):
        yield Blocker(f"`{ENCRYPTION}.custom_config` is not the one in the state", _AS_DEPLOYED)
    elif fixed[ENCRYPTION] != "custom" and rke.encryption.mode == "custom":
        remedy = f"Put the state's `encryptionConfig` under `{ENCRYPTION}.custom_config`."
        yield Blocker("its Secrets are encrypted with settings that RKE did not generate", remedy)


def with_host(config: ClusterConfig, state: State, record: NodeRecord, host: RkeHost) -> Iterator[Blocker]:
    if "kubelet" not in host.containers:
        remedy = "Take it out of the cluster file, and add it after the takeover."
        yield Blocker("it has no kubelet of RKE's", remedy, record.name)
        return
    for message, remedy in (*_layout(config, state, record, host), *_keys(config, state, host)):
        yield Blocker(message, remedy, record.name)


def with_members(state: State, members: Sequence[Member]) -> Iterator[Blocker]:
    """RKE's state leaves out hosts that were down in its last run, so only the live list counts."""
    listed = {member_name(record.name): record.name for record in state.nodes if Role.ETCD in record.roles}
    for member in members:
        if member.name not in listed:
            command = f"docker exec etcd etcdctl member remove {int(member.id):x}"
            remedy = f"List its host. If that is gone, run `{command}` on another etcd host."
            yield Blocker(f"etcd has the member {member.name or member.peer_url}, which no node is", remedy)
        elif not member.healthy:
            yield Blocker("its etcd member is down", "Repair it with RKE first.", listed[member.name])
    for name in sorted(listed.keys() - {member.name for member in members}):
        yield Blocker("it is not a member of this etcd cluster", "Repair it with RKE first.", listed[name])


def with_nodes(state: State, nodes: Sequence[Json]) -> Iterator[Blocker]:
    live = {node["metadata"]["name"]: node for node in nodes}
    for name in sorted(live.keys() - {record.name for record in state.nodes}):
        remedy = f"List its host. If that is gone, run `kubectl delete node {name}`."
        yield Blocker("this Node is not in the cluster file", remedy, name)
    for record in state.nodes:
        if not (node := live.get(record.name)):
            yield Blocker("Kubernetes has no Node of this name", "Repair it with RKE first.", record.name)
            continue
        running = node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "no version")
        if running.removeprefix("v").partition("-")[0].partition("+")[0] != state.kubernetes_version:
            message = f"its kubelet is {running}, and the state says {state.kubernetes_version}"
            yield Blocker(message, "Let `rke up` finish its upgrade, and import again.", record.name)


def _layout(
    config: ClusterConfig, state: State, record: NodeRecord, host: RkeHost
) -> Iterator[tuple[str, str]]:
    for name, role in _ROLES.items():
        if (name in host.containers) != (role in record.roles):
            has = "has" if name in host.containers else "lacks"
            yield f"it {has} RKE's {name}, which does not fit its roles in the cluster file", _AS_DEPLOYED
    kubelet, prefix = host.containers["kubelet"], state.fixed["prefix_path"].rstrip("/")
    if (name := kubelet.flag("hostname-override").lower()) not in ("", record.name):
        yield f"its Node is called {name}", f"Set `hostname_override: {name}`."
    if (root := kubelet.flag("root-dir")) not in ("", f"{prefix}/var/lib/kubelet"):
        actual = root.removesuffix("/var/lib/kubelet")
        remedy = "Move it back with RKE." if actual == root else f"Set `prefix_path: {actual or '/'}`."
        yield f"its kubelet's directory is {root}", remedy
    ours = "external" if config.cloud_provider.external else ""
    if (cloud := kubelet.flag("cloud-provider")) != config.services.kubelet.extra_args.get(
        "cloud-provider", ours
    ):
        ways = {"": "Drop `cloud_provider` for now.", "external": "Set `cloud_provider: {name: external}`."}
        yield (
            f"its kubelet's cloud provider is {cloud or 'none'}, unlike the cluster file's",
            ways.get(cloud, "Move the cluster to an external cloud provider with RKE first."),
        )
    if etcd := host.containers.get("etcd"):
        if (data := etcd.mounts.get(rke.ETCD_DATA)) != f"{prefix}/var/lib/etcd":
            yield (
                f"etcd's data is in {data}",
                f"Mount that at {prefix}/var/lib/etcd, or correct `prefix_path`.",
            )
        if (uid := etcd.user.partition(":")[0] or "0") != str(config.services.etcd.uid):
            yield f"etcd runs as user {uid}", f"Set `services.etcd.uid: {uid}`."
    for name, flag, key in (
        ("kube-apiserver", "service-cluster-ip-range", "services.kube-api.service_cluster_ip_range"),
        ("kube-controller-manager", "cluster-cidr", "services.kube-controller.cluster_cidr"),
        ("kubelet", "cluster-domain", "services.kubelet.cluster_domain"),
    ):
        if (value := host.containers.get(name, RkeContainer()).flag(flag)) not in ("", state.fixed[key]):
            yield f"its {name} has --{flag}={value}, and {key} is {state.fixed[key]}", _OTHER_COPY


def _keys(config: ClusterConfig, state: State, host: RkeHost) -> Iterator[tuple[str, str]]:
    server = host.containers.get("kube-apiserver")
    expected = {f"{AUTHORITIES['cluster']}.pem": state.authorities["cluster"].key}
    if server:
        expected[f"{AUTHORITIES['front-proxy']}.pem"] = state.authorities["front-proxy"].key
        signer = server.flag("service-account-signing-key-file").rpartition("/")[2]
        expected[signer if signer in host.files else "kube-service-account-token-key.pem"] = (
            state.service_account_key
        )
    for name, key in expected.items():
        if not _holds(host.files.get(name, ""), key):
            yield f"its {rke.SSL_DIR}/{name} is not the one in the state", _OTHER_COPY
    if server and not _encrypts_alike(config, state, host, server):
        yield "its API server's encryption keys are not those in the state", _OTHER_COPY


def _holds(pem: str, key: str) -> bool:
    """Whether a file is that key, or a certificate for it."""
    try:
        return pki.is_key_of(key, pem) if "CERTIFICATE" in pem else pki.public_key(pem) == pki.public_key(key)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return False


def _encrypts_alike(config: ClusterConfig, state: State, host: RkeHost, server: RkeContainer) -> bool:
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

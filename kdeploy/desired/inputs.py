"""Everything that a component's description is made from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from kdeploy import catalogue
from kdeploy.config import ClusterConfig, Node, Role, Service, syntax
from kdeploy.config.services import Kubelet
from kdeploy.desired import layout
from kdeploy.desired.model import ROOT, File, merged
from kdeploy.model.observed import Facts
from kdeploy.pki.kubeconfig import kubeconfig, server_url
from kdeploy.state.model import NodeRecord, State
from kdeploy.support.image_reference import ImageReference

# RKE's users name its files in extra_args; the same files are here under these names.
_RKE_FILES = {"/etc/kubernetes/ssl/kube-ca.pem": "ca.crt", "/etc/kubernetes/ssl/kube-ca-key.pem": "ca.key"}


def images_for(config: ClusterConfig, version: catalogue.Version, etcd: str | None = None) -> dict[str, str]:
    """Return the images by `system_images` key.

    An explicit one is taken as written; the others move to the default registry.
    """
    pinned = {key: in_default_registry(config, text) for key, text in catalogue.images(version, etcd).items()}
    return pinned | {
        k: str(ImageReference.parse(text)) for k, text in config.system_images.overrides().items()
    }


def in_default_registry(config: ClusterConfig, image: str) -> str:
    default = next((registry.url for registry in config.private_registries if registry.is_default), None)
    reference = ImageReference.parse(image)
    return str(reference.moved_to(default) if default else reference)


def kubelet_of(config: ClusterConfig, entry: Node | None) -> Kubelet:
    """Return the user's kubelet settings for a node: the cluster's, with its pool's merged over them."""
    common = config.services.kubelet
    if not (pool := config.pool_of(entry)):
        return common
    flags, fields = common.extra_args | pool.kubelet.extra_args, merged(common.config, pool.kubelet.config)
    return common.model_copy(update={"extra_args": flags, "config": fields})


@dataclass(frozen=True)
class ClusterInputs:
    config: ClusterConfig
    state: State
    nodes: tuple[NodeRecord, ...]
    """The nodes that the cluster has when the run ends, by name."""

    @cached_property
    def version(self) -> catalogue.Version:
        return catalogue.resolve(self.state.kubernetes_version)

    @cached_property
    def images(self) -> dict[str, str]:
        return images_for(self.config, self.version, self.state.etcd_series)

    @cached_property
    def paths(self) -> layout.DataPaths:
        return layout.DataPaths(str(self.config.prefix_path))

    @cached_property
    def by_role(self) -> dict[Role, tuple[NodeRecord, ...]]:
        return {role: tuple(node for node in self.nodes if role in node.roles) for role in Role}

    @property
    def api_service_ip(self) -> str:
        return str(syntax.ipv4_part(self.config.services.kube_api.service_cluster_ip_range)[1])


@dataclass(frozen=True)
class NodeInputs:
    cluster: ClusterInputs
    record: NodeRecord
    entry: Node | None
    """None for a node that cluster.yml no longer lists."""
    facts: Facts

    @property
    def config(self) -> ClusterConfig:
        return self.cluster.config

    @property
    def kubelet(self) -> Kubelet:
        """The user's kubelet settings for this node, with its pool's."""
        return kubelet_of(self.config, self.entry)


class ComponentFiles:
    """Collects one container's files. Each method returns the path, for use in a flag."""

    def __init__(self, node: NodeInputs, component: str, owner: str = ROOT) -> None:
        self._node = node
        self._owner = owner
        self._files: dict[str, File] = {}
        self.directory = layout.directory(component)
        self.bind = f"{self.directory}:{self.directory}:ro"

    def add(self, name: str, content: str, *, secret: bool = False) -> str:
        path = f"{self.directory}/{name}"
        self._files[path] = File(path, content, owner=self._owner, secret=secret)
        return path

    def authority(self, name: str = "cluster") -> str:
        file_name = "ca.crt" if name == "cluster" else f"{name}-ca.crt"
        return self.add(file_name, self._node.cluster.state.trusted(name))

    def cert(self, name: str) -> str:
        return self.add(f"{name}.crt", self._node.record.certificates[name].cert)

    def key(self, name: str) -> str:
        return self.add(f"{name}.key", self._node.record.certificates[name].key)

    def kubeconfig(self, name: str) -> str:
        """Add a kubeconfig for the node's own loopback, where an API server or the api-proxy listens."""
        servers = {"local": server_url("127.0.0.1", layout.API_PORT)}
        authority = self._node.cluster.state.trusted("cluster")
        pair = self._node.record.certificates[name]
        return self.add("kubeconfig", kubeconfig(servers, "local", authority, name, pair), secret=True)

    def all(self) -> tuple[File, ...]:
        return tuple(self._files.values())

    def arguments(self, flags: Mapping[str, object], service: Service) -> tuple[str, ...]:
        """Return the command line. `extra_args` replace a flag of the same name, and `extra_args_array` repeat one."""
        pairs = [*sorted({**flags, **service.extra_args}.items())]
        pairs += [
            (flag, value) for flag, values in sorted(service.extra_args_array.items()) for value in values
        ]
        return tuple(f"--{flag}={self._argument(value)}" for flag, value in pairs)

    def _argument(self, value: object) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        ours = f"{self.directory}/{_RKE_FILES.get(str(value))}"
        return ours if ours in self._files else str(value)


def port_of(service: Service, flag: str, default: int) -> int:
    """Return the port that `extra_args` gives a flag, alone or after an address."""
    port = service.extra_args.get(flag, "").rpartition(":")[2]
    return int(port) if port.isdecimal() else default


def shared_files_bind(node: NodeInputs) -> str:
    """Return the bind of /etc/kubernetes, so that `extra_args` can name the user's files there, as under RKE."""
    return f"{node.cluster.paths.under('/etc/kubernetes')}:/etc/kubernetes:ro"


def with_extra_binds(binds: tuple[str, ...], service: Service) -> tuple[str, ...]:
    """Add the user's binds. Docker refuses two on one path, so the user's replaces ours."""
    return tuple({bind.split(":")[1].rstrip("/"): bind for bind in (*binds, *service.extra_binds)}.values())

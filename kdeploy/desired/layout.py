"""Names, paths and ports on a host."""

from dataclasses import dataclass

ETCD = "etcd"
API_SERVER = "kube-apiserver"
CONTROLLER_MANAGER = "kube-controller-manager"
SCHEDULER = "kube-scheduler"
API_PROXY = "api-proxy"
KUBE_VIP = "kube-vip"
KUBELET = "kubelet"
KUBE_PROXY = "kube-proxy"
CONTROL_PLANE = (API_SERVER, CONTROLLER_MANAGER, SCHEDULER)

HOST_SETTINGS = "host"
API_SERVERS = "api-servers"
RUNTIME = "runtime"
POD_IMAGES = "pod-images"
CNI_PLUGINS = "cni-plugins"
KUBELET_BINARY = "kubelet-binary"
FILES = "files"
NODE_SETUPS = (HOST_SETTINGS, RUNTIME, POD_IMAGES, CNI_PLUGINS, KUBELET_BINARY)
CORE_SETUPS = (*NODE_SETUPS, API_SERVERS)

KUBELET_PORT = 10250
API_PORT = 6443
ETCD_PORT = 2379
KUBELET_HEALTH_PORT = 10248
KUBE_PROXY_HEALTH_PORT = 10256
# An alarm is cluster-wide, and says nothing about one member or about the quorum.
ETCD_HEALTH = "/health?exclude=NOSPACE&exclude=CORRUPT"
CANAL_FLANNEL_HEALTH_PORT = 10244
IMAGE_SERVER_PORT = 10243

CONFIG_DIR = "/etc/kdeploy"
IDENTITY = f"{CONFIG_DIR}/identity"
STATE = "state"
STATE_DIR = f"{CONFIG_DIR}/{STATE}"
STATE_COPY = f"{STATE_DIR}/cluster.kdstate"
STATE_HEADER = f"{STATE_DIR}/header.json"
UPLOAD_KEY = f"{STATE_DIR}/upload.key"
BIN_DIR = "/opt/kdeploy/bin"
RUN_DIR = "/run/kdeploy"
IMAGE_FOLDERS = "/var/tmp/kdeploy-images"
"""How the names of the folders start in which archives lie while hosts share images."""
RUNTIME_SOCKET = f"{RUN_DIR}/containerd/containerd.sock"
RUNTIME_DROP_INS = "/etc/containerd/conf.d"
CRICTL_CONFIG = "/etc/crictl.yaml"
# The last name wins, and unattended-upgrades has a drop-in that sorts after any number.
LOGIND_DROP_IN = "/etc/systemd/logind.conf.d/zz-kdeploy.conf"
HOST_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# Every file of ours outside CONFIG_DIR matches one of these.
DROP_INS = (
    "/etc/systemd/system/kdeploy-*.service",
    "/etc/systemd/system/kdeploy-*.timer",
    "/etc/systemd/network/10-kdeploy.network",
    "/etc/systemd/networkd.conf.d/kdeploy.conf",
    LOGIND_DROP_IN,
    "/etc/NetworkManager/conf.d/kdeploy.conf",
    "/etc/sysctl.d/99-zz-kdeploy.conf",
    "/etc/tmpfiles.d/kdeploy.conf",
    "/etc/cni/net.d/10-kdeploy.conflist",
)

# In a set-up's directory, beside the files that it declares.
WRITTEN_BY_SCRIPTS = ("applied", "nodes.env", "left-to-the-runtime")
# A container may have been given these when it was made, and its successor need not be.
FIRST_START_FLAGS = ("--initial-cluster-token", "--register-with-taints")

SPEC_LABEL = "io.kdeploy.spec"
REVISION_LABEL = "io.kdeploy.revision"
CLUSTER_LABEL = "io.kdeploy.cluster"
HOST_LABEL = "io.kdeploy.host"


def directory(name: str) -> str:
    """Return the folder in which a container or a set-up keeps its files."""
    return f"{CONFIG_DIR}/{name}"


def previous(name: str) -> str:
    """Return the name of a container's or a set-up's rollback copy, which lasts until its transaction's commit."""
    return f"{name}-previous"


def rollback_script(setup: str) -> str:
    """Return the path of the script that puts a set-up's rollback copy back."""
    return f"{directory(previous(setup))}/rollback"


@dataclass(frozen=True)
class DataPaths:
    """The paths that `prefix_path` moves."""

    prefix: str

    def under(self, path: str) -> str:
        """Return an absolute path, moved under the prefix."""
        return self.prefix.rstrip("/") + path

    @property
    def etcd(self) -> str:
        return self.under("/var/lib/etcd")

    @property
    def snapshots(self) -> str:
        return self.under("/var/lib/etcd-snapshots")

    @property
    def kubelet(self) -> str:
        return self.under("/var/lib/kubelet")

    @property
    def runtime(self) -> str:
        return self.under("/var/lib/kdeploy/containerd")

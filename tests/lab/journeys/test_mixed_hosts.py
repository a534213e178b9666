"""One cluster on hosts that differ as users' hosts do, from its first `up` to the removal of its workers.

n1 and n3 have the newest Docker, its containerd image store and containerd 2. n2 has Debian 13's Docker,
containerd 1.7 and iptables-legacy. All pull images by their upstream names, through a mirror.
"""

import shutil

import pytest

from kdeploy.lab import debian
from tests.lab import workloads
from tests.lab.harness import eventually
from tests.lab.workloads import changes_in, planned, planned_changes, up, verified

NODES = ("n1", "n2", "n3")
BACKENDS = {"n1": "nft", "n2": "legacy", "n3": "nft"}
# An installer's handler, with one of the defaults that it copied. The format is newer than either containerd knows.
DROP_IN = """
version = 4
[plugins."io.containerd.server.v1.grpc"]
address = "/run/containerd/containerd.sock"
[plugins."io.containerd.cri.v1.runtime".containerd]
default_runtime_name = "added"
runtimes.runc.options.SystemdCgroup = false
runtimes.added = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = false}}
"""
RUNTIME_PROGRAM = "readlink /proc/$(systemctl show --value --property MainPID kdeploy-containerd)/exe"


@pytest.mark.long
def test_a_cluster_on_both_kinds_of_host(boot):
    lab = boot(
        nodes=1, workers=2, modern=["n1", "n3"], legacy_iptables=["n2"], real_names=True, kubernetes="1.33"
    )
    up(lab)
    assert runtime_versions(lab) == ["2", "1", "2"]
    assert "io.containerd.snapshotter" in lab.sh("n1", "docker info").stdout
    assert lab.sh("n1", "docker inspect --format '{{.Config.Image}}' kube-proxy").stdout.startswith(
        "registry.k8s.io/"
    )
    assert kube_proxy_backends(lab) == {name: [backend] for name, backend in BACKENDS.items()}
    assert verified(lab)

    start_pods_that_are_not_root_on_port_80(lab)
    containers = pod_containers(lab)
    add_a_drop_in(lab)
    reinstall_containerd(lab)
    move_to_containerd_2(lab)
    restart_the_runtime(lab)
    upgrade_with_stale_rules_on_the_legacy_host(lab)
    assert pod_containers(lab) == containers

    boot_the_legacy_host(lab)
    assert verified(lab)
    assert planned(lab) == []
    remove_the_workers(lab)


def runtime_versions(lab):
    """The major version of each node's containerd, as its kubelet reports it."""
    nodes = lab.kubectl_json("get", "nodes")["items"]
    return [
        node["status"]["nodeInfo"]["containerRuntimeVersion"].removeprefix("containerd://")[0]
        for node in nodes
    ]


def kube_proxy_backends(lab, names=NODES):
    """The iptables back ends that hold rules of kube-proxy's, by host."""
    return {
        name: [
            kind
            for kind in ("nft", "legacy")
            if ":KUBE-SERVICES " in lab.sh(name, f"iptables-{kind}-save").stdout
        ]
        for name in names
    }


def pod_containers(lab):
    return {
        name: workloads.running_pod(lab, name)["status"]["containerStatuses"][0]["containerID"]
        for name in NODES
    }


def start_pods_that_are_not_root_on_port_80(lab):
    script = workloads.SERVE.replace("8080", "80")
    pods = (
        workloads.pod(lab, name, name, script=script, securityContext={"runAsUser": 1000}) for name in NODES
    )
    workloads.apply(lab, *pods)
    workloads.running_pod(lab, "n1")
    for name in NODES:
        url = f"http://{workloads.running_pod(lab, name)['status']['podIP']}"
        assert (
            eventually(lambda url=url: workloads.fetch_from(lab, "n1", url), f"port 80 on {name}", 30) == name
        )


def add_a_drop_in(lab):
    for name in ("n2", "n3"):
        lab.sh(name, "mkdir -p /etc/containerd/conf.d; cat >/etc/containerd/conf.d/added.toml", input=DROP_IN)
    assert planned_changes(lab) == [("n2", "configure runtime"), ("n3", "configure runtime")]
    up(lab)
    # A kubelet asks the runtime for its cgroup driver when it starts.
    lab.kdeploy("restart", "kubelet", "--limit=n3")
    runtime_class = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "added"}}
    workloads.apply(lab, runtime_class | {"handler": "added"})
    workloads.apply(
        lab, *(workloads.pod(lab, f"added-{n}", n, runtimeClassName="added") for n in ("n2", "n3"))
    )
    for name in ("n2", "n3"):
        workloads.running_pod(lab, f"added-{name}")
        assert "/kubepods.slice/" in lab.sh(name, "cat /proc/$(pgrep -nx httpd)/cgroup").stdout
    lab.kubectl("delete", "pod", "added-n2", "added-n3")


def install_on_n2(lab, *packages):
    for package in packages:
        shutil.copy(package, lab.host("n2").disk / "lib")
    lab.sh("n2", "dpkg --install /var/lib/*.deb && rm /var/lib/*.deb")


def reinstall_containerd(lab):
    """As a distribution's security update does, this replaces the program and keeps its version."""
    install_on_n2(lab, *(lab.host("n2").image.parent / "apt").glob("containerd_*.deb"))
    assert lab.sh("n2", RUNTIME_PROGRAM).stdout.endswith("(deleted)\n")
    [drift] = lab.kdeploy("status", "--output=json", check=False).json["drift"]
    assert (drift["node"], drift["action"]) == ("n2", "configure runtime")
    up(lab)
    assert lab.sh("n2", RUNTIME_PROGRAM).stdout == "/usr/bin/containerd\n"


def move_to_containerd_2(lab):
    install_on_n2(lab, *debian.modern_packages(print).glob("containerd_*.deb"))
    assert changes_in(up(lab).json["steps"]) == [("n2", "configure runtime")]
    assert lab.sh("n2", RUNTIME_PROGRAM).stdout == "/usr/bin/containerd\n"


def restart_the_runtime(lab):
    def processes():
        return [
            lab.sh(name, "systemctl show --value --property MainPID kdeploy-containerd").stdout
            for name in NODES
        ]

    before = processes()
    lab.kdeploy("restart", "runtime", "--limit=n3")
    assert [old != new for old, new in zip(before, processes(), strict=True)] == [False, False, True]


def upgrade_with_stale_rules_on_the_legacy_host(lab):
    """The stale rules are a copy of the real ones, as a kube-proxy leaves them that once guessed wrong."""
    lab.sh("n2", r"iptables-legacy-save -t nat | grep -E '^\*|KUBE-|^COMMIT' | iptables-nft-restore")
    assert kube_proxy_backends(lab, ["n2"]) == {"n2": ["nft", "legacy"]}
    with lab.edit() as config:
        config["kubernetes_version"] = "v1.34.3"
    up(lab)
    assert {
        node["status"]["nodeInfo"]["kubeletVersion"] for node in lab.kubectl_json("get", "nodes")["items"]
    } == {"v1.34.3"}
    assert runtime_versions(lab) == ["2", "2", "2"]
    assert kube_proxy_backends(lab) == {name: [backend] for name, backend in BACKENDS.items()}


def boot_the_legacy_host(lab):
    """With its kubelet stopped, nothing tells kube-proxy's image which back end the host has."""
    lab.sh("n2", "docker update --restart=no kubelet")
    lab.stop("n2")
    lab.start("n2")
    assert eventually(lambda: kube_proxy_backends(lab, ["n2"])["n2"], "kube-proxy's rules") == ["legacy"]
    lab.sh("n2", "docker update --restart=always kubelet")
    up(lab)


def remove_the_workers(lab):
    lab.kubectl("delete", "pod", "n2", "n3")
    lab.kdeploy("remove-node", "n2", "n3", "--yes")
    assert workloads.node_names(lab) == ["n1"]
    assert kube_proxy_backends(lab, ["n2", "n3"]) == {"n2": [], "n3": []}
    for name in ("n2", "n3"):
        assert "kubelet" not in lab.containers(name)
        assert lab.sh(name, "pgrep -f 'kdeploy/[c]ontainerd'", check=False).stdout == ""

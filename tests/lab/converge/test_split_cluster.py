"""An etcd host, a control-plane host and two workers."""

import subprocess

import pytest

from tests.lab import workloads as w
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab

HOSTS = ("n1", "n2", "n3", "n4")
FOOTPRINT = r"""
    docker ps -a --format '{{.Names}}'
    ps -eo comm= | grep -E 'pause|httpd|sleep|coredns|shim|kube|etcd|haproxy' | sort -u
    pgrep -c containerd
    awk '{ print $2 }' /proc/mounts | grep -E 'kube|kdeploy|cni|containerd'
    ip -o link | awk '{ print $2 }'; ip -4 route; ip netns
    (iptables-save; ip6tables-save; iptables-legacy-save) | grep -Ei 'kube|kdeploy|cni'
    find /etc /opt /var/lib -maxdepth 4 \( -name '*kdeploy*' -o -name 'kubelet*' -o -name member \) -not -empty
"""


def blank_hosts(boot):
    lab = boot(nodes=1, spare=3)
    w.set_nodes(lab, n1="e", n2="c", n3="w", n4="w")
    with lab.edit() as config:
        config["network"]["options"] = {"static_backend": "direct"}
    for name in HOSTS:
        lab.sh(name, "rm -r /var/lib/kdeploy")  # the pod runtime's pre-loaded images
    lab.blank = footprint(lab)
    return lab


@shared_lab
def lab(boot):
    lab = blank_hosts(boot)
    w.up(lab)
    lab.etcd_starts = w.started_containers(lab, "n1", 0).count("etcd")
    w.write_data(lab)
    w.apply(lab, w.pod(lab, "a", "n3"), w.pod(lab, "b", "n4"))
    return lab


def footprint(lab):
    return {name: lab.sh(name, FOOTPRINT, check=False).stdout for name in HOSTS}


def untouched(lab):
    return footprint(lab) == lab.blank and not (lab.directory / "cluster.kdstate").exists()


def test_a_sole_etcd_member_never_has_the_flags_that_found_a_cluster(lab):
    flags = lab.sh("n1", "docker inspect --format '{{.Args}}' etcd").stdout
    assert "--initial-cluster-state=existing" in flags
    assert lab.etcd_starts == 1


def test_each_role_runs_only_its_own_containers(lab):
    assert w.ready_nodes(lab) == list(HOSTS)
    common = {"kubelet", "kube-proxy"}
    assert set(lab.containers("n1")) == common | {"etcd", "api-proxy"}
    assert set(lab.containers("n2")) == common | {
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
    }
    assert set(lab.containers("n3")) == common | {"api-proxy"}
    pods = lab.kubectl_json("get", "pods", "--all-namespaces")["items"]
    assert {pod["spec"]["nodeName"] for pod in pods} == {"n3", "n4"}
    w.running_pod(lab, "a")
    w.running_pod(lab, "b")
    assert w.pod_reaches(lab, "a", "b")


def test_dependants_use_real_endpoints_and_start_after_their_needs(lab):
    """Founding case E: nothing asks localhost for a remote etcd, and nothing crashes while it waits."""
    assert (
        f"--etcd-servers=https://{lab.address('n1')}:2379"
        in lab.sh("n2", "docker inspect kube-apiserver").stdout
    )
    for name in HOSTS:
        assert set(lab.sh(name, "docker inspect -f '{{.RestartCount}}' $(docker ps -q)").stdout.split()) == {
            "0"
        }
    assert w.planned(lab) == []


def test_a_worker_holds_no_power(lab):
    state = w.state_of(lab)
    everything = lab.sh(
        "n3", "find /etc/kdeploy -type f -exec cat {} +; docker inspect $(docker ps -q)"
    ).stdout
    keys = [authority["key"] for authority in state["authorities"].values()] + [state["service_account_key"]]
    assert not any(key.splitlines()[1] in everything for key in keys)
    assert state["encryption_keys"][0]["secret"] not in everything

    certificates = next(node for node in state["nodes"] if node["name"] == "n3")["certificates"]
    etcd, api = f"https://{lab.address('n1')}:2379/version", "https://127.0.0.1:6443/api/v1"

    def status(pair, url):
        lab.sh("n3", "cat >/root/client.pem", input=pair["cert"] + pair["key"])
        curl = f"curl -sk -o /dev/null -w '%{{http_code}}' --cert /root/client.pem {url}"
        return lab.sh("n3", curl, check=False).stdout

    assert status(state["certificates"]["etcd-admin"], etcd) == "200"
    assert status(certificates["kubelet"], f"{api}/nodes/n3") == "200"
    for pair in certificates.values():
        assert status(pair, etcd) == "000"
        assert status(pair, f"{api}/namespaces/default/secrets/precious") in ("401", "403")


def test_a_secret_is_not_readable_in_etcd(lab):
    stored = lab.sh(
        "n1", "docker exec etcd etcdctl get /registry/secrets/default/precious | tr -cd '[:print:]'"
    ).stdout
    assert "k8s:enc:secretbox" in stored
    assert lab.sh("n1", f"grep -rq {w.SECRET_TEXT} /var/lib/etcd", check=False).returncode == 1


@pytest.mark.spoils
def test_remove_leaves_nothing_but_the_users_files(lab):
    volume = {"name": "data", "hostPath": {"path": "/srv/data", "type": "DirectoryOrCreate"}}
    mount = {"name": "data", "mountPath": "/out", "subPath": "my files"}
    w.apply(
        lab,
        w.pod(
            lab, "keeper", "n3", script="echo kept >/out/file; sleep 9999", mounts=[mount], volumes=[volume]
        ),
    )
    eventually(lambda: lab.sh("n3", "cat '/srv/data/my files/file'").stdout, "the file")
    lab.sh(
        "n3", "mkdir -p '/var/lib/kubelet/odd name 1' && mount --bind /srv/data '/var/lib/kubelet/odd name 1'"
    )
    # A sandbox that has ended keeps its network until a kubelet clears it away.
    lab.sh("n3", "docker stop kubelet && pkill -KILL -x pause")
    bundles = "/run/kdeploy/containerd/*/k8s.io/*/config.json"
    eventually(lambda: not lab.sh("n3", f"grep -ls /run/netns {bundles}", check=False).stdout, "no sandbox")
    assert "cni-" in lab.sh("n3", "ip netns").stdout
    # A process outside any pod keeps the volume's mount busy.
    occupy = "cd /var/lib/kubelet/pods/*/volume-subpaths/data/main/0 && echo in && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(lab.host("n3").command("bash", "-c", occupy), **pipes) as occupant:
        assert occupant.stdout.readline() == b"in\n"
        assert w.refused(lab, "remove")["code"] == "not_confirmed"
        lab.kdeploy("remove", "--yes")
    assert lab.sh("n3", "cat '/srv/data/my files/file'").stdout == "kept\n"
    assert footprint(lab) == lab.blank
    assert untouched(lab)
    assert not lab.kubeconfig_path.exists()


@pytest.mark.long
@pytest.mark.spoils
def test_up_works_again_with_an_unreachable_worker(lab):
    lab.kdeploy("remove", "--yes")
    lab.cut("n4")
    result = w.failed(lab, "up")
    assert (result["error"]["node"], result["failed_nodes"]) == ("n4", ["n4"])
    assert w.ready_nodes(lab) == ["n1", "n2", "n3"]
    lab.heal("n4")
    w.up(lab)
    assert w.ready_nodes(lab) == list(HOSTS)

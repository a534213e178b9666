"""Takes over a cluster that is laid out as RKE leaves one."""

import hashlib
import json
import shutil
import zipfile

import pytest

from tests.lab import workloads
from tests.lab.converge.test_upgrades import for_now
from tests.lab.harness import eventually
from tests.lab.journeys.stages import follow
from tests.lab.outside_writer import writing
from tests.lab.rotation.leak import end_a_leak
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, planned, read_until, refused, up

NODES = ("n1", "n2", "n3")
KINDS = "namespaces,secrets,configmaps,deployments,daemonsets,services,serviceaccounts,nodes"
CLOSED = {"full-cluster-state", "rke-job-deployer"}


@shared_lab
def lab(boot):
    lab = boot(as_rke=True)
    populate(lab)
    return lab


def populate(lab):
    shutil.copy(lab.kubeconfig_path, lab.directory / "old-kubeconfig")
    workloads.write_data(lab)
    lab.sh("n1", "echo mine >/etc/kubernetes/ssl/kube-oidc.pem")
    workloads.apply(lab, workloads.deployment(lab, "web", "n2"), workloads.pod(lab, "bare", "n1"))
    lab.kubectl("expose", "deployment", "web", "--port=80", "--target-port=8080")
    workloads.running_pod(lab, "web")
    workloads.running_pod(lab, "bare")


def with_old_kubeconfig(lab, *args):
    return lab.kubectl(f"--kubeconfig={lab.directory / 'old-kubeconfig'}", *args, check=False)


def objects(lab):
    items = lab.kubectl_json("get", KINDS, "-A")["items"]
    kept = (item for item in items if item["metadata"]["name"] not in CLOSED)
    return {
        item["metadata"]["uid"]: (
            item["metadata"]["name"],
            item.get("spec", {}).get("template"),
            item["data"] if item["kind"] == "Secret" else None,
        )
        for item in kept
    }


def etcd_identity(lab):
    listed = json.loads(lab.sh("n1", "docker exec etcd etcdctl member list -w json").stdout)
    return listed["header"]["cluster_id"], sorted(member["ID"] for member in listed["members"])


def hosts_now(lab):
    script = "find /etc/kubernetes /etc/kdeploy -type f -exec sha256sum {} + 2>/dev/null | sort"
    return {name: (lab.containers(name), lab.sh(name, script, check=False).stdout) for name in NODES}


def serves(lab):
    eventually(
        lambda: workloads.fetch_from(lab, "bare", "http://web").startswith("web-"), "the Service by its name"
    )


def test_up_points_to_the_import(lab):
    assert "import-rke" in refused(lab, "up")["remedy"]
    shutil.copy(lab.config_path, lab.directory / "other.yml")
    error = refused(lab, "up", "--config=other.yml")
    assert (error["code"], "import-rke" in error["remedy"]) == ("rke_cluster", True)
    assert not list(lab.directory.glob("*.kdstate"))


def test_a_state_that_does_not_match_the_hosts_is_refused(lab):
    before, state = hosts_now(lab), json.loads((lab.directory / "cluster.rkestate").read_text())
    bundle = state["currentState"]["certificatesBundle"]
    bundle["kube-ca"] = bundle["kube-apiserver-requestheader-ca"]
    (lab.directory / "other.rkestate").write_text(json.dumps(state))
    message = refused(lab, "import-rke", "--from=other.rkestate")["message"]
    assert all(f"{name}: its /etc/kubernetes/ssl/kube-ca.pem is not the one" in message for name in NODES)

    text = lab.config_path.read_text()
    with lab.edit() as config:
        del config["nodes"][2]
    message = refused(lab, "import-rke")["message"]
    lab.config_path.write_text(text)
    assert "etcd has the member etcd-n3" in message
    assert "n3: this Node is not in cluster.yml" in message
    assert not (lab.directory / "cluster.kdstate").exists()
    assert hosts_now(lab) == before


def test_the_import_changes_no_host(lab):
    rke_files = [lab.directory / "cluster.rkestate", lab.kubeconfig_path]
    before = hosts_now(lab), [path.read_bytes() for path in rke_files]
    with zipfile.ZipFile(lab.directory / "daily.zip", "w") as packed:
        packed.writestr("/backup/daily", b"data" + hashlib.sha256(b"data").digest())
        packed.writestr("/etc/kubernetes/daily.rkestate", before[1][0])
    for source in ("cluster", "daily.zip"):
        found = lab.kdeploy("import-rke", f"--from={source}", "--dry-run", "--output=json").json
        assert (found["nodes"], found["state"], found["blockers"]) == (list(NODES), None, [])
    assert "RKE's flannel stays as it is" in lab.kdeploy("import-rke").stdout
    assert [node for node, action in planned(lab) if action == "convert"] == list(NODES)
    assert refused(lab, "remove-node", "n3")["code"] == "unfinished"
    assert (hosts_now(lab), [path.read_bytes() for path in rke_files]) == before
    (lab.directory / "cluster.kdstate").unlink()


@pytest.mark.long
@pytest.mark.parametrize(
    ("block", "in_rke", "in_file", "words"),
    [
        ("ingress", {"provider": "nginx"}, {}, "Traefik, the default"),
        (
            "network",
            {"plugin": "canal"},
            {"plugin": "canal", "options": {"canal_flannel_backend_port": "4789"}},
            "port",
        ),
        (
            "network",
            {"plugin": "canal"},
            {"plugin": "canal", "options": {"canal_flannel_backend_vni": "7"}},
            "vni",
        ),
    ],
)
def test_a_replacement_that_would_cut_traffic_off_changes_nothing(lab, block, in_rke, in_file, words):
    """The lab's copy of RKE runs neither add-on, so only RKE's state file says that it does."""
    state = json.loads((lab.directory / "cluster.rkestate").read_text())
    state["currentState"]["rkeConfig"][block] |= in_rke
    (lab.directory / "other.rkestate").write_text(json.dumps(state))
    before = hosts_now(lab)
    with for_now(lab):
        with lab.edit() as config:
            config[block] = in_file
        lab.kdeploy("import-rke", "--from=other.rkestate")
        with lab.edit() as config:
            config["replace_rke_addons"] = [block]
        error = refused(lab, "up")
    (lab.directory / "cluster.kdstate").unlink()
    assert error["code"] == "unsafe_replacement" and words in error["message"]
    assert hosts_now(lab) == before


@pytest.mark.spoils
def test_a_takeover(lab):
    follow(
        lab,
        the_cluster_is_imported,
        a_takeover_that_is_killed_finishes_and_keeps_everything,
        rkes_holes_are_closed,
        rkes_dns_is_replaced_when_asked,
    )


@pytest.mark.long
@pytest.mark.spoils
def test_a_takeover_from_a_failure_to_the_first_upgrade(lab):
    follow(
        lab,
        the_cluster_is_imported,
        a_node_that_fails_is_put_back,
        up,
        it_then_upgrades_replaces_every_key_and_loses_a_node,
    )


def the_cluster_is_imported(lab):
    lab.kdeploy("import-rke")


def a_node_that_fails_is_put_back(lab):
    text, before = lab.config_path.read_text(), {name: lab.containers(name) for name in NODES}
    with lab.edit() as config:
        config["services"]["kubelet"]["extra_args"]["tls-cert-file"] = "/no/such/file"
    error = failed(lab, "up")["error"]
    lab.config_path.write_text(text)
    assert (error["node"], "back as RKE had it" in error["message"]) == ("n1", True), error
    assert {name: lab.containers(name) for name in NODES[1:]} == {name: before[name] for name in NODES[1:]}
    now = {name: found[0] for name, found in lab.containers("n1").items()}
    assert now == {name: found[0] for name, found in before["n1"].items() if not name.startswith("k8s_")}
    assert not lab.kubectl_json("get", "node", "n1")["spec"].get("unschedulable")
    serves(lab)


def a_takeover_that_is_killed_finishes_and_keeps_everything(lab):
    token = lab.kubectl("create", "token", "default").stdout.strip()
    before, members = objects(lab), etcd_identity(lab)
    with writing(lab, NODES):
        for name, moment in (("n1", "rke-old-etcd"), ("n2", "rke-old-kubelet")):
            with lab.spawn("up") as process:
                read_until(process, rf"{name}.*convert")
                eventually(lambda: moment in lab.containers(name), moment)  # noqa: B023
                process.kill()
            assert "service-sidekick" in lab.containers(name)
        assert "--all-keys" in up(lab).stderr

    assert planned(lab) == []
    assert before.items() <= objects(lab).items()
    assert etcd_identity(lab) == members
    assert workloads.has_data(lab)
    assert with_old_kubeconfig(lab, "logs", "bare").stdout == "serving\n"
    server = f"--server=https://{lab.address('n2')}:6443"
    as_pod = ("--kubeconfig=/dev/null", server, "--insecure-skip-tls-verify", f"--token={token}")
    assert "system:serviceaccount:default:default" in lab.kubectl(*as_pod, "auth", "whoami").stdout
    assert lab.kubectl("config", "current-context").stdout == "local\n"
    serves(lab)
    lab.kdeploy("status")


def rkes_holes_are_closed(lab):
    shared = ("--as=system:node", "--as-group=system:nodes")
    assert lab.kubectl("auth", "can-i", "list", "secrets", *shared, check=False).stdout.startswith("no")
    for kind, name in (
        ("secret", "full-cluster-state"),
        ("sa", "rke-job-deployer"),
        ("clusterrolebinding", "job-deployer"),
    ):
        assert "NotFound" in lab.kubectl("get", "-n", "kube-system", kind, name, check=False).stderr
    for name in NODES:
        assert not [found for found in lab.containers(name) if found.startswith(("rke-", "k8s_", "service-"))]
        assert not lab.sh(name, "grep -rls 'PRIVATE KEY' /etc/kubernetes; ss -Hltn sport 18080").stdout
        assert lab.sh(name, "test -e /var/lib/kubelet/config.json", check=False).returncode
        assert "--kubelet-certificate-authority" in lab.sh(name, "docker inspect kube-apiserver").stdout
    assert lab.sh("n1", "ls /etc/kubernetes/ssl").stdout.split() == ["kube-ca.pem", "kube-oidc.pem"]
    assert "before-takeover" in lab.kdeploy("etcd", "snapshot-list").stdout
    assert refused(lab, "import-rke")["code"] == "already_imported"


def rkes_dns_is_replaced_when_asked(lab):
    with lab.edit() as config:
        config["replace_rke_addons"] = ["dns"]
    up(lab)
    deployment = lab.kubectl_json("get", "-n", "kube-system", "deployment", "coredns")
    assert [volume["name"] for volume in deployment["spec"]["template"]["spec"]["volumes"]] == ["config"]
    assert planned(lab) == []
    serves(lab)


def it_then_upgrades_replaces_every_key_and_loses_a_node(lab):
    lab.build("1.33.4")
    with lab.edit() as config:
        config["kubernetes_version"] = "v1.33.4"
    up(lab)
    nodes = lab.kubectl_json("get", "nodes")["items"]
    assert {node["status"]["nodeInfo"]["kubeletVersion"].partition("-")[0] for node in nodes} == {"v1.33.4"}

    with_cluster_certificate = (
        "curl -sfk --cert /etc/kdeploy/kube-apiserver/kubelet-client.crt "
        "--key /etc/kdeploy/kube-apiserver/kubelet-client.key https://127.0.0.1:2379/version"
    )
    assert lab.sh("n1", with_cluster_certificate, check=False).returncode == 0
    end_a_leak(lab, NODES, "n3", kill_at=["stage 2"])
    assert lab.sh("n1", with_cluster_certificate, check=False).returncode != 0
    assert with_old_kubeconfig(lab, "get", "nodes").returncode != 0

    lab.kdeploy("remove-node", "n3")
    assert workloads.etcd_members(lab, "n1") == ["etcd-n1", "etcd-n2"]
    assert lab.containers("n3") == {}
    assert workloads.has_data(lab)
    assert planned(lab) == []
    serves(lab)

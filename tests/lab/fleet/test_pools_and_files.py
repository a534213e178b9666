"""Nodes that differ: pools, a second runtime, kubelet fields and the user's files."""

import json

import pytest

from kdeploy.lab import debian
from kdeploy.lab.layers import library_directory
from tests.lab import workloads
from tests.lab.harness import run
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, planned, planned_changes, running_pod, set_nodes, up, verified

pytestmark = pytest.mark.long
AWKWARD = 'it\'s "$(touch /ran)" `id` {{ 7*7 }}\r\n\ttwo lines, ü, %s \\n\n\n'
ODD_PATH = '/srv/new folder/it\'s "$(touch ran)" {{ x }} [a]*'
DROP_IN = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\neventBurst: 77\n"
POLICY = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: %s}]\n"


@shared_lab
def lab(boot):
    lab = boot(nodes=1, workers=2)
    set_nodes(lab, n1="ecw", n2="w")
    up(lab)
    return lab


def install_crun(lab, name):
    tree = debian.tool("crun", print)
    libraries = library_directory(tree).relative_to(tree)
    archive = lab.directory / "crun.tar"
    run(
        [
            "tar",
            "-cf",
            archive,
            "-C",
            tree,
            "usr/bin/crun",
            *(libraries / p.name for p in (tree / libraries).glob("libyajl*")),
        ]
    )
    lab.put(name, archive)


def kubelet_of(lab, name):
    return json.loads(lab.kubectl("get", "--raw", f"/api/v1/nodes/{name}/proxy/configz").stdout)[
        "kubeletconfig"
    ]


def content(lab, name, path):
    return bytes.fromhex(lab.sh(name, 'od -An -v -tx1 "$(cat)"', input=path).stdout).decode()


def test_files_arrive_as_they_are_are_mended_and_go(lab, monkeypatch):
    lab.sh("n2", "echo theirs >/etc/motd; chmod 640 /etc/motd")
    (lab.directory / "awkward").write_bytes(AWKWARD.encode())
    monkeypatch.setenv("TOKEN", "first-hush")
    with lab.edit() as config:
        config["files"] = [
            {"path": ODD_PATH, "content": {"file": "awkward"}, "mode": "0750", "owner": "deploy:0"},
            {"path": "/etc/motd", "content": "ours\n", "roles": ["worker"]},
            {"path": "/etc/token", "content": {"env": "TOKEN"}, "roles": ["etcd"]},
        ]
    shown = lab.kdeploy("plan").stdout
    assert "+   ours" in shown and "first-hush" not in shown and "two lines" not in shown
    before = lab.containers("n1")
    assert "first-hush" not in up(lab, "--debug").stderr
    assert content(lab, "n2", ODD_PATH) == AWKWARD and lab.containers("n1") == before and planned(lab) == []
    assert (
        lab.sh("n1", "stat -c '%a %U:%G' /srv/new*/* /etc/token").stdout == "750 deploy:root\n600 root:root\n"
    )
    lab.sh("n2", "! test -e /etc/token -o -e /ran")

    lab.sh("n2", "echo edited >/etc/motd")
    monkeypatch.setenv("TOKEN", "second-hush")
    shown = lab.kdeploy("plan").stdout + lab.kdeploy("plan", "--output=json").stdout
    assert "changed on the host" in shown and "hush" not in shown
    up(lab)
    assert (content(lab, "n2", "/etc/motd"), content(lab, "n1", "/etc/token")) == ("ours\n", "second-hush")

    with lab.edit() as config:
        del config["files"]
    up(lab)
    assert lab.sh("n2", "cat /etc/motd; stat -c %a /etc/motd; ls /srv").stdout == "theirs\n640\n"
    assert (
        lab.sh("n1", "grep -rlE '(first|second)-hush' /etc /run/kdeploy/files* 2>/dev/null || true").stdout
        == ""
        and planned(lab) == []
    )


def test_a_file_restarts_its_reader_and_goes_back_if_that_fails(lab):
    path = "/etc/kubernetes/audit.yaml"
    with lab.edit() as config:
        config["files"] = [{"path": path, "content": POLICY % "None", "roles": ["controlplane"]}]
        config["services"].setdefault("kube-api", {})["extra_args"] = {"audit-policy-file": path}
    up(lab)
    with lab.edit() as config:
        config["files"][0]["content"] = POLICY % "Nonsense"
    assert [action for _, action in planned_changes(lab) if "snapshot" not in action] == [
        "configure files",
        "replace kube-apiserver",
    ]
    assert "The previous container is back and healthy." in failed(lab, "up")["error"]["message"]
    assert content(lab, "n1", path) == POLICY % "None"
    with lab.edit() as config:
        config["files"][0]["content"] = POLICY % "None"
    assert planned(lab) == []


@pytest.mark.spoils
def test_pools_differ_and_a_move_changes_one_node(lab):
    set_nodes(lab, n1="ecw", n2="w", n3="w")
    with lab.edit() as config:
        config["services"].setdefault("kubelet", {})["config"] = {"maxPods": 50, "containerLogMaxFiles": 3}
        config["pools"] = {
            "small": {
                "kubelet": {"config": {"maxPods": 20}},
                "labels": {"size": "small"},
                "taints": [{"key": "small", "effect": "PreferNoSchedule"}],
            },
            "big": {
                "kubelet": {"config": {"maxPods": 200}, "extra_args": {"config-dir": "/etc/kubelet.d"}},
                "taints": [{"key": "big", "effect": "PreferNoSchedule"}],
                "runtime_handlers": [{"name": "crun", "binary": "/usr/bin/crun"}],
                "files": [{"path": "/etc/kubelet.d/more.conf", "content": DROP_IN}],
            },
        }
        config["nodes"][1]["pool"], config["nodes"][2]["pool"] = "small", "big"
    install_crun(lab, "n3")
    up(lab)
    settings = {name: kubelet_of(lab, name) for name in ("n1", "n2", "n3")}
    assert [(s["maxPods"], s["containerLogMaxFiles"]) for s in settings.values()] == [
        (50, 3),
        (20, 3),
        (200, 3),
    ]
    assert settings["n3"]["eventBurst"] == 77
    workloads.apply(lab, workloads.pod(lab, "other", None, runtimeClassName="crun"))
    pod = running_pod(lab, "other")
    container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    assert container in lab.sh("n3", "crun --root /run/containerd/runc/k8s.io list").stdout
    assert "runtimes" in verified(lab) and planned(lab) == []

    with lab.edit() as config:
        config["nodes"][1]["pool"] = "big"
    assert {node for node, _ in planned_changes(lab)} == {"n2"}
    assert "/usr/bin/crun, the `binary` of a runtime handler" in failed(lab, "up")["error"]["message"]
    install_crun(lab, "n2")
    others = lab.containers("n1"), lab.containers("n3")
    up(lab, "--limit", "big")
    assert (lab.containers("n1"), lab.containers("n3")) == others and kubelet_of(lab, "n2")["maxPods"] == 200
    assert "size" not in lab.kubectl_json("get", "node", "n2")["metadata"]["labels"] and planned(lab) == []

    before = lab.containers("n2")
    for wrong, complaint in (
        ({"logging": {"verbosty": 2}}, "unknown field 'logging.verbosty'"),
        ({"maxPods": "many"}, "maxPods"),
        ({"oomScoreAdj": 5000}, "oomScoreAdj"),
        ({"featureGates": {"Nope": True}}, "unrecognized feature gate: Nope"),
    ):
        with lab.edit() as config:
            config["pools"]["big"]["kubelet"]["config"] = wrong
        result = up(lab, check=False)
        assert result.returncode == 2 and complaint in result.json["error"]["message"]
    assert lab.containers("n2") == before

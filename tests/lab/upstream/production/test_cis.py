"""`profile: cis` on a live cluster with the default add-ons, judged by the real kube-bench."""

import json
import shutil

import pytest

from tests import CHECKOUT
from tests.lab import workloads
from tests.lab.harness import run
from tests.lab.workloads import planned, running_pod, up, verified
from tests.pages import DOCS


@pytest.fixture
def tools(folder, tmp_path):
    if not ((folder / "kube-bench").is_file() and (folder / "kube-bench-cfg").is_dir()):
        pytest.fail(f"{folder} lacks the program kube-bench, or its cfg as kube-bench-cfg", pytrace=False)
    programs = tmp_path / "root/usr/local/bin"
    programs.mkdir(parents=True)
    for program in (folder / "kube-bench", CHECKOUT / "examples/kube_bench.sh"):
        shutil.copy(program, programs)
    shutil.copytree(folder / "kube-bench-cfg", tmp_path / "root/opt/cfg")
    run(["tar", "-cf", tmp_path / "tools.tar", "-C", tmp_path / "root", "usr/local/bin", "opt/cfg"])
    return tmp_path / "tools.tar"


def benchmark(lab, name):
    """The checks' numbers, by outcome."""
    outcomes = {}
    for control in json.loads(lab.sh(name, "kube_bench.sh /opt/cfg --json").stdout)["Controls"]:
        for check in (check for group in control["tests"] for check in group["results"]):
            outcomes.setdefault(check["status"], []).append(check["test_number"])
    print(name, {status: found if status != "PASS" else len(found) for status, found in outcomes.items()})
    return outcomes


def test_a_live_cluster_passes_the_benchmark(tools, boot_with_defaults):
    lab = boot_with_defaults(nodes=1, workers=1)
    up(lab)
    workloads.apply(lab, workloads.pod(lab, "lax", "n2"))
    running_pod(lab, "lax")
    for name in ("n1", "n2"):
        lab.put(name, tools)
    assert benchmark(lab, "n1")["FAIL"] == ["1.1.12", "1.2.30"]

    with lab.edit() as config:
        config["profile"] = "cis"
    warnings = [line for line in lab.kdeploy("plan").stderr.splitlines() if "would not admit" in line]
    assert len(warnings) == 1 and "default/lax: " in warnings[0]
    up(lab)
    guide = (DOCS / "guides/hardening.md").read_text()
    for name in ("n1", "n2"):
        outcomes = benchmark(lab, name)
        assert outcomes.keys() == {"PASS", "WARN"}
        assert [
            n for n in outcomes["WARN"] if n not in guide and f"| {n.rpartition('.')[0]}.x" not in guide
        ] == []
    assert verified(lab) >= {"network", "dns", "ingress", "metrics", "policy"} and planned(lab) == []
    assert "violates PodSecurity" in lab.kubectl("run", "late", f"--image={lab.busybox}", check=False).stderr

    with lab.edit() as config:
        del config["profile"]
    up(lab)
    assert lab.sh("n1", "getent passwd etcd; stat -c %u /var/lib/etcd").stdout == "0\n" and planned(lab) == []

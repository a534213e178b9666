"""From a host without Docker to a cluster."""

import threading
from contextlib import contextmanager

import pytest

from tests.lab.harness import eventually
from tests.lab.workloads import other_findings
from tests.unit.features.airgap.servers import proxy_to, serving


def only_the_bare_host(lab):
    with lab.edit() as config:
        config["nodes"] = [lab.node("n2") | {"user": lab.sudo_user}]


@contextmanager
def apt_is_refreshing(lab, name):
    """A real `apt-get update` holds the lists' lock, for as long as its server does not answer."""
    answer = threading.Event()
    with serving(lab.caller_address, lambda _: answer.wait(120) and (404, {}, b"")) as mirror:
        lab.sh(name, f"echo 'deb [trusted=yes] http://{mirror.place}/ ./' >/run/slow.list")
        lab.sh(name, "systemd-run apt-get update -o Dir::Etc::SourceList=/run/slow.list")
        eventually(lambda: mirror.requests, "apt to ask")
        try:
            yield answer.set
        finally:
            answer.set()


def test_a_bare_host_is_prepared_and_becomes_a_cluster(boot):
    lab = boot(nodes=1, bare=1, preload=False)
    lab.stop("n1")
    only_the_bare_host(lab)
    unfit = lab.kdeploy("check", check=False)
    assert unfit.returncode == 1 and "kdeploy prepare" in unfit.stderr

    shown = lab.kdeploy("prepare", "--dry-run").stdout
    assert "install docker.io" in shown and "usermod -aG docker admin" in shown
    lab.sh("n2", "! command -v docker")

    with lab.edit() as config:
        config["nodes"][0]["user"] = lab.user
    assert lab.kdeploy("prepare", "-o", "json", check=False).json["error"]["code"] == "no_root"

    only_the_bare_host(lab)
    with apt_is_refreshing(lab, "n2") as finish, lab.spawn("prepare") as prepare:
        eventually(lambda: lab.sh("n2", "pgrep -fx 'sleep 1'").stdout, "prepare to wait for apt's lock", 30)
        finish()
        assert prepare.wait() == 0, prepare.stderr.read()
    assert not lab.kdeploy("prepare", "-o", "json").json["changed"]
    assert lab.kdeploy("up", "--init", "-o", "json").json["changed"]
    assert lab.containers("n2") == {}
    lab.kdeploy("up")
    lab.kubectl("wait", "--for=condition=Ready", "node/n2", "--timeout=0")
    assert other_findings(lab.kdeploy("check", "-o", "json")) == []


@pytest.mark.long
def test_a_host_that_reaches_only_a_proxy(boot):
    lab = boot(nodes=1, bare=1, preload=False)
    lab.stop("n1")
    only_the_bare_host(lab)
    lab.sh("n2", f"iptables -A OUTPUT -d {lab.hub_address} -p tcp -j REJECT")
    with serving(lab.caller_address, proxy_to(lab.hub_address)) as proxy:
        url = f"http://me:s3cr$t@{proxy.place}"
        with lab.edit() as config:
            config["proxy"] = {"http": url, "https": url}
        assert "s3cr" not in lab.kdeploy("prepare", "--dry-run").stdout
        lab.kdeploy("prepare")

        # With no `proxy` in the file, the pod runtime takes Docker's.
        with lab.edit() as config:
            del config["proxy"]
        assert "s3cr" not in lab.kdeploy("up").stderr
        lab.kubectl("run", "pulled", f"--image={lab.busybox}", "--", "sleep", "600")
        lab.kubectl("wait", "--for=condition=Ready", "pod/pulled", "--timeout=40s")
    script = "tr '\\0' '\\n' </proc/$(systemctl show --value -p MainPID kdeploy-containerd)/environ"
    variables = dict(line.split("=", 1) for line in lab.sh("n2", script).stdout.splitlines())
    assert variables["HTTPS_PROXY"] == url
    assert {lab.address("n2"), "10.42.0.0/16", "10.43.0.0/16"} <= set(variables["NO_PROXY"].split(","))
    assert not lab.kdeploy("up", "-o", "json").json["changed"]

"""From a host without Docker to a cluster."""

import re
import shlex
import threading
from contextlib import contextmanager

import pytest

from tests.lab.harness import eventually
from tests.lab.hosts.docker_mirror import DockerMirror
from tests.lab.sharing import shared_lab
from tests.lab.workloads import other_findings
from tests.unit.features.airgap.servers import proxy_to, serving

SOURCE = "/etc/apt/sources.list.d/docker.sources"


def only_the_bare_host(lab, name="n2"):
    with lab.edit() as config:
        config["nodes"] = [lab.node(name) | {"user": lab.sudo_user}]


def installed_version(lab, name, package):
    return lab.sh(name, f"dpkg-query -W -f '${{Version}}' {package}", check=False).stdout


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


@shared_lab
def lab(boot):
    """n2 and n3 have no Docker."""
    lab = boot(nodes=1, bare=2, preload=False)
    lab.stop("n1")
    return lab


def test_docker_comes_from_a_signed_mirror_and_an_idle_one_is_upgraded(lab, tmp_path):
    only_the_bare_host(lab)
    mirror = DockerMirror(tmp_path)
    with serving(lab.caller_address, mirror.respond) as server:
        prepare = ("prepare", "--docker-repository", f"http://{server.place}/linux")
        mirror.publish("30.1", signed=False)
        refused = lab.kdeploy(*prepare, check=False).stderr
        assert "is not signed" in refused and "--system-packages" in refused
        lab.sh("n2", f"! command -v docker && test ! -e {SOURCE}")

        mirror.publish("30.1")
        lab.kdeploy(*prepare)
        assert installed_version(lab, "n2", "docker-ce") == "30.1"

        # The mirror's containerd is Debian's, which is past its end of life, so each run wants an upgrade.
        lab.sh("n2", f"echo '# edited' >>{SOURCE}")
        mirror.publish("30.2")
        lab.kdeploy(*prepare)
    assert installed_version(lab, "n2", "containerd.io") == "30.2"
    lab.sh("n2", f"grep -x '# edited' {SOURCE} && docker info")


@pytest.mark.spoils
@pytest.mark.long
def test_a_node_with_the_systems_packages_moves_to_dockers_only_on_request(lab, tmp_path):
    only_the_bare_host(lab, "n3")
    unfit = lab.kdeploy("check", check=False)
    assert unfit.returncode == 1 and "kdeploy prepare" in unfit.stderr

    shown = lab.kdeploy("prepare", "--system-packages", "--dry-run").stdout
    assert "install docker.io" in shown and "usermod -aG docker admin" in shown
    lab.sh("n3", "! command -v docker")

    with lab.edit() as config:
        config["nodes"][0]["user"] = lab.user
    refused = lab.kdeploy("prepare", "--system-packages", "-o", "json", check=False)
    assert refused.json["error"]["code"] == "no_root"

    only_the_bare_host(lab, "n3")
    with apt_is_refreshing(lab, "n3") as finish, lab.spawn("prepare", "--system-packages") as prepare:
        eventually(lambda: lab.sh("n3", "pgrep -fx 'sleep 1'").stdout, "prepare to wait for apt's lock", 30)
        finish()
        assert prepare.wait() == 0, prepare.stderr.read()
    assert not lab.kdeploy("prepare", "--system-packages", "-o", "json").json["changed"]

    lab.kdeploy("up")
    checked, containers = lab.kdeploy("check", "-o", "json"), lab.containers("n3")
    assert other_findings(checked) == []
    stage, reboot = map(shlex.split, re.findall("`kdeploy (.*?)`", checked.json["findings"][0]["remedy"]))
    mirror = DockerMirror(tmp_path)
    mirror.publish("30.1")
    with serving(lab.caller_address, mirror.respond) as server:
        from_mirror = ("--docker-repository", f"http://{server.place}/linux")
        assert lab.kdeploy("prepare", *from_mirror, "-o", "json").json["commands"] == {}
        lab.kdeploy(*stage, *from_mirror)
        assert (installed_version(lab, "n3", "containerd.io"), lab.containers("n3")) == ("", containers)
        lab.kdeploy(*reboot, "--no-drain", "--yes")
    assert installed_version(lab, "n3", "containerd.io") == "30.1"
    lab.sh("n3", "dpkg --purge docker.io")
    assert lab.containers("n3").keys() == containers.keys()
    lab.sh("n3", 'test -n "$(ls /var/lib/docker/containers)"')
    lab.kubectl("wait", "--for=condition=Ready", "node/n3", "--timeout=0")


@pytest.mark.long
def test_a_host_that_reaches_only_a_proxy(boot, tmp_path):
    lab = boot(nodes=1, bare=1, preload=False)
    lab.stop("n1")
    only_the_bare_host(lab)
    lab.sh("n2", f"iptables -A OUTPUT -d {lab.hub_address} -p tcp -j REJECT")
    mirror = DockerMirror(tmp_path)
    mirror.publish("30.1")
    # On this side's loopback, the mirror is in reach of the proxy alone.
    with (
        serving("127.0.0.2", mirror.respond) as server,
        serving(lab.caller_address, proxy_to(lab.hub_address, "127.0.0.2")) as proxy,
    ):
        url = f"http://me:s3cr$t@{proxy.place}"
        with lab.edit() as config:
            config["proxy"] = {"http": url, "https": url}
        assert "s3cr" not in lab.kdeploy("prepare", "--dry-run").stdout
        lab.kdeploy("prepare", "--docker-repository", f"http://{server.place}/linux")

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

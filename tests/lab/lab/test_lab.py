"""The lab itself, with no cluster on it."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from kdeploy.lab import cache
from tests.lab.harness import KDEPLOY, Harness, eventually, run


def ssh(lab, name, script, user=None, check=True):
    options = [
        "StrictHostKeyChecking=no",
        "UserKnownHostsFile=/dev/null",
        "ConnectTimeout=3",
        "BatchMode=yes",
    ]
    destination = f"{user or lab.user}@{lab.address(name)}"
    command = ["ssh", "-F", "none", "-i", lab.ssh_key, *(f"-o{option}" for option in options)]
    return run([*command, destination, script], check=check)


def traces(directory):
    """Everything of a lab that can be seen from outside it."""
    name = f"kdeploy-lab-{cache.fingerprint(directory.resolve())}"
    processes = run(["sh", "-c", f"grep -ls {name} /proc/[0-9]*/cgroup"], check=False).stdout.split()
    found = {
        # An ended process has no namespaces, though it is listed until it is reaped.
        "processes": [path for path in processes if Path(path).with_name("ns").joinpath("net").exists()],
        "cgroups": [path for path, _, _ in os.walk("/sys/fs/cgroup") if path.endswith(name)],
        "mounts": name in Path("/proc/self/mountinfo").read_text(),
        "link": name in run(["ip", "link"]).stdout,
        "disks": (cache.root() / name).exists(),
    }
    return {kind for kind, seen in found.items() if seen}


@pytest.fixture
def directory(tmp_path):
    path = tmp_path / "my lab's, $(files)"
    yield path
    Harness(path).down()


def lab_command(directory, *args, check=True):
    return run([*KDEPLOY, "lab", args[0], "--dir", directory, *args[1:]], check=check)


def test_hosts_are_separate_machines_with_docker_and_no_sudo(boot):
    lab = boot(nodes=1, spare=1)
    identity = "hostname; cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub; docker info -f '{{.ID}}'"
    first, second = (ssh(lab, name, identity).stdout.splitlines() for name in ("n1", "n2"))
    assert (first[0], second[0]) == ("n1", "n2")
    assert len(first) == 4
    assert not set(first) & set(second)
    assert "password is required" in ssh(lab, "n1", "sudo -n true", check=False).stderr
    assert lab.sh("n1", "systemctl is-system-running").stdout == "running\n"
    # A process from outside, listed as 0, would stop systemd from handing cgroup v2 controllers down.
    assert "0" not in lab.sh("n1", "cat /sys/fs/cgroup/{,*/}cgroup.procs", check=False).stdout.split()
    tools = "iptables ip flock nsenter modprobe ps ctr docker curl python3"
    assert lab.sh("n1", f"for t in {tools}; do type -P $t >&2 || echo $t; done").stdout == "python3\n"
    # RKE's kubelet has a /proc of its own, in which the machine's settings need covering again.
    file_system = "stat -f -c %T /proc/sys/kernel/panic_on_oops"
    in_new_proc = f"unshare --mount-proc sh -c '{file_system}; sh -e /run/lab/cover-sysctls {file_system}'"
    assert lab.sh("n1", in_new_proc).stdout == "proc\ntmpfs\n"

    assert "n2" not in lab.config_path.read_text()
    assert run(lab.hub_command("ip", "route", "show", "default")).stdout == ""
    assert run(lab.hub_command("cat", "/proc/sys/net/ipv4/ip_forward")).stdout == "0\n"

    # Pre-loaded hosts share image files, so one host's deletions must not reach another.
    lab.stop_registry()
    lab.sh("n1", f"docker rmi {lab.busybox}")
    assert lab.sh("n2", f"docker run --rm {lab.busybox} echo hello").stdout == "hello\n"


def test_images_are_pulled_from_the_registry_and_run(boot):
    lab = boot(nodes=1, preload=False)
    build = lab.build()
    assert lab.sh("n1", "docker images -q").stdout == ""
    lab.stop_registry()
    assert "refused" in lab.sh("n1", f"docker pull {lab.busybox}", check=False).stderr
    lab.start_registry()

    for key, command in {
        "kube_apiserver": "/usr/local/bin/kube-apiserver --version",
        "kubelet": "--version",
        "etcd": "/usr/local/bin/etcdutl version",
        "api_proxy": "/usr/local/sbin/haproxy -v",
        "coredns": "-version",
        "helper": "busybox",
    }.items():
        image = build.images[key]
        version = image.rpartition(":")[2].removeprefix("v")
        assert version in lab.sh("n1", f"docker run --rm {image} {command}").stdout, key
    for key in ("kube_apiserver", "etcd", "coredns"):
        assert (
            lab.sh("n1", f"docker run --rm --entrypoint sh {build.images[key]}", check=False).returncode
            == 127
        )


def test_power_and_cable(boot):
    lab = boot(nodes=1)
    host_key = "cat /etc/ssh/ssh_host_ed25519_key.pub"
    key = lab.sh("n1", host_key).stdout
    lab.sh("n1", "touch /run/mark /etc/mark /var/lib/mark; ip link add mark type bridge; iptables -N MARKED")
    lab.sh(
        "n1", f"docker run -d --restart always --name sleeper {lab.busybox} sleep inf; docker pause sleeper"
    )
    before = lab.containers("n1")["sleeper"]

    lab.kdeploy("lab", "cut", "n1", "--dir", ".")
    assert ssh(lab, "n1", "true", check=False).returncode == 255
    answer = lab.kdeploy("lab", "ssh", "--dir", ".", "n1", "--", "sh", "-c", "hostname; exit 7", check=False)
    assert (answer.returncode, answer.stdout) == (7, "n1\n")
    lab.kdeploy("lab", "heal", "n1", "--dir", ".")
    eventually(lambda: ssh(lab, "n1", "true"), "SSH after healing")

    lab.kdeploy("lab", "stop", "n1", "--dir", ".")
    assert "the host is off" in lab.kdeploy("lab", "ssh", "--dir", ".", "n1", "true", check=False).stderr
    lab.kdeploy("lab", "start", "n1", "--dir", ".")
    marks = "ls /run/mark /etc/mark /var/lib/mark; ip link show mark; iptables -S MARKED"
    assert lab.sh("n1", marks, check=False).stdout.split() == ["/etc/mark", "/var/lib/mark"]
    assert ssh(lab, "n1", host_key).stdout == key
    after = lab.containers("n1")["sleeper"]
    assert after[0] == before[0]
    assert after[1] != before[1]

    lab.rebuild("n1")
    assert lab.sh("n1", marks, check=False).stdout == ""
    assert ssh(lab, "n1", host_key).stdout != key


@pytest.mark.long
def test_a_bare_host_installs_docker_from_the_lab(boot):
    lab = boot(nodes=1, bare=1)
    assert ssh(lab, "n2", "command -v docker containerd runc", check=False).stdout == ""
    ssh(lab, "n2", "sudo apt-get update && sudo apt-get install -y docker.io docker-cli", lab.sudo_user)
    assert ssh(lab, "n2", f"sudo docker run --rm {lab.busybox} echo hello", lab.sudo_user).stdout == "hello\n"


def test_up_again_keeps_the_lab_and_down_leaves_nothing(directory):
    lab_command(directory, "up", "--nodes", "1", "--workers", "1", "--no-deploy")
    lab = Harness(directory)
    assert traces(directory) == {"processes", "cgroups", "link", "disks"}
    assert json.loads((directory / "lab.json").read_text())["hosts"]["n2"] == {"address": lab.address("n2")}
    assert "Client Version" in run([directory / "bin/kubectl", "version", "--client"]).stdout
    with lab.edit() as config:
        assert config["nodes"][1] == lab.node("n2", ["worker"])
        config["cluster_name"] = "edited"
    lab.sh("n1", "touch /run/mark")
    lab.stop("n2")

    lab_command(directory, "up", "--no-deploy")
    assert "edited" in lab.config_path.read_text()
    assert ssh(lab, "n1", "ls /run/mark").stdout == "/run/mark\n"
    assert ssh(lab, "n2", "hostname").stdout == "n2\n"
    assert lab_command(directory, "up", "--nodes", "2", "--no-deploy", check=False).returncode == 3
    second = lab_command(directory.with_name("second"), "up", "--no-deploy", check=False)
    assert second.returncode == 3
    assert "$(files)" in second.stderr
    assert lab_command(directory, "stop", "n9", check=False).returncode == 2

    (directory / "notes.txt").write_text("mine")
    lab_command(directory, "down")
    assert traces(directory) == set()
    assert [path.name for path in directory.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("stage", ["cgroups.json", "registry.pid", "n1.pid"])
def test_down_after_a_kill_and_without_the_directory(directory, stage):
    workspace = cache.root() / f"kdeploy-lab-{cache.fingerprint(directory.resolve())}"
    with subprocess.Popen([*KDEPLOY, "lab", "up", "--dir", directory, "--no-deploy"]) as up:
        eventually((workspace / stage).exists, stage, timeout=900)
        up.kill()
    shutil.rmtree(directory)
    lab_command(directory, "down")
    assert traces(directory) == set()


@pytest.mark.long
def test_up_recovers_when_the_hub_has_died(boot):
    lab = boot(nodes=1)
    lab.sh("n1", "touch /etc/mark")
    os.kill(int((lab.host("n1").workspace / "hub.pid").read_text()), signal.SIGKILL)
    lab.kdeploy("lab", "up", "--dir", ".", "--no-deploy")
    assert ssh(lab, "n1", "ls /etc/mark").stdout == "/etc/mark\n"


def test_a_cluster_file_of_the_users_is_left_alone(directory):
    directory.mkdir()
    (directory / "cluster.yml").write_text("nodes: []\n")
    assert lab_command(directory, "up", "--no-deploy", check=False).returncode == 3
    lab_command(directory, "down")
    assert (directory / "cluster.yml").read_text() == "nodes: []\n"


@pytest.mark.long
def test_the_registry_serves_every_built_version(boot):
    lab = boot(nodes=1, preload=False, kubernetes="1.33")
    assert "kubernetes_version: v1.33.4" in lab.config_path.read_text()
    for version in ("1.32.3", "1.33.4", "1.34.3"):
        image = lab.build(version).images["kubelet"]
        assert lab.sh("n1", f"docker run --rm {image} --version").stdout == f"Kubernetes v{version}\n"

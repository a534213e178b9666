"""`--wait-for-hosts` and `up --prepare`, on hosts that are late, busy, rebooting or gone."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

import kdeploy
from tests.lab import workloads as w
from tests.lab.harness import ALL_ROLES, eventually, run
from tests.lab.hosts.first_boot import cloud_host, dpkg_is_locked
from tests.lab.other_hosts import entry, new_host, with_firewalls

WORKER = ("worker",)
UP = ("up", "--prepare", "--system-packages")
PATIENTLY = ("--wait-for-hosts", "4m")


def list_nodes(lab, *nodes):
    with lab.edit() as config:
        config["nodes"] = list(nodes)


def bare(lab, name, roles=WORKER):
    return lab.node(name, roles) | {"user": lab.sudo_user}


def prepared(steps):
    return {step["node"] for step in steps if step["action"] == "prepare host"}


class Running:
    """A command in the background, whose progress goes to a file."""

    def __init__(self, process, log):
        self._process, self._log = process, log

    def wait_for(self, pattern):
        def shows_or_has_ended():
            return self._process.poll() is not None or re.search(pattern, self.progress)

        eventually(shows_or_has_ended, pattern)
        assert re.search(pattern, self.progress)

    def finish(self, exit_code=0):
        output, _ = self._process.communicate(timeout=150)
        assert self._process.returncode == exit_code
        return json.loads(output)

    @property
    def progress(self):
        return self._log.read_text()


@contextmanager
def running(lab, *words):
    log = lab.directory / "progress.log"
    with log.open("w") as file, lab.spawn(*words, "--output=json", stderr=file) as process:
        try:
            yield Running(process, log)
        finally:
            process.kill()
            print("kdeploy", *words, f"\n{log.read_text()}")


@pytest.mark.long
def test_a_late_bare_worker_joins_and_one_that_never_comes_is_named(boot):
    lab = boot(nodes=1, bare=2)
    list_nodes(lab, bare(lab, "n2", ALL_ROLES), bare(lab, "n3"))
    refused = lab.kdeploy("up", check=False).stderr
    assert "kdeploy up --prepare" in refused and len(refused.splitlines()) <= 3

    lab.stop("n2")
    lab.stop("n3")
    list_nodes(lab, lab.node("n1"), bare(lab, "n2"))
    with running(lab, *UP, *PATIENTLY) as up:
        up.wait_for("n2: waiting for sshd")
        eventually(lambda: w.ready_nodes(lab) == ["n1"], "a cluster without the late worker")
        lab.start("n2")
        steps = up.finish()["steps"]
    assert w.ready_nodes(lab) == ["n1", "n2"]
    assert prepared(steps) == {"n2"} and {"n1", "n2"} <= {step["node"] for step in steps}

    before = [lab.containers(name) for name in ("n1", "n2")]
    assert lab.kdeploy(*UP, *PATIENTLY, "-o", "json").json["steps"] == []
    list_nodes(lab, lab.node("n1"), bare(lab, "n2"), bare(lab, "n3"))
    failed = w.failed(lab, *UP, "--wait-for-hosts", "1s")
    assert (failed["error"]["code"], failed["failed_nodes"]) == ("ssh_unreachable", ["n3"])
    assert "waited 1 s for sshd" in failed["error"]["message"] and failed["kubeconfig"]
    assert [lab.containers(name) for name in ("n1", "n2")] == before


@pytest.mark.long
def test_prepare_goes_on_past_a_dead_host_and_one_without_sudo(boot):
    lab = boot(nodes=1, bare=3, preload=False)
    lab.stop("n1")
    list_nodes(lab, lab.node("n1"), lab.node("n2", WORKER), bare(lab, "n3"), bare(lab, "n4"))
    codes = {w.failed(lab, *words)["error"]["code"] for words in (("up",), UP, ("prepare", "--limit", "n1"))}
    assert codes == {"ssh_unreachable"}
    lab.sh("n3", "! command -v docker")

    failed = w.failed(lab, "prepare", "--system-packages", "--limit", "n1,n2,n3")
    assert (failed["failed_nodes"], prepared(failed["steps"])) == (["n1", "n2"], {"n3"})
    assert "Also n2: the SSH user is not root" in failed["error"]["message"]
    lab.sh("n3", "docker info")
    lab.sh("n4", "! command -v docker")

    with dpkg_is_locked(lab, "n4"):
        error = w.failed(lab, "prepare", "--limit", "n4", "--wait-for-hosts", "2s")["error"]
    assert (error["code"], error["node"]) == ("host_not_ready", "n4")
    assert re.search(r"the package lock: apt-get \(process \d+\) holds /var/lib/dpkg/lock", error["message"])


@pytest.mark.long
@pytest.mark.parametrize("cut", ["reboot", "power"])
def test_a_first_install_rides_out_the_package_lock_and_a_reboot_in_the_middle_of_dpkg(boot, cut):
    lab = boot(nodes=1, bare=1, preload=False)
    lab.stop("n1")
    list_nodes(lab, bare(lab, "n2", ALL_ROLES))
    with lab.edit() as config:
        config["timeouts"] = {"ssh": 3}
    # On the first try, dpkg stops for good once it has unpacked everything and configured nothing.
    hook = "case $DPKG_HOOK_ACTION in configure) test -e /usr/bin/docker && mkdir /stuck && sleep 600 ;; esac; true"
    lab.sh("n2", f"echo 'pre-invoke={hook}' >/etc/dpkg/dpkg.cfg.d/stuck")
    with running_while_locked(lab, "n2", *UP, *PATIENTLY) as up:
        eventually(lambda: lab.sh("n2", "test -d /stuck"), "dpkg to be halfway")
        if cut == "reboot":
            # apt asks logind to block `systemctl reboot` while dpkg works.
            lab.sh("n2", "systemctl --no-block start reboot.target")
        else:
            lab.stop("n2")
            # A lab host boots within the step's own retries, which a real machine does not.
            up.wait_for("n2: it has rebooted or gone down")
            lab.start("n2")
        up.finish()
    assert w.ready_nodes(lab) == ["n2"]
    assert lab.sh("n2", "dpkg --audit").stdout == ""


@contextmanager
def running_while_locked(lab, name, *words):
    """Start a command while dpkg is locked, and free the lock once the command says that it waits for it."""
    with ExitStack() as lock:
        lock.enter_context(dpkg_is_locked(lab, name))
        with running(lab, *words) as command:
            command.wait_for(f"{name}: waiting for the package lock: apt-get")
            lock.close()
            yield command


@pytest.mark.long
def test_cloud_init_makes_the_login_replaces_the_host_key_and_reboots(boot):
    lab = boot(nodes=1, bare=1, preload=False)
    lab.stop("n1")
    lab.stop("n2")
    user = {
        "name": "ops",
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
        "ssh_authorized_keys": [run(["ssh-keygen", "-yf", lab.ssh_key]).stdout],
    }
    gate = "until [ -e /run/{0} ]; do sleep 0.1; done"
    user_data = {
        "users": [user],
        "bootcmd": [f"[ -e /home/ops ] || {gate.format('make-user')}"],
        "runcmd": [gate.format("finish"), "rm /etc/ssh/ssh_host_*", "ssh-keygen -A", "false"],
        "power_state": {"mode": "reboot"},
    }
    # The user is made in a stage that comes after sshd has started.
    late_login = {
        "cloud_init_modules": ["ssh"],
        "cloud_config_modules": ["bootcmd", "users_groups", "runcmd"],
    }
    host = cloud_host(lab, user_data, **late_login)
    list_nodes(lab, entry(lab, host, ALL_ROLES) | {"user": "ops"})

    def host_key():
        return run(host.command("cat", "/etc/ssh/ssh_host_ed25519_key.pub")).stdout.split()[1]

    with running(lab, *UP, *PATIENTLY) as up, ThreadPoolExecutor() as background:
        up.wait_for("waiting for sshd")
        background.submit(host.boot)
        up.wait_for("waiting for its SSH login: cannot log in")
        run(host.command("touch", "/run/make-user"))
        up.wait_for("waiting for cloud-init: cloud-final.service has not finished")
        first_key = host_key()
        run(host.command("touch", "/run/finish"))
        up.finish()
    assert w.ready_nodes(lab) == [host.name]
    run(host.command("test", "!", "-e", "/run/finish"))  # it has rebooted
    state = (lab.directory / "cluster.kdstate").read_text()
    assert host_key() in state and first_key not in state


@pytest.mark.long
def test_a_failed_cloud_init_is_a_warning(boot):
    lab = boot(nodes=1, bare=1, preload=False)
    host = cloud_host(lab, {"users": [], "runcmd": ["false"]})
    host.boot()
    list_nodes(lab, entry(lab, host, ALL_ROLES) | {"user": lab.sudo_user})
    shown = lab.kdeploy("prepare", "--dry-run", *PATIENTLY)
    assert "cloud-init ended with an error" in shown.stderr and "install docker-ce" in shown.stdout


@pytest.mark.long
def test_later_changes_keep_to_the_limit_and_to_one_consent(boot):
    lab = boot(nodes=1, workers=1, bare=2)
    lab.kdeploy("up")
    list_nodes(lab, lab.node("n1"), bare(lab, "n3"), bare(lab, "n4"))
    refused = lab.kdeploy(*UP, "--no-remove", "-o", "json", check=False)
    assert (refused.json["error"]["code"], refused.json["steps"]) == ("removal_declined", [])
    (lab.directory / "machines.json").write_text(json.dumps([bare(lab, "n3"), bare(lab, "n4")]))
    with lab.edit() as config:
        config["nodes"], config["nodes_from"] = [lab.node("n1")], ["machines.json"]
    refused = lab.kdeploy(*UP, "-o", "json", check=False)
    assert (refused.json["error"]["code"], refused.json["steps"]) == ("not_confirmed", [])
    with lab.edit() as config:
        del config["nodes_from"]
    lab.sh("n3", "! command -v docker")

    list_nodes(lab, lab.node("n1"), lab.node("n2", WORKER), bare(lab, "n3"), bare(lab, "n4"))
    refused = lab.kdeploy("up", check=False).stderr
    assert "kdeploy up --prepare" in refused and "trying again" not in refused
    lab.kdeploy(*UP, "--limit", "n1,n2,n3")
    assert w.ready_nodes(lab) == ["n1", "n2", "n3"]
    lab.sh("n4", "! command -v docker")

    lab.stop("n4")
    list_nodes(lab, lab.node("n1"), bare(lab, "n3"), bare(lab, "n4"))
    questions, events = [], []
    cluster = kdeploy.Cluster(
        lab.config_path, on_event=events.append, confirm=lambda question: not questions.append(question)
    )
    with ThreadPoolExecutor() as background:
        up = background.submit(cluster.up, prepare=True, system_packages=True, wait_for_hosts=240)
        eventually(lambda: any("n2: not removed" in str(event) for event in events), "the first round")
        assert (questions, w.ready_nodes(lab)) == ([], ["n1", "n2", "n3"])
        lab.start("n4")
        result = up.result()
    assert questions == ["Drain n2 and remove from the cluster?"]
    assert w.node_names(lab) == ["n1", "n3", "n4"]
    assert {"n2", "n4"} <= {step.node for step in result.steps}


@pytest.mark.long
def test_a_node_that_another_run_adds_meanwhile_is_not_removed(boot):
    lab = boot(nodes=1, spare=2)
    lab.stop("n3")
    list_nodes(lab, lab.node("n1"), lab.node("n3", WORKER))
    with running(lab, "up", "--yes", *PATIENTLY) as up:
        eventually(lambda: w.ready_nodes(lab) == ["n1"], "the first round")
        list_nodes(lab, lab.node("n1"), lab.node("n2", WORKER))
        lab.kdeploy("up", "--lock-timeout", "2m")
        lab.start("n3")
        error = up.finish(exit_code=3)["error"]
    assert error["code"] == "removal_declined" and "n2" in error["message"]
    assert w.ready_nodes(lab) == ["n1", "n2"]


@pytest.mark.long
def test_a_late_worker_that_fails_a_check_does_not_cost_the_next_its_turn(boot):
    lab = boot(nodes=1, spare=2)
    # From its next boot, sshd also listens on the kubelet's port.
    lab.sh("n2", "printf 'Port 22\\nPort 10250\\n' >/etc/ssh/sshd_config.d/ports.conf")
    lab.stop("n2")
    lab.stop("n3")
    list_nodes(lab, lab.node("n1"), lab.node("n2", WORKER), lab.node("n3", WORKER))
    with running(lab, "up", *PATIENTLY) as up:
        eventually(lambda: w.ready_nodes(lab) == ["n1"], "the first round")
        lab.start("n2")
        up.wait_for("n2: left as it is: 1 check failed")
        lab.start("n3")
        failed = up.finish(exit_code=1)
    assert (failed["error"]["code"], failed["failed_nodes"]) == ("preflight", ["n2"])
    assert w.ready_nodes(lab) == ["n1", "n3"]


@pytest.mark.long
def test_a_live_nodes_firewall_is_opened_only_in_the_run_that_adds_a_host(boot):
    lab = boot(nodes=1)
    host = new_host(lab, with_firewalls())
    host.boot()
    start = "systemctl disable --now firewalld; ufw allow 22; ufw --force enable"
    run(host.command("sh", "-ec", f"{start}; cp -r /home/{lab.user}/.ssh /root/"))
    guarded = entry(lab, host, ("etcd", "controlplane")) | {"user": "root"}
    up = (*UP, "--firewall", "-o", "json")
    list_nodes(lab, guarded)
    assert prepared(lab.kdeploy(*up).json["steps"]) == {host.name}
    assert lab.kdeploy(*up).json["steps"] == []

    list_nodes(lab, guarded, lab.node("n1", WORKER))
    assert prepared(lab.kdeploy(*up).json["steps"]) == {host.name}
    assert lab.address("n1") in run(host.command("ufw", "status")).stdout
    assert w.ready_nodes(lab) == ["n1", host.name]

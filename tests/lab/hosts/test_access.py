"""Clusters that the operator reaches only through SSH."""

import shlex
import signal
from pathlib import Path

import pytest

from tests.lab.harness import run

READY = ("wait", "--for=condition=Ready", "nodes", "--all", "--timeout=0")
# Nothing listens there: a tunnelled call that took the operator's proxy would fail.
DEAD_PROXY = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), "http://127.0.0.1:9")


def kubectl(lab):
    return [lab.kubectl_path, f"--cache-dir={lab.directory / 'kubectl-cache'}"]


def test_a_cluster_behind_a_bastion(boot):
    lab = boot(nodes=1, workers=1, spare=1)
    shut_out = f"iptables -A INPUT -s {lab.caller_address} -j REJECT"
    lab.sh("n3", f"iptables -A INPUT -p tcp --dport 22 -j ACCEPT; {shut_out}")
    for name in ("n1", "n2"):
        lab.sh(name, shut_out)
    with lab.edit() as config:
        config["bastion_host"] = {"address": lab.address("n3"), "user": lab.user}
    lab.kdeploy("up", env=DEAD_PROXY)
    assert lab.kubectl("get", "nodes", "--request-timeout=3s", check=False).returncode

    with lab.spawn("tunnel") as tunnel:
        try:
            kubeconfig = Path(shlex.split(tunnel.stdout.readline())[1].removeprefix("KUBECONFIG="))
            assert kubeconfig.stat().st_mode & 0o777 == 0o600
            through = [*kubectl(lab), f"--kubeconfig={kubeconfig}"]
            assert len(run([*through, *READY]).stdout.splitlines()) == 2
            assert "CoreDNS" in run([*through, "logs", "-n", "kube-system", "deployment/coredns"]).stdout
        finally:
            tunnel.send_signal(signal.SIGINT)
    assert tunnel.returncode == 0 and not kubeconfig.exists()
    assert lab.kdeploy("tunnel", "--", "sh", "-c", "exit 7", check=False).returncode == 7


@pytest.mark.long
def test_a_cluster_whose_sshd_forbids_forwarding(boot):
    lab = boot(nodes=1, workers=1)
    for name in lab.hosts:
        lab.sh(name, "echo DisableForwarding yes >/etc/ssh/sshd_config.d/00.conf; systemctl restart ssh")
        lab.sh(name, "sshd -T | grep -x 'disableforwarding yes'")
    lab.kdeploy("up")
    assert len(lab.kdeploy("tunnel", "--", *kubectl(lab), *READY).stdout.splitlines()) == 2
    assert not lab.kdeploy("up", "-o", "json").json["changed"]

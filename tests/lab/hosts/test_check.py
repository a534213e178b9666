"""`check`, and the checks that `up` and `prepare` run, on hosts with real faults."""

from tests.lab.converge.test_upgrades import for_now
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, other_findings

# The hosts share one clock, so this host's `date` lies.
SKEWED_CLOCK = r"""printf '#!/bin/sh\nexec /usr/bin/date -d "+10 minutes" "$@"\n' >/usr/local/bin/date
chmod +x /usr/local/bin/date"""
PORT_IN_USE = "systemd-run --unit=squatter --service-type=notify /usr/sbin/sshd -D -p 10250"
KUBELET_UNIT = r"""printf '[Service]\nExecStart=/bin/sleep infinity\n' >/etc/systemd/system/kubelet.service
systemctl daemon-reload; systemctl start kubelet"""


@shared_lab
def lab(boot):
    return boot(nodes=3)


def found(result):
    findings = other_findings(result)
    return {(finding["node"], finding["check"], finding["level"]) for finding in findings}


def assert_untouched(lab):
    assert not (lab.directory / "cluster.kdstate").exists()
    for name in lab.hosts:
        assert lab.containers(name) == {}
        lab.sh(name, "test ! -e /etc/kdeploy && ! ss -Hltu | grep -E ':(2379|2380|6443|8472) '")


def test_fit_hosts_pass_and_need_no_preparing(lab):
    assert found(lab.kdeploy("check", "-o", "json")) == set()
    assert lab.kdeploy("prepare", "--system-packages", "-o", "json").json["commands"] == {}
    assert_untouched(lab)


def test_another_networks_file_is_found_in_a_folder_that_only_root_may_list(lab):
    lab.sh("n2", "mkdir -p /etc/cni/net.d; chmod 700 /etc/cni/net.d; touch /etc/cni/net.d/05-cilium.conflist")
    checked = lab.kdeploy("check", "-o", "json", check=False)
    lab.sh("n2", "rm /etc/cni/net.d/05-cilium.conflist")
    assert found(checked) == {("n2", "leftovers", "error")}
    assert_untouched(lab)


def test_one_check_reports_every_fault_before_anything_changes(lab):
    lab.sh("n1", SKEWED_CLOCK)
    lab.sh("n2", f"iptables -A INPUT -s {lab.address('n3')} -p tcp --dport 2380 -j DROP")
    lab.sh("n2", "iptables -A INPUT -p udp --dport 8472 -j DROP")
    lab.sh("n3", PORT_IN_USE)
    try:
        checked = lab.kdeploy("check", "-o", "json", check=False)
        assert (checked.returncode, checked.json["error"]["code"]) == (1, "preflight")
        assert found(checked) == {
            ("n1", "clock", "error"),
            ("n2", "ports-open", "error"),
            ("n2", "ports-open", "warning"),
            ("n3", "ports-free", "error"),
        }
        assert "2380/tcp (etcd peers) cannot be reached from n3:" in checked.stderr
        assert "10250/tcp (the kubelet) is in use" in checked.stderr

        lab.sh("n2", "iptables -R INPUT 1 -p tcp --dport 2380 -j REJECT; iptables -D INPUT 2")
        refused = lab.kdeploy("up", check=False)
        assert refused.returncode == 1
        assert all(text in refused.stderr for text in ("[clock]", "[ports-free]", "from n1, n3:"))
        assert_untouched(lab)

        waived = lab.kdeploy(
            "check", "-o", "json", "--skip-check", "clock,ports-open", "--skip-check=ports-free"
        )
        assert found(waived) == set()
    finally:
        lab.sh("n1", "rm /usr/local/bin/date")
        lab.sh("n2", "iptables -F INPUT")
        lab.sh("n3", "systemctl stop squatter")


def test_another_installers_host_is_refused(lab):
    lab.sh("n2", KUBELET_UNIT)
    try:
        for command in (["check"], ["prepare"], ["up", "--skip-check", "all"]):
            refused = lab.kdeploy(*command, "-o", "json", check=False)
            error = refused.json["error"]
            assert (refused.returncode, error["code"], error["node"]) == (3, "foreign_host", "n2")
        assert_untouched(lab)
    finally:
        lab.sh(
            "n2", "systemctl stop kubelet; rm /etc/systemd/system/kubelet.service; systemctl daemon-reload"
        )


def test_an_old_containerd_is_named_and_debians_backport_counts(lab):
    changelog = "/usr/share/doc/containerd/changelog.Debian.gz"
    lab.sh("n1", f"mv {changelog} /run/changelog")
    findings = lab.kdeploy("check", "-o", "json").json["findings"]
    lab.sh("n1", f"mv /run/changelog {changelog}")
    messages = {finding["node"]: finding["message"] for finding in findings}
    assert messages["n1"].startswith(
        "containerd 1.7.24 lets an image run commands on the host (CVE-2026-53488"
    )
    assert messages["n2"].startswith("containerd 1.7.24 is past its end of life and is older than the 1.7.28")


def test_a_link_that_a_host_lacks_is_named_before_anything_changes(lab):
    lab.sh("n1", "ip link add link eth0 eth9 type macvlan; ip address add 198.51.100.1/24 dev eth9")
    lab.sh("n2", "ip link add link eth0 eth9 type macvlan")
    with for_now(lab):
        with lab.edit() as config:
            config["network"] = {"options": {"canal_iface": "eth9"}}
        findings = failed(lab, "check")["findings"]
    for name in ("n1", "n2"):
        lab.sh(name, "ip link delete eth9")
    assert {f["node"]: f["message"].rpartition(", ")[2] for f in findings if f["level"] == "error"} == {
        "n2": "has no IPv4 address",
        "n3": "does not exist",
    }


def test_a_registry_is_needed_only_by_a_host_that_lacks_an_image(lab):
    lab.stop_registry()
    try:
        assert found(lab.kdeploy("check", "-o", "json")) == set()
        with for_now(lab):
            with lab.edit() as config:
                config["monitoring"]["provider"] = "metrics-server"
            for command in ("check", "up"):
                message = failed(lab, command)["error"]["message"]
                assert message.count(f"[registry] it cannot reach {lab.registry}") == 3
            lab.start_registry()
            assert found(lab.kdeploy("check", "-o", "json")) == set()
        assert_untouched(lab)
    finally:
        lab.start_registry()

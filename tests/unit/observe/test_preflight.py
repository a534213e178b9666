"""The checks and the repairs, on variations of what the real script reports of a fit host."""

import subprocess
from dataclasses import replace
from datetime import date

import pytest

from kdeploy.catalogue import Version
from kdeploy.config import ClusterConfig
from kdeploy.features.hosts.repairs import Choices, repairs
from kdeploy.model import findings
from kdeploy.observe.preflight import checks, ports
from kdeploy.observe.preflight.fitness import Disk, DockerSeen, Listener, Unit
from kdeploy.observe.preflight.subject import Subject
from kdeploy.support.errors import InputError, KdeployError
from tests.unit.observe.local_host import fit_host

TODAY = date(2026, 12, 31)
BARE = {"dockerd": "", "docker_cli": "", "containerd_version": "", "units": (), "groups": ()}
FIREWALLD = {"units": (Unit("docker", "active", "enabled"), Unit("firewalld", "active", "enabled"))}
DOCKER, NO_DOCKER = DockerSeen("26.1.5+dfsg1"), KdeployError("no docker")
ROLES = (["etcd", "controlplane", "worker"], ["etcd"], ["worker"])
CANAL = {"network": {"plugin": "canal"}}
ON_ETH1, ON_ETH2 = (
    {"network": {"plugin": "flannel", "options": {"flannel_iface": name}}} for name in ("eth1", "eth2")
)
X86_64_V2 = ("cx16", "lahf_lm", "popcnt", "pni", "ssse3", "sse4_1", "sse4_2")
STRICT_SWAP = {"services": {"kubelet": {"fail_swap_on": True}}}
EXTERNAL = {"services": {"etcd": {"external_urls": ["https://192.0.2.9:2379"]}}}


def config(roles=ROLES, **settings):
    nodes = [{"address": f"192.0.2.{n}", "role": role} for n, role in enumerate(roles, 1)]
    return ClusterConfig.model_validate({"nodes": nodes, "network": {"plugin": "static"}} | settings)


def subject(facts=(), *, settings=(), minor=34, running=None, **of_host):
    """A fit host, with these fields of its script's output and of its `Fitness` changed."""
    cluster = config(**dict(settings))
    host = replace(fit_host(), facts=replace(fit_host().facts, **dict(facts)), **{"clock": (0, 0)} | of_host)
    return Subject(cluster, Version(1, minor, 0), cluster.nodes[0], host, {"192.0.2.1": host}, running, TODAY)


def listening(*places, program=""):
    return tuple(Listener(place, program) for place in places)


def verdicts(of):
    return [f"{finding.check} {finding.level}" for finding in checks.judge(of)]


@pytest.mark.parametrize(
    ("facts", "others", "expected"),
    [
        ({}, {}, None),
        *(({}, {"minor": minor}, None) for minor in (35, 36, 37)),
        ({"systemd": False}, {}, "systemd error"),
        ({"missing_tools": ("iptables",)}, {}, "tools error"),
        ({"device": ""}, {}, "tools error"),
        ({}, {"docker": NO_DOCKER}, "docker error"),
        ({}, {"docker": replace(DOCKER, rootless=True)}, "docker error"),
        ({}, {"docker": DockerSeen("19.03.15")}, "docker-version error"),
        ({}, {"docker": DockerSeen("20.10.5")}, None),
        ({"containerd_version": "containerd containerd.io 1.4.13 9cc"}, {}, "containerd-version error"),
        ({"containerd_version": "containerd x 1.7.24~ds1"}, {"minor": 36}, "containerd-version warning"),
        ({"docker_snap": True, "dockerd": ""}, {}, "snap-docker error"),
        ({"docker_snap": True}, {}, None),
        ({"controllers": ("cpuset", "cpu", "pids")}, {}, "cgroups error"),
        ({"cgroup": "tmpfs"}, {"minor": 35}, "cgroups error"),
        ({"cgroup": "tmpfs"}, {"minor": 36, "running": Version(1, 35, 0)}, "cgroups warning"),
        ({"missing_modules": ("vxlan",)}, {}, "modules error"),
        (
            {"missing_modules": ("vxlan",), "cpu_flags": X86_64_V2},
            {"settings": {"network": {"plugin": "calico"}}},
            None,
        ),
        ({"missing_modules": ("xt_addrtype",)}, {}, None),
        ({"missing_modules": ("xt_addrtype",), "kernel": "5.14.0-570.el9_6.x86_64"}, {}, None),
        ({"missing_modules": ("xt_addrtype",), "kernel": "6.12.0-55.el10.aarch64+64k"}, {}, "modules error"),
        ({}, {"settings": CANAL}, "processor error"),
        ({"cpu_flags": X86_64_V2}, {"settings": CANAL}, None),
        ({"architecture": "aarch64"}, {"settings": CANAL}, None),
        ({}, {"settings": ON_ETH2}, "interface error"),
        ({}, {"settings": ON_ETH1}, None),
        (
            {"tcp": listening("127.0.0.1:9099"), "cpu_flags": X86_64_V2},
            {"settings": CANAL},
            "ports-free error",
        ),
        ({"swap": ("/swapfile",)}, {}, None),
        ({"boot_swap": ("/swapfile",)}, {"settings": STRICT_SWAP}, "swap error"),
        ({"disks": (Disk(90000000, "/"), Disk(1000000, "/var"))}, {}, "disk error"),
        ({"disks": (Disk(4000000, "/"),)}, {}, "disk warning"),
        ({"tcp": listening("[::]:6443", "*:22")}, {}, "ports-free error"),
        ({"tcp": listening("*:16443"), "udp": listening("*:6443")}, {}, None),
        ({"udp": listening("0.0.0.0:8472")}, {}, "ports-free error"),
        ({"udp": listening("0.0.0.0:8472"), "links": ("eth0", "kdeploy-vxlan")}, {}, None),
        ({"tcp": listening("*:80", program="nginx")}, {}, "ports-free warning"),
        ({"tcp": listening("192.0.2.1:2379", program="systemd-socket-")}, {}, None),
        ({"udp": listening("192.0.2.1:8472", program="cat")}, {}, None),
        ({"nameservers": ("127.0.0.1",)}, {}, "resolv-conf error"),
        (
            {"nameservers": ("127.0.0.1",)},
            {"settings": {"dns": {"upstreamnameservers": ["192.0.2.5"]}}},
            None,
        ),
        ({"leftovers": ("/etc/cni/net.d/10-calico.conflist",)}, {}, "leftovers error"),
        ({"leftovers": ("/var/lib/etcd/member",)}, {}, "leftovers warning"),
        ({"selinux_enforcing": True}, {}, "selinux warning"),
        ({"ufw_enabled": True}, {}, "firewall warning"),
        ({}, {"settings": {"proxy": {"https": "proxy.example.com:3128"}}}, "proxy warning"),
        ({"units": (Unit("k3s", "inactive", "enabled"),)}, {}, "foreign error"),
        ({}, {"docker": replace(DOCKER, strangers=("kubelet",))}, "foreign error"),
        ({"processes": ("kubelet", "etcd")}, {}, None),
        ({"units": (Unit("etcd", "active", "enabled"),)}, {"settings": EXTERNAL}, None),
        ({"processes": ("etcd",), "tcp": listening("*:2379"), "leftovers": ("/x",)}, {"is_ours": True}, None),
    ],
)
def test_each_fault_has_its_own_check(facts, others, expected):
    assert verdicts(subject(facts, **others)) == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("clocks", "expected"),
    [
        ([(600, 600), (0, 0), (0, 0)], [["clock error"], [], []]),
        ([(-600, -600), (0, 0)], [["clock error"], []]),
        ([(5, 5), (0, 0), (0, 0)], [["clock warning"], [], []]),
        ([(-50, 40), (0, 0), (0, 0)], [[], [], []]),
        ([(600, 600), (600, 600)], [[], []]),
        ([(-4000, -4000)], [["clock error"]]),
    ],
)
def test_skew_is_blamed_on_the_odd_host_and_never_on_a_slow_link(clocks, expected):
    peers = {str(n): subject(clock=clock).host for n, clock in enumerate(clocks)}
    assert [verdicts(replace(subject(), host=host, peers=peers)) for host in peers.values()] == expected


def test_only_real_peers_try_a_port():
    cluster = config()
    tried = {(f.source[-1], f.target[-1], f.port.number) for f in ports.flows(cluster, cluster.nodes)}
    assert {flow for flow in tried if flow[2] != 8472} == {
        *(("1", "2", port) for port in (2379, 2380, 10250)),
        *(("2", "1", port) for port in (2379, 2380, 6443)),
        ("1", "3", 10250),
        ("3", "1", 6443),
    }


def test_a_workers_api_proxy_is_not_taken_for_an_api_server():
    host = subject({"tcp": listening("127.0.0.1:6443", "192.0.2.1:2379", "*:10250")}).host
    assert [host.serves(port) for port in (6443, 2379, 10250)] == [False, True, True]


def test_probes_grow_with_the_nodes_and_not_their_square():
    cluster = config([ROLES[0], *[["worker"]] * 200])
    assert len(list(ports.flows(cluster, cluster.nodes))) == 2 * 200 + 2 * 201


@pytest.mark.parametrize("name", ["clok", "foreign", "ssh"])
def test_only_known_checks_can_be_skipped(name):
    with pytest.raises(InputError, match=name):
        findings.skipped([f"clock,{name}"])


def commands(of, firewall=False):
    lines = [line for repair in repairs(of, Choices(open_firewall=firewall)) for line in repair.commands]
    subprocess.run(["sh", "-n"], input="\n".join(lines), text=True, check=True)
    return "\n".join(lines)


def test_a_fit_host_needs_no_command_and_a_firewall_is_touched_only_on_request():
    assert commands(subject({"ufw_enabled": True})) == ""
    opening = commands(subject({"ufw_enabled": True}), firewall=True).splitlines()
    assert "ufw allow proto tcp from 192.0.2.2 to any port 2379,2380,10250,10243" in opening
    assert "ufw allow proto tcp from 192.0.2.3 to any port 10250,10243" in opening
    assert {"ufw allow 6443/tcp", "ufw allow 30000:32767/tcp"} <= set(opening)
    opening = commands(subject(FIREWALLD), firewall=True)
    assert "address=192.0.2.2 port port=2380" in opening and "address=192.0.2.3 port port=2380" not in opening


def test_a_users_name_stays_text():
    script = commands(subject(BARE | {"user": "o'ps"}, docker=NO_DOCKER))
    assert script.endswith("""usermod -aG docker 'o'"'"'ps'""")


def test_swap_lines_are_commented_out_once(tmp_path):
    fstab = tmp_path / "fstab"
    fstab.write_text("UUID=1 / ext4 defaults 0 1\n/swap.img\tnone\tswap\tsw 0 0\n")
    script = commands(subject({"swap": ("/swap.img",)}, settings=STRICT_SWAP))
    [edit] = [
        line.replace("/etc/fstab", str(fstab)) for line in script.splitlines() if line.startswith("sed")
    ]
    subprocess.run(["sh", "-c", f"{edit}; {edit}"], check=True)
    assert fstab.read_text() == "UUID=1 / ext4 defaults 0 1\n#/swap.img\tnone\tswap\tsw 0 0\n"


def containerd_finding(version, facts=(), **others):
    found = checks.judge(
        subject({"containerd_version": f"containerd x {version} abc"} | dict(facts), **others)
    )
    return found[0] if found else None


@pytest.mark.parametrize(
    ("version", "minor", "said"),
    [
        (
            "1.6.20~ds1",
            34,
            ["1.6.20 lets an image", "is past its end of life", "the 1.6.39", "from a bundle"],
        ),
        ("1.6.39", 34, ["CVE-2026-53488, fixed in 1.7.33", "end of life"]),
        ("1.7.24~ds1", 34, ["CVE-2026-53488", "end of life", "older than the 1.7.28"]),
        ("1.7.33", 34, ["1.7.33 is past its end of life"]),
        ("v2.0.10", 34, []),
        ("v2.0.10", 35, ["the 2.1.5"]),
        ("v2.1.9", 37, ["end of life", "the 2.2.0"]),
        ("v2.2.5", 36, ["2.2.5 is past its end of life"]),
        ("v2.3.2", 36, []),
        ("v2.4.0", 37, []),
    ],
)
def test_containerd_is_judged_by_its_series_and_its_patch(version, minor, said):
    finding = containerd_finding(version, minor=minor)
    assert bool(finding) == bool(said) and all(text in finding.message for text in said)


@pytest.mark.parametrize("floor", ["1.7.33", "2.0.10", "2.1.9", "2.2.5", "2.3.2"])
def test_containerd_below_a_security_floor_is_named_unless_its_package_has_the_fix(floor):
    series, _, patch = floor.rpartition(".")
    below, backport = f"{series}.{int(patch) - 1}", {"containerd_advisories": ("CVE-2026-53488",)}
    finding = containerd_finding(below, is_ours=True)
    assert finding.level == "warning" and f"CVE-2026-53488, fixed in {floor}" in finding.message
    assert "CVE" not in f"{containerd_finding(floor)} {containerd_finding(below, backport)}"
    assert "CVE" in containerd_finding(below, backport | {"containerd": "/usr/local/bin/containerd"}).message


@pytest.mark.parametrize(
    ("facts", "others", "remedy"),
    [
        ({}, {}, "`kdeploy prepare` installs Docker's current packages."),
        ({}, {"docker": replace(DOCKER, runs_containers=True)}, "has no running containers"),
        ({}, {"is_ours": True}, "--stage-upgrade` and then `kdeploy reboot 192.0.2.1 --run"),
        (
            {"containerd": "/usr/local/bin/containerd"},
            {},
            "Replace /usr/local/bin/containerd with containerd 2.3.2",
        ),
        ({"os": ("arch",)}, {"is_ours": True}, "Replace"),
    ],
)
def test_the_remedy_for_an_old_containerd_suits_the_host(facts, others, remedy):
    assert remedy in containerd_finding("1.7.28", facts, **others).remedy


@pytest.mark.parametrize(
    ("running", "other_way"),
    [
        (None, ', or set `kubernetes_version: "1.34"`, which is past its end of life.'),
        (Version(1, 34, 3), ', or stay on the cluster\'s version with `kubernetes_version: "1.34"`.'),
        (Version(1, 35, 0), "."),
    ],
)
def test_a_cgroup_v1_host_is_told_both_ways_forward(running, other_way):
    [finding] = checks.judge(subject({"cgroup": "tmpfs"}, minor=35, running=running))
    assert finding.remedy.endswith(f"`systemd.unified_cgroup_hierarchy=1`){other_way}")


@pytest.mark.parametrize(
    ("rules", "level"),
    [
        ("", "warning"),
        ("default zone public\npublic\n  interfaces: eth0\n  services: ssh", "error"),
        ("default zone public\ntrusted\n  sources: 10.42.0.0/16 10.43.0.0/16", "warning"),
        ("default zone public\ntrusted\n  sources: 10.42.1.0/24", "error"),
        ("default zone public\n  services: ssh kube-apiserver", "warning"),
        ("default zone trusted", "warning"),
        ("Default: deny (incoming), allow (outgoing)\n22 ALLOW IN Anywhere", "error"),
        ("Default: deny (incoming)\n6443/tcp DENY IN Anywhere", "error"),
        ("Default: deny (incoming)\n6000:7000/tcp ALLOW IN Anywhere", "warning"),
    ],
)
def test_a_firewall_is_an_error_once_it_is_seen_to_shut_pods_out(rules, level):
    assert verdicts(subject(FIREWALLD, firewall_rules=rules)) == [f"firewall {level}"]

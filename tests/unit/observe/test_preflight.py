import subprocess
from dataclasses import replace

import pytest

from kdeploy.catalogue import Version
from kdeploy.config import ClusterConfig
from kdeploy.features.hosts.repairs import repairs
from kdeploy.model import findings
from kdeploy.observe.preflight import checks, ports
from kdeploy.observe.preflight.fitness import DockerSeen, Fitness
from kdeploy.support.errors import InputError, KdeployError

FIT = {
    "ip": "192.0.2.1",
    "device": "eth0",
    "systemd": "yes",
    "containerd_version": "containerd github.com/containerd/containerd/v2 v2.2.0 abc",
    "cgroup": "cgroup2fs",
    "controllers": "cpuset cpu io memory pids",
    "nameservers": "192.0.2.53",
    "disks": "90000000 /;",
    "os": "debian",
    "uid": "1000",
    "user": "ops",
    "groups": "ops docker",
    "dockerd": "/usr/bin/dockerd",
    "docker_cli": "/usr/bin/docker",
    "docker_unit_known": "yes",
    "docker_unit": "enabled active",
}
BARE = dict.fromkeys(("dockerd", "docker_cli", "docker_unit_known", "docker_unit", "groups"), "")
DOCKER, NO_DOCKER = DockerSeen("26.1.5+dfsg1"), KdeployError("no docker")
ROLES = (["etcd", "controlplane", "worker"], ["etcd"], ["worker"])
CANAL = {"network": {"plugin": "canal"}}
ON_ETH1 = {"network": {"plugin": "flannel", "options": {"flannel_iface": "eth1"}}}
KVM64 = {"architecture": "x86_64", "cpu_model": "Common KVM processor", "cpu_flags": "fpu sse2 pni cx16"}
STRICT_SWAP = {"services": {"kubelet": {"fail_swap_on": True}}}
EXTERNAL = {"services": {"etcd": {"external_urls": ["https://192.0.2.9:2379"]}}}


def config(roles=ROLES, **settings):
    nodes = [{"address": f"192.0.2.{n}", "role": role} for n, role in enumerate(roles, 1)]
    return ClusterConfig.model_validate({"nodes": nodes, "network": {"plugin": "static"}} | settings)


def subject(values=(), docker=DOCKER, settings=(), minor=34):
    cluster, host = config(**dict(settings)), Fitness(FIT | dict(values), docker)
    return checks.Subject(cluster, Version(1, minor, 0), cluster.nodes[0], host, {"192.0.2.1": host})


def verdicts(of):
    return [f"{finding.check} {finding.level}" for finding in checks.judge(of)]


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        (subject(), None),
        (subject({"systemd": ""}), "systemd error"),
        (subject({"missing_tools": "iptables"}), "tools error"),
        (subject({"device": ""}), "tools error"),
        (subject(docker=NO_DOCKER), "docker error"),
        (subject(docker=replace(DOCKER, rootless=True)), "docker error"),
        (subject(docker=DockerSeen("19.03.15")), "docker-version error"),
        (subject(docker=DockerSeen("20.10.5")), None),
        (subject({"containerd_version": "containerd containerd.io 1.4.13 9cc"}), "containerd-version error"),
        (subject({"containerd_version": "containerd x 1.7.24~ds1"}, minor=36), "containerd-version warning"),
        (subject({"snap_docker": "yes"}), "snap-docker error"),
        (subject({"controllers": "cpuset cpu pids"}), "cgroups error"),
        (subject({"cgroup": "tmpfs"}, minor=35), "cgroups error"),
        (replace(subject({"cgroup": "tmpfs"}, minor=36), running=Version(1, 35, 0)), "cgroups warning"),
        (subject({"missing_modules": "vxlan"}), "modules error"),
        (subject({"missing_modules": "vxlan"}, settings={"network": {"plugin": "calico"}}), None),
        (subject(KVM64), None),
        (subject(KVM64, settings=CANAL), "processor error"),
        (subject(KVM64 | {"cpu_flags": "cx16 lahf_lm popcnt pni ssse3 sse4_1 sse4_2"}, settings=CANAL), None),
        (subject(KVM64 | {"architecture": "aarch64"}, settings=CANAL), None),
        (subject({"addressed_links": "eth0=1500"}, settings=ON_ETH1), "interface error"),
        (subject({"addressed_links": "eth0=1500 eth1=9000"}, settings=ON_ETH1), None),
        (subject({"tcp": "127.0.0.1:9099 ;"}, settings=CANAL), "ports-free error"),
        (subject({"swap": "/swapfile"}), None),
        (subject({"boot_swap": "/swapfile"}, settings=STRICT_SWAP), "swap error"),
        (subject({"disks": "90000000 /;1000000 /var;"}), "disk error"),
        (subject({"disks": "4000000 /;"}), "disk warning"),
        (subject({"tcp": "[::]:6443 ;*:22 ;"}), "ports-free error"),
        (subject({"tcp": "*:16443 ;", "udp": "*:6443 ;"}), None),
        (subject({"udp": "0.0.0.0:8472 ;"}), "ports-free error"),
        (subject({"udp": "0.0.0.0:8472 ;", "links": "eth0 kdeploy-vxlan"}), None),
        (subject({"tcp": "*:80 nginx;"}), "ports-free warning"),
        (subject({"tcp": "192.0.2.1:2379 systemd-socket-;", "udp": "192.0.2.1:8472 cat;"}), None),
        (subject({"nameservers": "127.0.0.1"}), "resolv-conf error"),
        (
            subject({"nameservers": "127.0.0.1"}, settings={"dns": {"upstreamnameservers": ["192.0.2.5"]}}),
            None,
        ),
        (subject({"leftovers": "/etc/cni/net.d/10-calico.conflist"}), "leftovers error"),
        (subject({"leftovers": "/var/lib/etcd/member"}), "leftovers warning"),
        (subject({"selinux": "1"}), "selinux warning"),
        (subject({"firewall": "ufw"}), "firewall warning"),
        (subject(settings={"proxy": {"https": "proxy.example.com:3128"}}), "proxy warning"),
        (subject({"units": "k3s"}), "foreign error"),
        (subject(docker=replace(DOCKER, strangers=("kubelet",))), "foreign error"),
        (subject({"processes": "kubelet etcd"}), None),
        (subject({"units": "etcd"}, settings=EXTERNAL), None),
        (subject({"identity": "c h", "processes": "etcd", "tcp": "*:2379 ;", "leftovers": "/x"}), None),
    ],
)
def test_each_fault_has_its_own_check(host, expected):
    assert verdicts(host) == ([expected] if expected else [])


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
    peers = {str(n): Fitness(FIT, DOCKER, clock) for n, clock in enumerate(clocks)}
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
    host = Fitness(FIT | {"tcp": "127.0.0.1:6443 ;192.0.2.1:2379 ;*:10250 ;"}, DOCKER)
    assert [host.serves(port) for port in (6443, 2379, 10250)] == [False, True, True]


def test_probes_grow_with_the_nodes_and_not_their_square():
    cluster = config([ROLES[0], *[["worker"]] * 200])
    assert len(list(ports.flows(cluster, cluster.nodes))) == 2 * 200 + 2 * 201


@pytest.mark.parametrize("name", ["clok", "foreign", "ssh"])
def test_only_known_checks_can_be_skipped(name):
    with pytest.raises(InputError, match=name):
        findings.skipped([f"clock,{name}"])


def commands(of, firewall=False):
    lines = [line for repair in repairs(of, open_firewall=firewall) for line in repair.commands]
    subprocess.run(["sh", "-n"], input="\n".join(lines), text=True, check=True)
    return "\n".join(lines)


def test_a_fit_host_needs_no_command_and_a_firewall_is_touched_only_on_request():
    assert commands(subject({"firewall": "ufw"})) == ""
    opening = commands(subject({"firewall": "ufw"}), firewall=True).splitlines()
    assert "ufw allow proto tcp from 192.0.2.2 to any port 2379,2380,10250" in opening
    assert "ufw allow proto tcp from 192.0.2.3 to any port 10250" in opening
    assert {"ufw allow 6443/tcp", "ufw allow 30000:32767/tcp"} <= set(opening)
    opening = commands(subject({"firewall": "firewalld"}), firewall=True)
    assert "address=192.0.2.2 port port=2380" in opening and "address=192.0.2.3 port port=2380" not in opening


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        ("ubuntu debian", "install docker.io"),
        ("rocky rhel centos fedora", "/centos/$releasever"),
        ("rhel fedora", "/rhel/gpg"),
    ],
)
def test_docker_comes_from_the_systems_own_source(system, expected):
    script = commands(subject(BARE | {"os": system, "user": "o'ps"}, NO_DOCKER))
    assert expected in script and script.endswith("""usermod -aG docker 'o'"'"'ps'""")


def test_an_unknown_system_is_named():
    with pytest.raises(KdeployError, match="on arch"):
        commands(subject(BARE | {"os": "arch"}, NO_DOCKER))


def test_swap_lines_are_commented_out_once(tmp_path):
    fstab = tmp_path / "fstab"
    fstab.write_text("UUID=1 / ext4 defaults 0 1\n/swap.img\tnone\tswap\tsw 0 0\n")
    script = commands(subject({"swap": "/swap.img"}, settings=STRICT_SWAP))
    [edit] = [
        line.replace("/etc/fstab", str(fstab)) for line in script.splitlines() if line.startswith("sed")
    ]
    subprocess.run(["sh", "-c", f"{edit}; {edit}"], check=True)
    assert fstab.read_text() == "UUID=1 / ext4 defaults 0 1\n#/swap.img\tnone\tswap\tsw 0 0\n"


@pytest.mark.parametrize(
    ("version", "minor", "said", "advised"),
    [
        ("1.6.20~ds1", 34, ["1.6.20 is out of support", "the 1.6.39", "from a bundle"], "1.7.28"),
        ("1.6.39", 34, ["1.6.39 is out of support"], "1.7.28"),
        ("1.7.24~ds1", 33, None, None),
        ("1.7.24~ds1", 34, ["1.7.24 is older than the 1.7.28"], "1.7.28"),
        ("v2.0.6", 35, ["the 2.1.5"], "2.1.5"),
        ("v2.1.9", 37, ["the 2.2.0"], "2.2.0"),
        ("v2.3.0", 34, None, None),
    ],
)
def test_containerd_is_judged_by_its_patch(version, minor, said, advised):
    found = checks.judge(subject({"containerd_version": f"containerd x {version} abc"}, minor=minor))
    assert len(found) == bool(said)
    for finding in found:
        assert all(text in finding.message for text in said) and advised in finding.remedy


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
    on = subject({"firewall": "firewalld"})
    assert verdicts(replace(on, host=replace(on.host, firewall_rules=rules))) == [f"firewall {level}"]

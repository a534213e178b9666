"""The scripts behind the checks, run in a real shell and read by their real readers."""

import gzip
import socket
import time

from kdeploy.clients.scripts import ask_as_user
from kdeploy.config import ClusterConfig
from kdeploy.desired import layout
from kdeploy.engine.vip_check import VipOutput
from kdeploy.observe.preflight import reach
from kdeploy.observe.preflight.reading import read_fitness, read_peer
from tests.unit.observe.local_host import ADDRESS, PATHS
from tests.unit.observe.mutants import runs

SOCKETS = """case $2 in
  --tcp) echo 'LISTEN 0 128 0.0.0.0:22 0.0.0.0:*'; echo 'LISTEN 0 511 *:80 *:* users:(("nginx: main",pid=7,fd=6))' ;;
  --udp) echo 'UNCONN 0 0 0.0.0.0:8472 0.0.0.0:*' ;;
esac"""


def assert_reports(host, **wanted):
    facts = read_fitness(host, ADDRESS, PATHS).facts
    assert {key: getattr(facts, key) for key in wanted} == wanted


@runs("host/fitness", "host/yes-no")
def test_a_fit_host_reports_what_it_has(host):
    assert_reports(
        host,
        uid=1000,
        user="ops",
        groups=("ops", "docker"),
        os=("debian",),
        os_codename="trixie",
        kernel="6.12.0-1.x86_64",
        systemd=True,
        missing_tools=(),
        dockerd="/bin/dockerd",
        docker_cli="/bin/docker",
        units=(("docker", "active", "enabled"),),
        firewall=None,
        links=("eth0", "eth1"),
        cgroup="cgroup2fs",
        controllers=("cpuset", "cpu", "io", "memory", "pids"),
        missing_modules=(),
        swap=(),
        boot_swap=(),
        disks=((90000000, "/"),),
        cpu_model="Common KVM processor",
        cpu_flags=("fpu", "sse2", "pni", "cx16"),
        selinux_enforcing=False,
        leftovers=(),
        hides_leftovers=False,
    )


@runs("host/fitness", "host/leftovers")
def test_an_unfit_host_reports_each_fault(host):
    host.uninstall("iptables", "flock", "dockerd")
    host.install("modprobe", '[ "$2" != vxlan ]')
    host.set_units(docker=("inactive", "disabled"), k3s=("activating", ""), etcd=("inactive", "disabled"))
    host.path("/sys/fs/cgroup/cgroup.controllers").unlink()
    host.write("/proc/cgroups", "#subsys_name hierarchy num_cgroups enabled\ncpu 1 1 1\nmemory 0 1 0\n")
    host.write("/proc/swaps", "Filename\tType\n/swapfile\tfile\n")
    host.write(
        "/etc/fstab", "/dev/a none swap sw 0 0\n#/dev/b none swap sw 0 0\n/dev/c none swap noauto 0 0\n"
    )
    host.write("/proc/7/comm", "kubelet\n")
    host.write("/sys/fs/selinux/enforce", "1")
    host.write("/var/lib/kdeploy/waiting-images/1.names", "example.com/a:1\n")
    for path in (
        "/snap/bin/docker",
        "/run/systemd/generator/swap.target.wants/dev-zram0.swap",
        "/etc/cni/net.d/10-calico.conflist",
        "/etc/cni/net.d/87-podman.conflist",
    ):
        host.write(path)
    assert_reports(
        host,
        missing_tools=("iptables", "flock"),
        has_only_snap_docker=True,
        foreign_units=["k3s"],
        processes=("kubelet",),
        controllers=("cpu",),
        missing_modules=("vxlan",),
        swap=("/swapfile",),
        boot_swap=("/dev/a", "dev-zram0.swap"),
        waiting_images=("example.com/a:1",),
        selinux_enforcing=True,
        leftovers=("/etc/cni/net.d/10-calico.conflist",),
    )


@runs("host/fitness")
def test_a_host_reports_its_docker_packages_and_the_fixes_that_containerds_names(host):
    host.install("dpkg-query", "echo installed docker.io; echo config-files docker-ce")
    host.install("rpm", "echo '- Fix CVE-2025-1'")
    assert_reports(host, debian_packages=("docker.io",), containerd_backports=("CVE-2025-1",))
    changelog = b"    - Do not pass on image labels. CVE-2026-53488\n"
    host.write("/usr/share/doc/containerd/changelog.Debian.gz").write_bytes(gzip.compress(changelog))
    assert_reports(host, containerd_backports=("CVE-2026-53488",))


def test_a_host_without_iproute2_or_docker_can_still_be_read(host):
    host.uninstall("ip", "ss", "docker", "dockerd", "containerd", "systemctl", "modprobe")
    assert_reports(host, missing_tools=("ip", "ss"), device="", mtu=None, containerd_version="", units=())


@runs("host/peer", "host/listeners")
def test_a_peer_reports_its_ports_and_its_clock(host):
    host.install("ss", SOCKETS)
    host.install("date", f"echo {int(time.time()) + 86400}.%N")
    peer = read_peer(host, ADDRESS, may_be_nat=False)
    assert (peer.listener("tcp", 22), peer.listener("tcp", 80)) == ("", "nginx: main")
    assert (peer.listener("udp", 8472), peer.listener("tcp", 8472)) == ("", None)
    assert [round(bound / 86400) for bound in peer.clock] == [1, 1]


@runs("host/address")
def test_a_hosts_address_is_found_from_its_name_or_from_the_connection(host):
    def found(name, may_be_nat=False):
        facts = read_peer(host, name, may_be_nat=may_be_nat).facts
        return facts.ip, facts.device

    host.install("getent", "echo 127.0.1.1 STREAM; [ $2 = own-name ] || echo 198.51.100.1 STREAM")
    assert found("n1.example.com") == ("198.51.100.1", "eth1")
    assert found("own-name") == found("203.0.113.1", may_be_nat=True) == (ADDRESS, "eth0")
    assert found("203.0.113.1") == ("203.0.113.1", "")


@runs("host/firewall-rules")
def test_a_firewall_is_asked_for_its_rules(host):
    host.set_units(firewalld=("active", "enabled"))
    host.install(
        "firewall-cmd",
        "case $1 in --get-default-zone) echo public ;; --get-*) echo '  a=b' ;; *) false; esac",
    )
    assert read_fitness(host, ADDRESS, PATHS).firewall_rules == "default zone public\n  a=b"

    host.write("/etc/ufw/ufw.conf", "ENABLED=yes\n")
    host.install("ufw", "echo ERROR: You need to be root; false")
    unreadable = read_fitness(host, ADDRESS, PATHS)
    assert (unreadable.facts.firewall, unreadable.firewall_rules) == ("ufw", "")


@runs("host/probe")
def test_a_probe_tells_open_refused_and_silent_ports_apart(host):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with socket.socket(type=socket.SOCK_DGRAM) as receiver:
            receiver.bind(("127.0.0.1", 0))
            receiver.settimeout(0.2)
            places = [server.getsockname(), closed.getsockname()]
            outcomes = reach.probe(host, places, [(*receiver.getsockname(), "<token>")])
            assert outcomes == dict(zip(places, (reach.OPEN, "connection refused"), strict=True))
            receiver.sendto(b"end", receiver.getsockname())
            assert receiver.recv(100) == b"<token>\n"
        host.install("timeout", "exit 124")
        assert reach.probe(host, places[:1], []) == {places[0]: "no answer within 4 s"}
        host.uninstall("bash")
        assert reach.probe(host, places, []) == {}


@runs("host/vip-check")
def test_a_virtual_ip_is_looked_for_on_the_host_and_on_its_link(host):
    nodes = [{"address": ADDRESS, "role": ["etcd", "controlplane", "worker"]}]
    vip = ClusterConfig.model_validate({"nodes": nodes, "api_vip": {"address": "192.0.2.9"}}).api_vip

    def look():
        values = {"docker": "docker", "container": "kube-vip", "helper": "busybox", "path": layout.HOST_PATH}
        return ask_as_user(host, VipOutput, vip=vip, internal_address="n1", **values)

    host.install(
        "ip",
        """case $* in
          *"to 192.0.2.1/32") echo 3: eth0 inet 192.0.2.1/24 ;;
          *"to 198.51.100.1/32") echo 2: eth1 inet 198.51.100.1/24 ;;
          *"to 192.0.2.9/32") [ -z "${HOLDS:-}" ] || echo 3: eth0 inet 192.0.2.9/32 ;;
          *"match 192.0.2.9 dev eth0 "*) echo 192.0.2.0/24 proto kernel ;;
        esac""",
    )
    host.install("docker", "[ $1 = run ] && echo 'Unicast reply from 192.0.2.9 [02:00:00:00:00:09] 0.1ms'")
    assert look() == VipOutput("eth0", True, False, False, "02:00:00:00:00:09")

    host.install("getent", "echo 198.51.100.1 STREAM")
    host.install("docker", "echo '[manager --address=192.0.2.9 --arp]'")
    host.environment["HOLDS"] = "yes"
    assert look() == VipOutput("eth1", False, True, True, "")


@runs("host/fitness")
def test_an_installation_that_was_cut_short_shows(host):
    host.install("dpkg-query", "echo installed; echo config-files")
    assert_reports(host, has_unfinished_packages=False)
    host.install("dpkg-query", "echo installed; echo half-installed")
    assert_reports(host, has_unfinished_packages=True)

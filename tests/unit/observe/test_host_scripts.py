"""The scripts that observe a host on every run, run in a real shell and read by their real readers."""

import hashlib
import os
import resource
import socket
from dataclasses import replace

from kdeploy.catalogue import Version
from kdeploy.clients.https import TlsIdentity
from kdeploy.clients.scripts import ask_as_user
from kdeploy.config import Node
from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.model.observed import Facts, Identity
from kdeploy.observe import installed, pod_network, stray_host
from kdeploy.observe.host import observe_host, with_pod_images
from kdeploy.observe.outputs import AnswersOutput
from kdeploy.pki.certificates import KeyPair
from kdeploy.pki.kubeconfig import kubeconfig
from tests.unit.features.airgap.servers import serving
from tests.unit.observe.local_host import ADDRESS, PATHS
from tests.unit.observe.mutants import runs

KUBELET_ID = "ab" * 32
HEADER = (
    '{"format": 2, "cluster_id": "c1", "generation": 3, "revisions": ["r"], '
    r'"writer": {"user": "CORP\\nina", "machine": "m", "command": "up", "time": "2026-01-01T00:00:00Z"}}'
)
# Docker, with a kubelet of ours that lends its container. `system dial-stdio` answers each request.
DOCKER = f"""reply() {{ printf 'HTTP/1.1 %s X\\r\\nContent-Length: %s\\r\\n\\r\\n%s' "$1" "${{#2}}" "$2"; }}
[ "$3" != exec ] || exec sh
reply 200 '[{{"Id": "{KUBELET_ID}", "Names": ["/kubelet"], "State": "running",
  "Labels": {{"{layout.SPEC_LABEL}": "s"}}}}]'
reply 200 []
for _ in {" ".join(COMPONENTS)}; do reply 404 {{}}; done"""


def observe(host):
    return observe_host(host, Node.model_validate({"address": ADDRESS, "role": ["worker"]}), PATHS)


@runs("host/facts")
def test_a_host_reports_its_facts(host):
    host.write(layout.IDENTITY, "c1 h1")
    assert observe(host).facts == Facts(
        ip=ADDRESS,
        identity=Identity("c1", "h1"),
        machine="boot-1 net:[4026531840]",
        architecture="x86_64",
        mtu=1400,
        links={"eth0": 1400, "eth1": 9000},
        cores=4,
        memory=8000000 << 10,
        iptables_backend="nft",
        containerd="/bin/containerd",
        containerd_version=Version(2, 3, 4),
        device="eth0",
        ipv6_addresses=("fd00::5", "fd02::5"),
    )


def test_a_limited_host_with_a_stub_resolver_and_legacy_iptables_says_so(host):
    host.install("iptables", "echo 'iptables v1.8.11 (legacy)'")
    host.write("/proc/self/status", "CapBnd:\t000001fffeffffff\n")
    host.write("/etc/resolv.conf", "nameserver 127.0.0.53\n")
    host.write("/run/systemd/resolve/resolv.conf", "# No DNS servers known.\n")
    facts = observe(host).facts
    assert facts == replace(
        facts,
        identity=None,
        iptables_backend="legacy",
        may_raise_limits=False,
        open_files=min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 1048576),
        resolv_conf="/run/systemd/resolve/resolv.conf",
        has_nameservers=False,
    )


@runs("host/inventory", "host/survey")
def test_one_command_reads_a_nodes_files_and_containers(host):
    host.install("docker", DOCKER)
    host.write("/proc/7/cgroup", f"0::/system.slice/docker-{KUBELET_ID}.scope\n")
    host.write(layout.IDENTITY, "c1 h1\n")
    host.write(layout.STATE_HEADER, HEADER)
    host.write("/etc/kdeploy/etcd/a  key", "text").chmod(0o600)
    for name, check in (("host", "true"), ("runtime", "false")):
        host.write(f"/etc/kdeploy/{name}/applied", "d1-7\n")
        host.write(f"/etc/kdeploy/{name}/check", check)
        host.write(f"/etc/kdeploy/{name}/is-current", check)
    host.write("/etc/containerd/conf.d/a b.toml", "version = 3\n")
    host.write("/etc/containerd/conf.d/empty.toml")
    for path in ("etcd/member/snap/db", "etcd/member/wal/0.wal", "etcd-snapshots/one.tar.gz"):
        host.write(f"/var/lib/{path}")

    seen = observe(host)
    assert host.scripts_run == 1 and seen.runs("kubelet")
    owner = f"{os.getuid()}:{os.getgid()}"
    assert seen.files.get("/etc/kdeploy/etcd/a  key") == f"{hashlib.sha256(b'text').hexdigest()} 600 {owner}"
    assert seen.setups == {"host": "d1", "runtime": ""}
    assert seen.outdated_setups == {"runtime"}
    assert seen.revisions == {"host": 7}
    assert seen.state_copy.writer.user == r"CORP\nina"
    assert seen.facts.runtime_drop_ins == {
        "/etc/containerd/conf.d/a b.toml": {"version": 3},
        "/etc/containerd/conf.d/empty.toml": {},
    }
    assert (seen.has_etcd_data, seen.etcd_damage, seen.has_snapshots) == (True, "", True)


def test_an_empty_host_has_nothing_and_etcd_without_its_log_is_damaged(host):
    seen = observe(host)
    assert (seen.files, seen.setups, seen.state_copy, seen.facts.docker_proxy) == ({}, {}, None, {})
    assert (seen.has_etcd_data, seen.etcd_damage, seen.has_snapshots) == (False, "", False)
    host.write("/var/lib/etcd/member/snap/db")
    host.write("/var/lib/etcd/member/wal/0.tmp")
    assert observe(host).etcd_damage == "some of its files are gone"


@runs("host/docker-proxy")
def test_dockers_file_outranks_its_environment(host):
    host.write("/run/docker.pid", "7")
    host.write("/proc/7/environ", "LANG=C\0http_proxy=a\0https_proxy=b\0")
    host.write("/etc/docker/daemon.json", '{"proxies":\n  {"https-proxy": "c\\\\n"}}\n')
    assert observe(host).facts.docker_proxy == {"HTTP_PROXY": "a", "HTTPS_PROXY": r"c\n"}
    host.write("/etc/docker/daemon.json", '{"proxies": ')
    assert observe(host).facts.docker_proxy == {"HTTP_PROXY": "a", "HTTPS_PROXY": "b"}


@runs("host/answers")
def test_a_node_asks_its_own_ports_for_their_health(host):
    with serving("127.0.0.1", lambda _: (503, {}, b"")) as server:
        values = {"identity": layout.IDENTITY, "ports": [server.server_port]}
        assert ask_as_user(host, AnswersOutput, **values).answers == ()
        host.write(layout.IDENTITY, "c1 h1\n")
        assert ask_as_user(host, AnswersOutput, **values).answers == ((server.server_port, "503"),)


@runs("host/pod-image-list")
def test_the_pods_images_include_those_that_wait_to_be_imported(host):
    seen = observe(host)
    host.install("ctr", "echo example.com/a:1; echo example.com/b:1")
    host.write("/var/lib/kdeploy/waiting-images/1.names", "example.com/c:1\n")
    assert with_pod_images(host, seen, PATHS).pod_images == {f"example.com/{name}:1" for name in "abc"}
    host.install("systemctl", "exit 3")
    assert with_pod_images(host, seen, PATHS).pod_images == {"example.com/c:1"}


@runs("host/file-contents")
def test_files_are_read_whole(host):
    files = {"/etc/a b": "key=value\n row\n", "/etc/empty": "", "/etc/last": "x"}
    for path, content in files.items():
        host.write(path, content)
    assert installed.read_files(host, files) == files


SANDBOX = "cd" * 32
RULES = f"""-A FORWARD -m comment --comment "kubernetes forwarding rules" -j KUBE-FORWARD
-A PREROUTING -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT
-A OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A POSTROUTING -m comment --comment "kubernetes postrouting rules" -j KUBE-POSTROUTING
-A CNI-DN-0a1b -p tcp -m tcp --dport 80 -j DNAT --to-destination 10.42.0.5:8080
-A CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: kdeploy id: {SANDBOX}" -j CNI-DN-0a1b
-A KUBE-SERVICES -m addrtype --dst-type LOCAL -j KUBE-NODEPORTS
"""


@runs("host/pod-network-parts")
def test_a_host_says_which_rules_and_files_of_the_pod_network_it_has_lost(host):
    def losses(rules):
        host.install("iptables-save", f"cat <<'END'\n{rules}END")
        seen = observe(host)
        return not seen.has_service_rules, seen.lost_host_ports

    def without(word):
        return "".join(line for line in RULES.splitlines(keepends=True) if not line.startswith(f"-A {word}"))

    record = f"/var/lib/cni/results/kdeploy-{SANDBOX}-eth0"
    namespace = host.write("/var/run/netns/cni-1")
    host.write(record, f'{{"portMappings":[{{"HostPort":80}}],"sandbox":"{namespace}"}}')
    assert losses(RULES) == losses("# Table `nat' is incompatible, use 'nft' tool.\n") == (False, ())
    assert losses(without("KUBE-SERVICES")) == losses(without("FORWARD")) == (True, ())
    assert losses(without("CNI-HOSTPORT-DNAT")) == (False, (record,))
    assert losses("") == (True, (record,))
    namespace.unlink()
    assert losses("") == (True, ())
    host.install("iptables-save", "exit 1")
    assert observe(host).has_service_rules

    host.write("/etc/cni/net.d/10-emptied.conflist")
    assert not observe(host).has_cni_config
    host.write("/etc/cni/net.d/10-canal.conflist", "{}")
    for name, content in (("calico", "program"), ("emptied", "")):
        host.write(f"/opt/cni/bin/{name}", content).chmod(0o755)
    assert (observe(host).has_cni_config, observe(host).cni_programs) == (True, {"calico"})


@runs("host/tunnels")
def test_a_host_tells_an_answer_from_a_refusal_and_from_silence(host):
    with (
        serving("127.0.0.1", lambda _: (200, {}, b"")) as server,
        socket.create_server(("127.0.0.3", 0)) as mute,
    ):
        services = {"127.0.0.1": server.server_port, "127.0.0.2": server.server_port}
        outcomes = pod_network.try_from_host(host, ["127.0.0.3"], mute.getsockname()[1], services, 1)
    assert outcomes == {"127.0.0.1": "answered", "127.0.0.2": "refused", "127.0.0.3": "failed"}


@runs("host/stray-host")
def test_a_host_without_a_state_says_whose_it_is(host):
    assert stray_host.read(host, PATHS).known_as is None
    host.install("docker", "echo c2 h2")
    assert stray_host.read(host, PATHS).known_as == Identity("c2", "h2")
    host.write(layout.IDENTITY, "c1 h1\n")
    host.write("/var/lib/etcd-snapshots/one.tar.gz")
    for name in ("etcd-ca.crt", "etcd.crt", "etcd.key"):
        host.write(f"/etc/kdeploy/etcd/{name}", f"{name} a\n")
    pair = KeyPair("cert\n", "key\n")
    host.write(
        "/etc/kdeploy/kubelet/kubeconfig", kubeconfig({"local": "https://x"}, "local", "ca\n", "u", pair)
    )
    found = stray_host.read(host, PATHS)
    assert (found.known_as, found.has_snapshots) == (Identity("c1", "h1"), True)
    assert stray_host._identity(found.kubelet_tls) == TlsIdentity("ca\n", "cert\n", "key\n")
    assert stray_host._identity(found.etcd_tls) == TlsIdentity(
        "etcd-ca.crt a\n", "etcd.crt a\n", "etcd.key a\n"
    )

"""What a simulated host answers to each fact-gathering script, built from the types that kdeploy reads."""

import hashlib
import re
import time
from dataclasses import fields

from benchmarks.fleet.services import SERVED
from benchmarks.fleet.world import File, Host
from kdeploy.desired import layout
from kdeploy.observe import outputs
from kdeploy.observe.preflight.fitness import Disk, FitnessOutput, Listener, Unit
from kdeploy.support.script_output import ScriptOutput

LOCK = f"{layout.RUN_DIR}/lock"


def printed(output: ScriptOutput) -> str:
    """Return the text that a script would print for this value."""
    lines = []
    for key in (field.name for field in fields(output)):
        match getattr(output, key):
            case bool(value):
                lines.append(f"{key}={'yes' if value else 'no'}")
            case tuple(items):
                lines.append(f"{key}=")
                lines += [f" {item if isinstance(item, str) else ' '.join(map(str, item))}" for item in items]
            case value:
                lines.append(f"{key}={'' if value is None else value}")
    return "\n".join(lines) + "\n"


def facts(host: Host) -> outputs.FactsOutput:
    return outputs.FactsOutput(
        ip=host.ip,
        device="eth0",
        addressed_links=(outputs.Link("eth0", 1500),),
        addresses=(host.ip,),
        ipv6=(),
        mtu=1500,
        identity=tuple(host.files.get(layout.IDENTITY, File(b"")).content.decode().split()),
        machine=host.name,
        architecture="x86_64",
        cores=8,
        memory_kib=32 << 20,
        iptables_version="iptables v1.8.11 (nf_tables)",
        containerd="/usr/bin/containerd",
        containerd_version="containerd containerd.io v2.3.4",
        capabilities="000001ffffffffff",
        open_files=524288,
        resolv_conf="/etc/resolv.conf",
        nameservers=("192.0.2.53",),
        now=int(time.time()),
    )


def fitness(host: Host) -> FitnessOutput:
    ports = [port for name, port in SERVED if host.runs(name) and name != layout.API_PROXY]
    return FitnessOutput(
        **vars(facts(host)),
        started=time.time(),
        tcp=tuple(Listener(f"*:{port}", "") for port in ports),
        udp=(),
        ended=time.time(),
        uid=1000,
        user="deploy",
        groups=("deploy", "docker"),
        os=("debian",),
        os_codename="trixie",
        kernel="6.12.48+deb13-amd64",
        systemd=True,
        missing_tools=(),
        dockerd="/usr/bin/dockerd",
        docker_cli="/usr/bin/docker",
        debian_packages=("docker-ce", "docker-ce-cli"),
        containerd_advisories=(),
        docker_snap=False,
        units=(Unit("docker", "active", "enabled"),),
        ufw_enabled=False,
        processes=(),
        links=("eth0", "lo"),
        cgroup="cgroup2fs",
        controllers=("cpu", "cpuset", "memory", "pids"),
        missing_modules=(),
        swap=(),
        boot_swap=(),
        disks=(Disk(100 << 20, "/"),),
        cpu_model="",
        cpu_flags=(),
        waiting_images=(),
        selinux_enforcing=False,
        leftovers=(),
        hides_leftovers=False,
        has_unfinished_packages=False,
    )


def answers(host: Host, script: str) -> outputs.AnswersOutput:
    asked = found[1].split() if (found := re.search(r"done' answers ([\d ]+)", script)) else ()
    ports = (port for name, port in SERVED if host.runs(name) and str(port) in asked)
    return outputs.AnswersOutput(
        tuple(outputs.Answer(port, "400" if port == layout.API_PORT else "200") for port in ports)
    )


def inventory(host: Host) -> outputs.InventoryOutput:
    files = {path: file for path, file in host.files.items() if path != LOCK}
    return outputs.InventoryOutput(
        proxy_variables=(),
        daemon_json="",
        has_etcd_data=host.runs(layout.ETCD),
        has_etcd_files=host.runs(layout.ETCD),
        has_snapshots=False,
        live_containers=tuple(name for name in host.containers if host.runs(name)),
        runtime_drop_ins=(),
        file_modes=tuple(
            outputs.FileMode(f"{file.mode:o}", file.owner, path) for path, file in files.items()
        ),
        file_sums=tuple(
            outputs.FileSum(hashlib.sha256(file.content).hexdigest(), path) for path, file in files.items()
        ),
        state_header=files.get(layout.STATE_HEADER, File(b"")).content.decode(),
        setups=tuple(
            outputs.AppliedSetup(path.split("/")[-2], file.content.decode())
            for path, file in files.items()
            if path.endswith("/applied")
        ),
        outdated_setups=(),
        has_service_rules=host.runs(layout.KUBE_PROXY),
        lost_host_ports=(),
        has_cni_config=host.runs(layout.KUBELET),
        cni_programs=("flannel",),
    )

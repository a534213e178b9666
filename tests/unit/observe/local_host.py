"""A host that is a temporary directory. Its scripts run in a real shell, without root and without the lab.

A script's absolute paths are moved into the directory, and moved back in what it prints. Text tools are the
machine's own. Programs that would ask the kernel or a daemon are shims, which print what the real ones do.
"""

import re
import shutil
import subprocess
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from kdeploy.clients.host import Host
from kdeploy.clients.root_shell import RootShell
from kdeploy.clients.ssh.connection import CommandResult
from kdeploy.desired import layout
from kdeploy.observe.preflight.reading import read_fitness
from kdeploy.support.errors import KdeployError

ADDRESS = "192.0.2.1"
PATHS = layout.DataPaths("/")
_TOOLS = """awk base64 bash cat chmod cut date dd find grep gzip head ls mkdir mv readlink rm sed sh sha256sum sort tail
    timeout tr xargs"""
_ABSOLUTE_PATH = re.compile(r"(?<![\w/.}*-])(?=/(etc|host|opt|proc|run|snap|sys|usr/lib|usr/share|var)\b)")

# Lines that iproute2 has printed.
_ADDRESSES = r"""2: eth1    inet 198.51.100.1 peer 198.51.100.2/32 scope global eth1\       valid_lft forever
2: eth1    inet6 fd01::1/64 scope global nodad \       valid_lft forever
3: eth0    inet 192.0.2.1/24 scope global eth0\       valid_lft forever
3: eth0    inet 192.0.2.6/24 scope global secondary eth0:x\       valid_lft forever
3: eth0    inet6 fd02::eff:bf64:9f70:dca/64 scope global temporary dynamic \       valid_lft 172800sec
3: eth0    inet6 fd02::5/64 scope global nodad mngtmpaddr \       valid_lft forever
3: eth0    inet6 fd00::6/64 scope global nodad deprecated \       valid_lft forever
3: eth0    inet6 fd00::5/64 scope global nodad \       valid_lft forever
"""
_FILES = {
    "/etc/os-release": "ID=debian\nVERSION_ID=13\nVERSION_CODENAME=trixie\n",
    "/etc/resolv.conf": "search example.com\nnameserver 192.0.2.53\n",
    "/proc/cpuinfo": "model\t\t: 6\nmodel name\t: Common KVM processor\nflags\t\t: fpu sse2 pni cx16\n\n" * 2,
    "/proc/filesystems": "nodev\toverlay\n",
    "/proc/meminfo": "MemTotal:        8000000 kB\nMemFree:          100000 kB\n",
    "/proc/self/status": "Name:\tawk\nCapBnd:\t000001ffffffffff\n",
    "/proc/swaps": "Filename\tType\tSize\tUsed\tPriority\n",
    "/proc/sys/kernel/random/boot_id": "boot-1\n",
    "/proc/sys/net/bridge/bridge-nf-call-iptables": "1\n",
    "/run/systemd/system/.keep": "",
    "/sys/class/net/eth0/mtu": "1400\n",
    "/sys/class/net/eth1/mtu": "9000\n",
    "/sys/fs/cgroup/cgroup.controllers": "cpuset cpu io memory pids\n",
}
_PROGRAMS = {
    "containerd": "echo containerd containerd.io v2.3.4 1c4457e",
    "df": """shift; echo Filesystem 1024-blocks Used Available Capacity Mounted on
        for path; do [ ! -d "$path" ] || echo /dev/sda1 99000000 9000000 90000000 10% /; done""",
    "docker": "exit 1",
    "dockerd": "exit 1",
    "flock": "exit 1",
    "getconf": "echo 4",
    "getent": "exit 2",
    "id": "case $1 in -u) echo 1000 ;; -un) echo ops ;; -nG) echo ops docker ;; esac",
    "ip": f"cat <<'END'\n{_ADDRESSES}END",
    "iptables": "echo 'iptables v1.8.11 (nf_tables)'",
    "modprobe": "true",
    "ss": "true",
    "stat": "case $* in '-fc %T '*/sys/fs/cgroup) echo cgroup2fs ;; esac",
    "uname": "case $1 in -m) echo x86_64 ;; -r) echo 6.12.0-1.x86_64 ;; esac",
}


class LocalHost(Host):
    """It starts as a Debian host that is fit to be a node."""

    def __init__(self, directory: Path, shell: str = "sh"):
        self.directory, self._shell = directory, shutil.which(shell)
        self.environment = {"PATH": f"{directory}/bin", "SSH_CONNECTION": f"192.0.2.99 50000 {ADDRESS} 22"}
        self.scripts_run = 0
        ssh = SimpleNamespace(open=lambda: None, host_key="", run=self._run_as_user, start=self._start)
        super().__init__("n1", ssh, "/var/run/docker.sock", False, (), 60)
        self.root = _Root(self)
        client = SimpleNamespace(
            containers=lambda all: [],
            images=list,
            info=lambda: self.docker_info,
            inspect_container=lambda _: {"State": {"Status": "exited"}},
        )
        self.docker_info = {"ServerVersion": "26.1.5+dfsg1", "DockerRootDir": "/var/lib/docker"}
        self._docker = SimpleNamespace(info=client.info, call=lambda function: function(client))

        (directory / "bin").mkdir(parents=True)
        for tool in _TOOLS.split():
            (directory / "bin" / tool).symlink_to(shutil.which(tool))
        for path, content in _FILES.items():
            self.write(path, content)
        for name, body in _PROGRAMS.items():
            self.install(name, body)
        self.path("/proc/self/ns").mkdir()
        self.path("/proc/self/ns/net").symlink_to("net:[4026531840]")
        self.set_units(docker=("active", "enabled"))

    def path(self, on_host: str) -> Path:
        return self.directory / on_host.lstrip("/")

    def write(self, on_host: str, content: str = "") -> Path:
        path = self.path(on_host)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        return path

    def install(self, program: str, body: str) -> None:
        """Put a shell script on the host's PATH."""
        self.uninstall(program)
        self.write(f"/bin/{program}", f"#!/bin/sh\n{body}\n").chmod(0o755)

    def uninstall(self, *programs: str) -> None:
        for program in programs:
            self.path(f"/bin/{program}").unlink(missing_ok=True)

    def set_units(self, **states: tuple[str, str]) -> None:
        """Make `systemctl show` know these services, each with its ActiveState and UnitFileState."""
        blocks = [
            f"Id={name}.service\nLoadState=loaded\nActiveState={active}\nUnitFileState={enabled}\n"
            for name, (active, enabled) in states.items()
        ]
        blocks.append("Id=k0sworker.service\nLoadState=not-found\nActiveState=inactive\nUnitFileState=\n")
        self.install("systemctl", "cat <<'END'\n" + "\n".join(blocks) + "END")

    def run(self, script: str, stdin: bytes = b"") -> CommandResult:
        self.scripts_run += 1
        moved = _ABSOLUTE_PATH.sub(str(self.directory), script.replace(layout.HOST_PATH, "/BIN"))
        moved = moved.replace("/BIN", self.environment["PATH"])
        done = subprocess.run(
            [self._shell, "-c", moved], input=stdin, env=self.environment, capture_output=True
        )
        stdout = done.stdout.replace(bytes(self.directory), b"")
        return CommandResult(done.returncode, stdout, done.stderr.decode())

    def _run_as_user(self, command, stdin, timeout):
        assert command == "sh"
        return self.run(stdin.decode())

    def _start(self, script):
        replies = []
        stream = SimpleNamespace(
            settimeout=lambda _: None,
            sendall=lambda data: replies.append(self.run(script, data).stdout),
            recv=lambda _: replies.pop() if replies else b"",
        )
        return nullcontext(stream)


class _Root(RootShell):
    def __init__(self, host):
        super().__init__(host.name, host.ssh, host.docker_cli, "/var/run/docker.sock", (), host.timeout)
        self._host = host

    def run(self, script, **_):
        done = self._host.run(f"set -eu; export LC_ALL=C\n{script}")
        if done.status:
            raise KdeployError(done.stderr, code="host_command", node=self._host.name)
        return done.stdout.decode()


@cache
def fit_host():
    """What the real script reports of a host that is fit. Tests of the checks vary its fields."""
    with tempfile.TemporaryDirectory() as directory:
        return read_fitness(LocalHost(Path(directory)), ADDRESS, PATHS)

"""One lab host: systemd as PID 1 in namespaces of its own."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from kdeploy.lab import cache, cgroups, network
from kdeploy.lab.daemon import Daemon
from kdeploy.lab.machine import SYSTEM_PATH, run, wait_for
from kdeploy.support.errors import KdeployError
from kdeploy.support.templating import render

_NAMESPACES = ("--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup")
# The kubelet writes these unless they already hold its values, and they are machine-wide.
_KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


@dataclass(frozen=True)
class Host:
    """One lab host, which can be booted, powered off and entered."""

    workspace: Path
    number: int
    image: Path
    legacy_iptables: bool = False

    @property
    def name(self) -> str:
        return f"n{self.number}"

    @property
    def address(self) -> str:
        return network.host_address(self.number)

    @property
    def ipv6_address(self) -> str:
        return str(network.IPV6_SUBNET[0x10 + self.number])

    @property
    def disk(self) -> Path:
        """The directory that holds the host's own files."""
        return self.workspace / self.name

    @property
    def takes_preloaded_images(self) -> bool:
        """Whether its Docker reads the pre-loaded store. A bare host has no Docker, and a modern one another store."""
        return self.image.name == "docker"

    @property
    def running(self) -> bool:
        return self._daemon.pid is not None

    @property
    def network_namespace(self) -> str:
        """The path of its network namespace, for running one of this machine's programs there."""
        self.require_running()
        return f"/proc/{self._daemon.pid}/ns/net"

    @property
    def _daemon(self) -> Daemon:
        return Daemon(self.workspace, self.name)

    @property
    def _firmware(self) -> Daemon:
        """The process that boots the host again after it has rebooted itself."""
        return Daemon(self.workspace, f"{self.name}-firmware")

    @property
    def _reboot_pipe(self) -> Path:
        """A pipe, which the host writes to on its way into a reboot."""
        return self.disk / "reset"

    def command(self, *command: str) -> list[str]:
        """Return the command line that runs a command as root on the host, without using the network."""
        if not (pid := self._daemon.pid):
            raise KdeployError(
                "the host is off",
                code="lab_down",
                node=self.name,
                remedy=f"Run `kdeploy lab start {self.name}`.",
            )
        environment = (
            "/usr/bin/env",
            "-i",
            f"PATH={SYSTEM_PATH}",
            "HOME=/root",
            "LANG=C.UTF-8",
            "TERM=xterm",
        )
        return ["nsenter", f"--target={pid}", *_NAMESPACES, "--", *environment, *command]

    def require_running(self) -> None:
        """Raise if the host is off."""
        self.command()

    def boot(self) -> None:
        """Boot the host unless it runs, and wait until systemd has started every service or given up on it."""
        if self.running:
            return
        self.power_off()
        self._reboot_pipe.unlink(missing_ok=True)
        os.mkfifo(self._reboot_pipe)
        self._start()
        program = (sys.executable, "-m", "kdeploy.lab.firmware", self.workspace, str(self.number), self.image)
        script = 'while read -r _ <"$0"; do env "$@"; done'
        modules = f"PYTHONPATH={os.pathsep.join(sys.path)}"
        self._firmware.start(["sh", "-c", script, self._reboot_pipe, modules, *program], lambda: True)

    def finish_reboot(self) -> None:
        """Wait for a rebooting host to shut down, and boot it again."""
        wait_for(lambda: not self.running, f"{self.name} to shut down")
        self._cut_power()
        self._start()

    def _start(self) -> None:
        cache.delete(self.disk / "work")
        script = render(
            "lab/boot.sh.j2",
            host=self,
            hub=network.Hub(self.workspace).namespace,
            network=network,
            mac=f"02:6b:64:00:00:{self.number:02x}",
            hierarchies=cgroups.hierarchies(),
            sysctls=_KUBELET_SYSCTLS,
        )
        self._daemon.start(["sh", "-c", script], self._booted, _NAMESPACES)

    def _booted(self) -> bool:
        # Until then the namespaces still show the machine's own files.
        if "starting systemd" not in self._daemon.log.read_text(errors="replace"):
            return False
        state = run(*self.command("timeout", "5", "systemctl", "is-system-running", "--wait"), check=False)
        return state.strip() in ("running", "degraded")

    def power_off(self) -> None:
        """Kill the host at once, as a power cut would. It stays off."""
        self._firmware.kill()
        self._cut_power()

    def _cut_power(self) -> None:
        self._daemon.kill()
        network.Hub(self.workspace).unplug(self.name)

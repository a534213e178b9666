"""Tells whether a host has finished starting: its boot, cloud-init, and the package manager's work."""

from dataclasses import dataclass
from typing import NamedTuple

from kdeploy.clients.ssh import SshConnection
from kdeploy.desired import layout
from kdeploy.support.script_output import ScriptOutput

_CLOUD_INIT_UNITS = ("cloud-init-local", "cloud-init-network", "cloud-init", "cloud-config", "cloud-final")


class PackageLock(NamedTuple):
    """A lock of apt, dpkg, dnf or rpm, and the process that holds it."""

    path: str
    pid: str
    program: str
    """Empty if the SSH user may not know."""


class Obstacle(NamedTuple):
    """What a host is waited for."""

    condition: str
    """It completes "waiting for"."""
    status: str
    where_to_look: str
    """A command that shows more on the host."""


@dataclass(frozen=True)
class StartupOutput(ScriptOutput):
    """How far a host has come since it was switched on."""

    TEMPLATE = "host/startup.sh.j2"

    boot: str
    """It differs after each reboot."""
    is_claimed: bool
    """kdeploy has made it a node."""
    starting_units: tuple[str, ...]
    cloud_init_runs: bool
    seconds_to_shutdown: int | None
    system_state: str
    refuses_logins: bool
    """systemd lets only root in, as it does early in a boot and during a shutdown."""
    package_locks: tuple[PackageLock, ...]
    cloud_init_failed: bool

    @property
    def is_going_down(self) -> bool:
        return self.system_state == "stopping"

    def obstacle(self, seconds_left: float) -> Obstacle | None:
        """Return what the host is still busy with. A shutdown that is due after the wait has ended is ignored."""
        if self.is_going_down:
            return Obstacle("the host to reboot", "it is shutting down", "systemctl list-jobs")
        if self.seconds_to_shutdown is not None and self.seconds_to_shutdown < max(seconds_left, 1):
            return Obstacle("the host to reboot", "a shutdown is scheduled", "shutdown --show")
        stages = [unit for unit in _CLOUD_INIT_UNITS if f"{unit}.service" in self.starting_units]
        if stages or (self.cloud_init_runs and not self.is_claimed):
            status = f"{stages[0]}.service has not finished" if stages else "it is still running"
            return Obstacle("cloud-init", status, "cloud-init status --long")
        if self.refuses_logins and self.system_state in ("initializing", "starting"):
            return Obstacle(
                "the host to finish booting", "only root can log in so far", "systemctl list-jobs"
            )
        if "docker.service" in self.starting_units:
            return Obstacle("the host to finish booting", "Docker is starting", "journalctl -u docker")
        # On a node, routine updates hold these, and `up` installs no package there.
        if self.package_locks and not self.is_claimed:
            path, pid, program = self.package_locks[0]
            status = f"{program or 'a program'} (process {pid}) holds {path}"
            return Obstacle("the package lock", status, f"ps -f {pid}")
        return None


def read_startup(ssh: SshConnection, timeout: float) -> StartupOutput:
    """Ask a host how far it has come. That needs neither root nor Docker, and sends no secret."""
    script = StartupOutput.script(path=layout.HOST_PATH, identity=layout.IDENTITY)
    answer = ssh.run("sh", stdin=script.encode(), timeout=timeout)
    return StartupOutput.parse(answer.stdout.decode(errors="replace"), ssh.target.name, answer.stderr)

"""Keeps a lab's processes in cgroups of their own, so that all of them can be found and ended."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kdeploy.lab.machine import run, wait_for
from kdeploy.support.errors import KdeployError

_MOUNT = Path("/sys/fs/cgroup")
_KUBELET_NEEDS = {"cpu", "cpuset", "memory", "pids"}
_CALLER = "kdeploy-caller"


@dataclass(frozen=True)
class Hierarchy:
    """One mounted cgroup hierarchy, of version 1 or 2."""

    mount_point: str
    kind: str
    options: str
    current: Path
    """The cgroup that this process is in."""


def parse_hierarchies(mountinfo: str, membership: str) -> list[Hierarchy]:
    """Parse the texts of /proc/self/mountinfo and /proc/self/cgroup."""
    paths = {names: path for _, names, path in (line.split(":", 2) for line in membership.splitlines())}
    found = {}
    for line in mountinfo.splitlines():
        mount, _, filesystem = line.partition(" - ")
        root, mount_point = mount.split()[3:5]
        kind, options = filesystem.split()[0], set(filesystem.split()[-1].split(","))
        if kind not in ("cgroup", "cgroup2") or not Path(mount_point).is_relative_to(_MOUNT):
            continue
        for names, path in paths.items():
            matches = not names if kind == "cgroup2" else options.issuperset(names.split(","))
            if matches and Path(path).is_relative_to(root):
                current = Path(mount_point) / Path(path).relative_to(root)
                # cgroup2's options are machine-wide, and ignored inside a cgroup namespace.
                found[mount_point] = Hierarchy(mount_point, kind, names or "rw", current)
    return list(found.values())


def hierarchies() -> list[Hierarchy]:
    """Return the cgroup hierarchies that this process is in."""
    return parse_hierarchies(Path("/proc/self/mountinfo").read_text(), Path("/proc/self/cgroup").read_text())


def parents() -> list[Path]:
    """Return the caller's own cgroups, after making them ready to take children."""
    if not (_MOUNT / "cgroup.controllers").exists():
        return [hierarchy.current for hierarchy in hierarchies()]
    current = hierarchies()[0].current
    if current.name == _CALLER:
        return [current.parent]
    if Path("/run/systemd/system").is_dir():
        current = _delegated_scope()
    if missing := _KUBELET_NEEDS - set((current / "cgroup.controllers").read_text().split()):
        raise KdeployError(
            f"the cgroup {current} lacks the controllers {', '.join(sorted(missing))}",
            code="lab_unavailable",
            remedy="Run the lab on a machine or VM, or in a container that is given these controllers.",
        )
    # Below the root, version 2 hands controllers down only from a cgroup that holds no process itself.
    if (current / "cgroup.type").exists():
        (current / _CALLER).mkdir(exist_ok=True)
        for pid in (current / "cgroup.procs").read_text().split():
            with suppress(ProcessLookupError):
                (current / _CALLER / "cgroup.procs").write_text(pid)
    return [current]


def _delegated_scope() -> Path:
    """Move this process into a systemd scope whose cgroup it may manage, and return that cgroup.

    systemd owns a login's cgroup, and withholds controllers from it.
    """
    scope = f"kdeploy-{os.getpid()}.scope"
    manager = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")
    properties = f"3 PIDs au 1 {os.getpid()} Delegate b true TasksMax t {2**64 - 1}".split()
    run("busctl", "call", *manager, "StartTransientUnit", "ssa(sv)a(sa(sv))", scope, "fail", *properties, "0")
    wait_for(lambda: hierarchies()[0].current.name == scope, f"systemd to start {scope}")
    return hierarchies()[0].current


def create(group: Path) -> None:
    """Create a cgroup and its missing parents, each with its parent's controllers and CPU set."""
    if group.is_dir():
        return
    create(group.parent)
    group.mkdir()
    if (group / "cgroup.controllers").exists():
        # Beside version 1 hierarchies, version 2 only tracks processes.
        if (_MOUNT / "cgroup.controllers").exists():
            controllers = (group.parent / "cgroup.controllers").read_text().split()
            (group.parent / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))
        return
    for name in ("cpuset.cpus", "cpuset.mems"):
        if (group / name).exists():
            (group / name).write_text((group.parent / name).read_text())


def destroy(groups: list[Path]) -> None:
    """Kill every process in and below the cgroups, and remove them."""

    def kill_and_remove() -> bool:
        members = [Path(path) for group in groups for path, _, _ in os.walk(group, topdown=False)]
        for member in members:
            with suppress(OSError):
                for pid in map(int, (member / "cgroup.procs").read_text().split()):
                    # A process of another PID namespace is listed as 0.
                    if pid:
                        with suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGKILL)
                # On version 1, a paused container dies only once it is thawed.
                if (member / "freezer.state").exists():
                    (member / "freezer.state").write_text("THAWED")
        for member in members:
            with suppress(OSError):
                member.rmdir()
        return not any(group.exists() for group in groups)

    wait_for(kill_and_remove, "the lab's processes to end")

"""The machine that the lab runs on: whether it can, and how its tools are called."""

import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from kdeploy.support.errors import KdeployError

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_CAP_NET_ADMIN = 12
_CAP_SYS_ADMIN = 21
_CAP_SYS_RESOURCE = 24

Progress = Callable[[str], None]


def obstacle() -> str | None:
    """Return why the lab cannot run on this machine, or None if it can."""
    if platform.system() != "Linux":
        return f"the lab needs Linux namespaces, and this system is {platform.system() or sys.platform}"
    if platform.machine() not in _ARCHITECTURES:
        return f"the lab needs an amd64 or arm64 processor, and this one is {platform.machine()}"
    if os.geteuid() != 0:
        return "the lab needs root, to make namespaces, mounts and cgroups"
    if not all(map(_has_capability, (_CAP_NET_ADMIN, _CAP_SYS_ADMIN))):
        return "the lab needs CAP_SYS_ADMIN and CAP_NET_ADMIN, which an unprivileged container lacks"
    if Path("/proc/self/uid_map").read_text().split()[:3] != ["0", "0", "4294967295"]:
        return "the lab needs the machine's own root, and this is the root of a user namespace"
    return None


def may_lower_oom_scores() -> bool:
    """Return whether this process has the capability that lowering an OOM score needs."""
    return _has_capability(_CAP_SYS_RESOURCE)


def _has_capability(bit: int) -> bool:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return bool(int(status["CapEff"], 16) >> bit & 1)


def require_usable() -> None:
    """Raise if the lab cannot run on this machine."""
    if reason := obstacle():
        raise KdeployError(
            reason, code="lab_unavailable", remedy="Run it as root on a Debian or Ubuntu machine or VM."
        )


def architecture() -> str:
    """Return this machine's architecture, as images name it."""
    return _ARCHITECTURES[platform.machine()]


def run(*command: str | Path, stdin: str = "", check: bool = True) -> str:
    """Run a tool and return its standard output."""
    environment = os.environ | {"PATH": SYSTEM_PATH, "LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive"}
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, errors="replace", env=environment, umask=0o022
    )
    if check and done.returncode:
        raise KdeployError(
            f"`{' '.join(map(str, command))}` exited {done.returncode}:\n{tail(done.stdout + done.stderr)}",
            code="lab_failed",
            remedy="Fix the cause and run the command again.",
        )
    return done.stdout


def tail(text: str) -> str:
    """Return the last lines of a log, for an error message."""
    return "\n".join(text.strip().splitlines()[-15:])


def install_missing(packages: Mapping[str, str], progress: Progress) -> None:
    """Install each apt package whose mark, a program's name or a file's path, is absent."""
    missing = sorted(
        package
        for package, mark in packages.items()
        if not (Path(mark).exists() if mark.startswith("/") else shutil.which(mark, path=SYSTEM_PATH))
    )
    if not missing:
        return
    if not shutil.which("apt-get", path=SYSTEM_PATH):
        raise KdeployError(
            f"the lab needs {', '.join(missing)}, and this system has no apt-get",
            code="lab_unavailable",
            remedy="Install them, or use a Debian or Ubuntu machine.",
        )
    progress(f"Installing {', '.join(missing)}")
    # One broken third-party source fails the update, but need not stop the install.
    run("apt-get", "update", check=False)
    run("apt-get", "install", "-y", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300", *missing)


def wait_for(
    condition: Callable[[], object], what: str, timeout: float = 180, interval: float = 0.05
) -> None:
    """Poll until the condition is true. After `timeout` seconds, raise an error that names `what`."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise KdeployError(
                f"waited {timeout:.0f} s for {what}",
                code="lab_failed",
                remedy="Run `kdeploy lab down`, then try again.",
            )
        time.sleep(interval)

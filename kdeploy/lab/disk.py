"""Makes a host's disk: what it adds to the shared image, and its own /var/lib."""

import os
import uuid
from pathlib import Path

from kdeploy.lab import cache, debian
from kdeploy.lab.credentials import write_ssh_key
from kdeploy.lab.host import Host
from kdeploy.lab.images import IPTABLES_COMMANDS
from kdeploy.lab.machine import run
from kdeploy.lab.network import APT_PORT, HUB_ADDRESS

# These would change the kernel that the hosts share with the machine, or wait for what a host lacks.
_MASKED_UNITS = (
    "apt-daily-upgrade.timer",
    "apt-daily.timer",
    "console-getty.service",
    "fstrim.timer",
    "getty.target",
    "proc-sys-fs-binfmt_misc.automount",
    "sshd-keygen.service",
    "sys-kernel-config.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "systemd-binfmt.service",
    "systemd-modules-load.service",
    "systemd-pstore.service",
    "systemd-sysctl.service",
)
# The image stores never rewrite the files below these, so hosts can share them.
_IMMUTABLE = (
    "docker/overlay2/*/diff",
    "kdeploy/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/*/fs",
    "kdeploy/containerd/io.containerd.content.v1.content/blobs",
)


def create(host: Host, preloaded: Path | None) -> None:
    """Make a host's disk with its identity, keys and /var/lib, and with any pre-loaded images."""
    disk, name, image, workspace = host.disk, host.name, host.image, host.workspace
    draft = disk.with_suffix(".partial")
    cache.delete(draft)
    upper = draft / "upper"
    ca_certificate = (workspace / "ca.crt").read_text()
    bundle = "etc/ssl/certs/ca-certificates.crt"
    files = {
        "etc/hostname": f"{name}\n",
        "etc/hosts": f"127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {name}\n",
        "etc/machine-id": f"{uuid.uuid4().hex}\n",
        # Nothing answers there, so a look-up fails at once. CoreDNS will not start without a server.
        "etc/resolv.conf": f"nameserver {HUB_ADDRESS}\n",
        "etc/apt/sources.list": f"deb [trusted=yes] http://{HUB_ADDRESS}:{APT_PORT}/ ./\n",
        "etc/ssh/sshd_config.d/lab.conf": "HostKey /etc/ssh/ssh_host_ed25519_key\n",
        "usr/local/share/ca-certificates/kdeploy-lab.crt": ca_certificate,
        bundle: (image / bundle).read_text() + ca_certificate,
    }
    # Only a host without Docker lets the user with sudo in: `prepare` needs one.
    users = list(debian.USER_IDS) if image.name == "bare" else [debian.SSH_USER]
    files |= {f"home/{user}/.ssh/authorized_keys": (workspace / "ssh_key.pub").read_text() for user in users}
    for path, text in files.items():
        (upper / path).parent.mkdir(parents=True, exist_ok=True)
        (upper / path).write_text(text)
    (upper / "etc/systemd/system").mkdir(parents=True)
    for unit in _MASKED_UNITS:
        (upper / "etc/systemd/system" / unit).symlink_to("/dev/null")
    if host.legacy_iptables:
        _choose_legacy_iptables(upper)
    run("chmod", "-R", "u=rwX,go=rX", upper)
    for user in users:
        run("chown", "-R", f"{debian.USER_IDS[user]}:{debian.USER_IDS[user]}", upper / "home" / user)
    write_ssh_key(upper / "etc/ssh/ssh_host_ed25519_key")

    # Image stores cannot sit on an overlay. One mount for all of /var/lib also leaves
    # /var/lib/etcd and /var/lib/kubelet the plain directories that they are on a real host.
    run("cp", "-a", image / "var/lib", draft / "lib")
    if preloaded:
        _add_images(preloaded, draft / "lib")
    draft.rename(disk)


def _choose_legacy_iptables(upper: Path) -> None:
    """Select the legacy iptables, with the symlinks that `update-alternatives` would make."""
    (alternatives := upper / "etc/alternatives").mkdir()
    for command in IPTABLES_COMMANDS:
        (alternatives / command).symlink_to(f"/usr/sbin/{command.replace('tables', 'tables-legacy')}")


def _add_images(preloaded: Path, lib: Path) -> None:
    """Add pre-loaded image stores to a host's /var/lib: hard links for immutable files, and copies of the
    rest.
    """
    run("cp", "-a", "--link", *preloaded.iterdir(), lib)
    shared = {path for pattern in _IMMUTABLE for path in lib.glob(pattern)}
    for parent, directories, names in os.walk(lib):
        directories[:] = [name for name in directories if Path(parent, name) not in shared]
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink() and path.is_file() and path.stat().st_nlink > 1:
                content, mode = path.read_bytes(), path.stat().st_mode
                path.unlink()
                path.write_bytes(content)
                path.chmod(mode)

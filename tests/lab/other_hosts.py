"""Hosts that differ from the lab's own: one with firewalls, and a virtual machine with a stock kernel."""

import subprocess
from contextlib import contextmanager

from kdeploy.lab import debian, disk, machine, network
from kdeploy.lab.host import Host
from tests.lab.harness import run

TAP = "guest"
# Without KVM, fine timers and guards against speculation cost the time that a control plane needs.
_KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 net.ifnames=0 highres=off mitigations=off init_on_alloc=0"


def with_kernel():
    machine.install_missing({"qemu-system-x86": "qemu-system-x86_64", "e2fsprogs": "mke2fs"}, print)
    return debian.modern_host_system(print, more_packages="linux-image-cloud-amd64 udev")


def with_firewalls():
    return debian.host_system(print, more_packages="firewalld ufw") / "docker"


def build():
    """Downloads, so it must come before the tests lose their network."""
    with_kernel()
    with_firewalls()


def new_host(lab, image):
    """It has a disk and the next free address, and is off."""
    host = Host(lab.host("n1").workspace, len(lab.hosts) + 1, image)
    disk.create(host, None)
    return host


def over_ssh(lab, host, command):
    options = (
        "-oBatchMode=yes",
        "-oConnectTimeout=20",
        "-oStrictHostKeyChecking=no",
        "-oUserKnownHostsFile=/dev/null",
    )
    return run(
        ["ssh", "-F", "none", *options, "-i", lab.ssh_key, f"{lab.user}@{host.address}", command]
    ).stdout


def entry(lab, host, roles):
    return lab.node("n1", roles) | {"address": host.address, "hostname_override": host.name}


@contextmanager
def emulated(lab, host):
    """Boots a host's disk in QEMU, without KVM, on the lab's bridge. Leaving cuts its power."""
    [kernel], [initrd] = host.image.glob("boot/vmlinuz-*"), host.image.glob("boot/initrd.img-*")
    if not (image := host.disk / "disk.ext4").exists():
        _pack(host, image)
        run(lab.hub_command("ip", "tuntap", "add", TAP, "mode", "tap"))
        run(lab.hub_command("ip", "link", "set", TAP, "master", network.BRIDGE, "up"))
    command = [
        *("qemu-system-x86_64", "-m", "2048", "-smp", "2", "-accel", "tcg,thread=multi"),
        *("-display", "none", "-serial", f"file:{host.disk / 'console.log'}"),
        *("-kernel", kernel, "-initrd", initrd, "-append", _KERNEL_OPTIONS),
        *("-drive", f"file={image},format=raw,if=virtio,cache=unsafe", "-device", "virtio-rng-pci"),
        *("-nic", f"tap,ifname={TAP},script=no,downscript=no,model=virtio-net-pci"),
    ]
    with subprocess.Popen(lab.hub_command(*command)) as process:
        try:
            yield
        finally:
            process.kill()


def _pack(host, image):
    root, upper = host.disk / "tree", host.disk / "upper"
    run(["cp", "-a", "--link", host.image, root])
    # With a kernel of its own, it needs the units that the lab masks.
    run(["rm", "-r", upper / "etc/systemd/system"])
    run(["cp", "-a", "--remove-destination", f"{upper}/.", root])
    (root / "etc/systemd/network/80-lab.network").write_text(
        f"[Match]\nName=eth0\n[Network]\nAddress={host.address}/24\nGateway={network.HUB_ADDRESS}\n"
    )
    run(["systemctl", f"--root={root}", "enable", "systemd-networkd"])
    run(["mke2fs", "-q", "-t", "ext4", "-d", root, image, "12G"])

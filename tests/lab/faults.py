"""Ways of hurting a lab host. Each lasts as long as its block, and heals what it did."""

from contextlib import ExitStack, contextmanager

from tests.lab.harness import run


@contextmanager
def own_disks(lab):
    """Gives each host a file system of its own, so that one can be full."""
    with ExitStack() as stack:
        for name, host in lab.hosts.items():
            lab.stop(name)
            shared = host.disk.rename(host.disk.with_suffix(".shared"))
            host.disk.mkdir()
            run(["mount", "-t", "tmpfs", "-o", "size=8g", "disk", host.disk])
            stack.callback(run, ["umount", "--lazy", host.disk])
            run(["cp", "-a", f"{shared}/.", host.disk])
            lab.start(name)
        yield


@contextmanager
def cut_link(lab, name):
    lab.cut(name)
    yield
    lab.heal(name)


@contextmanager
def dropped_ssh(lab, name):
    lab.sh(name, "pkill -KILL -x sshd-session", check=False)
    yield


@contextmanager
def frozen_docker(lab, name):
    lab.sh(name, "pkill -STOP -x dockerd")
    yield
    lab.sh(name, "pkill -CONT -x dockerd")


@contextmanager
def reboot(lab, name):
    lab.stop(name)
    yield
    lab.start(name)


@contextmanager
def full_disk(lab, name):
    disk = lab.host(name).disk
    used = int(run(["df", "--output=used", "--block-size=1", disk]).stdout.split()[-1])
    run(["mount", "-o", f"remount,size={used + 2**22}", disk])
    assert "No space" in run(["dd", "if=/dev/zero", f"of={disk / 'filler'}", "bs=4k"], check=False).stderr
    yield
    (disk / "filler").unlink()
    run(["mount", "-o", "remount,size=8g", disk])


ON_HOSTS = (cut_link, dropped_ssh, frozen_docker, reboot, full_disk)


def leave_endpoint(lab, name, container):
    """Stops a container while Docker can write nothing. A full disk does the same, but only now and then."""
    limit = "prlimit --pid $(pidof dockerd) --fsize"
    lab.sh(name, f"{limit}=1:; docker kill {container}; sleep 1; {limit}=unlimited:")
    assert f'"Name": "{container}"' in lab.sh(name, "docker network inspect host").stdout


def leave_helpers_endpoint(lab, name, container):
    lab.sh(name, f"docker run --detach --name {container} --network host {lab.busybox} sleep 600")
    leave_endpoint(lab, name, container)
    lab.sh(name, f"docker rm --force {container}")

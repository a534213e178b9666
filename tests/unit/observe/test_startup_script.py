"""The script that tells whether a host has finished starting, run in a real shell and read by its real reader."""

import json
from types import SimpleNamespace

import pytest

from kdeploy.desired import layout
from kdeploy.observe.preflight.startup import read_startup
from tests.unit.observe.mutants import runs

NOW = 1_800_000_000
CLOUD_INIT_JOBS = """120 cloud-init.target    start waiting
121 cloud-final.service  start waiting
122 cloud-config.service start running"""
LOCKS = """1: FLOCK  ADVISORY  WRITE 5 00:1a:77 0 EOF
2: POSIX  ADVISORY  WRITE 812 fe:11:77 0 EOF
2: -> POSIX  ADVISORY  WRITE 900 fe:11:77 0 EOF
"""


def startup(host, state="running", jobs=""):
    host.ssh.target = SimpleNamespace(name="n1")
    host.install(
        "systemctl", f"case $1 in show) echo 42 ;; list-jobs) echo '{jobs}' ;; *) echo {state} ;; esac"
    )
    host.install("date", f"echo {NOW}")
    return read_startup(host.ssh, 60)


def awaited(host, seconds_left=600, **systemd):
    obstacle = startup(host, **systemd).obstacle(seconds_left)
    return obstacle and f"{obstacle.condition}: {obstacle.status}"


@runs("host/startup")
def test_a_host_that_has_started_is_not_waited_for(host):
    host.write("/var/cache/dnf/metadata_lock.pid", "4711")  # its process is gone
    host.write("/run/cloud-init/result.json", json.dumps({"v1": {"errors": []}}, indent=1))
    seen = startup(host, state="degraded")
    assert (seen.boot, seen.cloud_init_failed, seen.obstacle(600)) == ("boot-1 42", False, None)


@runs("host/startup")
def test_cloud_init_is_waited_for_until_its_last_process_has_gone(host):
    host.write("/proc/300/comm", "cloud-init\n")
    host.write("/run/cloud-init/result.json", json.dumps({"v1": {"errors": ["runcmd"]}}, indent=1))
    assert awaited(host, jobs=CLOUD_INIT_JOBS) == "cloud-init: cloud-config.service has not finished"
    assert awaited(host) == "cloud-init: it is still running"
    assert startup(host).cloud_init_failed


@runs("host/startup")
def test_the_holder_of_dpkgs_lock_is_named_but_does_not_hold_up_a_node(host):
    host.write("/var/lib/dpkg/lock-frontend")
    host.write("/proc/locks", LOCKS)
    host.write("/proc/812/comm", "unattended-upgr\n")
    host.install("findmnt", "echo 254:17")
    host.install("stat", "echo 77")
    assert awaited(host) == (
        "the package lock: unattended-upgr (process 812) holds /var/lib/dpkg/lock-frontend"
    )
    host.write(layout.IDENTITY, "c1 h1")
    assert awaited(host) is None


@runs("host/startup")
def test_a_running_dnf_is_named(host):
    host.write("/var/lib/dnf/rpmdb_lock.pid", "55")
    host.write("/proc/55/comm", "dnf\n")
    assert awaited(host) == "the package lock: dnf (process 55) holds /var/lib/dnf/rpmdb_lock.pid"


@runs("host/startup")
def test_only_a_shutdown_that_is_due_within_the_wait_counts(host):
    host.write("/run/systemd/shutdown/scheduled", f"USEC={NOW + 60}000000\nWARN_WALL=1\nMODE=reboot\n")
    assert awaited(host, seconds_left=600) == "the host to reboot: a shutdown is scheduled"
    assert awaited(host, seconds_left=30) is None


@pytest.mark.parametrize(
    ("systemd", "wanted"),
    [
        ({"state": "stopping"}, "the host to reboot: it is shutting down"),
        ({"state": "starting"}, "the host to finish booting: only root can log in so far"),
        ({"jobs": "7 docker.service start running"}, "the host to finish booting: Docker is starting"),
        ({"jobs": "7 plymouth-quit-wait.service start running"}, None),
    ],
)
def test_of_systemds_work_only_what_is_in_the_way_counts(host, systemd, wanted):
    host.write("/run/nologin")
    assert awaited(host, **systemd) == wanted

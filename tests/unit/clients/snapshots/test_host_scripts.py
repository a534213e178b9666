"""The scripts that run on etcd hosts, in a real shell, with a stand-in for Docker that can be made to fail."""

import os
import subprocess
import sys

import pytest

from kdeploy.clients.snapshots import archive
from kdeploy.desired import layout
from kdeploy.desired.setups import snapshots
from tests.unit.clients.snapshots import files
from tests.unit.desired.test_node import HOSTILE, content, describe

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scripts are for Linux hosts")

DOCKER = """#!/bin/sh
case "$*" in
  *"$FAILING"*) echo "it broke" >&2; exit 1 ;;
  *"snapshot save"*) cp "$DATABASE" .taking/etcd.db ;;
  inspect*) echo registry.example.test:5000/kubelet:v1.33.4 ;;
esac
"""


class FakeHost:
    def __init__(self, root):
        self.root, self.paths = root, layout.DataPaths(str(root / "prefix"))
        self.directory = root / self.paths.snapshots
        self.directory.mkdir(parents=True)
        (root / "docker").write_text(DOCKER)
        (root / "docker").chmod(0o755)
        (root / "database").write_bytes(files.database())
        (root / "state").write_bytes(files.STATE)

    def run(self, script, *options, failing="nothing fails"):
        variables = {
            "PATH": f"{self.root}:{os.defpath}",
            "DATABASE": f"{self.root}/database",
            "FAILING": failing,
        }
        return subprocess.run(["sh", *options, "-c", script], env=variables, capture_output=True, text=True)

    def once(self, name, kept=0, **options):
        return self.run(snapshots.once(self.paths, name, files.STATE, 5, kept), "-eu", **options)

    def timer(self):
        setup = describe(prefix_path=self.paths.prefix, services={"etcd": {"retention": "24h"}}).setups[
            "snapshots"
        ]
        script = content(setup, "run.sh").replace(layout.HOST_PATH, '"$PATH"')
        return script.replace(layout.STATE_COPY, f"{self.root}/state").replace(
            "/run/kdeploy-", f"{self.root}/"
        )

    def names(self):
        return sorted(path.name for path in self.directory.iterdir())


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path)


def test_what_the_host_packs_is_what_the_reader_expects(host):
    assert host.once("daily:1").returncode == 0
    assert host.names() == ["daily:1.tar.gz"]
    contents = archive.read(host.directory / "daily:1.tar.gz", "it", None, host.root)
    assert (contents.state, contents.manifest.kubernetes) == (files.STATE, "1.33.4")


@pytest.mark.parametrize("failing", ["snapshot save", "snapshot status", "the checksum"])
def test_a_snapshot_that_fails_leaves_nothing_and_prunes_nothing(host, failing):
    host.once("before-change-1")
    if failing == "the checksum":
        (host.root / "database").write_bytes(files.database()[:-1])
    result = host.once("before-change-2", kept=1, failing=failing)
    assert result.returncode and result.stderr
    assert host.names() == ["before-change-1.tar.gz"]


def test_snapshots_before_changes_prune_only_their_kind_and_never_the_new_one(host):
    for name in ("before-change-7", "before-change-8", "before-change-9", "a-manual"):
        (host.directory / f"{name}.tar.gz").touch()
    assert host.once("before-change-1", kept=2).returncode == 0
    assert host.names() == ["a-manual.tar.gz", "before-change-1.tar.gz", "before-change-9.tar.gz"]


def test_the_timer_takes_one_when_due_and_prunes_only_its_own(host):
    script = host.timer()
    assert host.run(script).returncode == 0
    [first] = host.names()
    owner = first.partition("Z-")[2]
    (host.directory / first).rename(host.directory / f"recurring-20200102T000000Z-{owner}")
    assert host.run(script).returncode == 0 and len(host.names()) == 1

    others = ["manual.tar.gz", "recurring-20190101T000000Z-n1-00000000.tar.gz"]
    for name in (*others, f"recurring-20200101T000000Z-{owner}", *host.names()):
        (host.directory / name).touch()
        os.utime(host.directory / name, (1, 1))
    assert host.run(script).returncode == 0
    assert host.names()[:-1] == [*others, f"recurring-20200102T000000Z-{owner}"]


def test_without_quorum_the_timer_takes_none_and_says_why(host):
    script, note = host.timer(), host.root / "snapshot.failed"
    assert host.run(script, failing="get health").returncode == 1
    assert (host.names(), note.read_text()) == ([], "it broke\n")
    assert host.run(script).returncode == 0 and not note.exists()


def test_only_etcd_hosts_get_the_timer_and_only_s3_needs_rclone():
    def setups(roles, **etcd):
        return describe(roles, services={"etcd": etcd}).setups

    assert "snapshots" not in setups("cw") and "snapshots" not in setups("e", snapshot=False)
    assert setups("e")["snapshots"].images == ()
    bucket = {"bucket_name": "b", "folder": HOSTILE, "access_key": "a", "secret_key": "very-secret\n"}
    setup = setups("e", backup_config={"s3backupconfig": bucket})["snapshots"]
    assert "rclone" in setup.images[0]
    [holder] = [file for file in setup.files if "very-secret" in file.content]
    assert holder.path.endswith("rclone.conf") and holder.mode == 0o600 and "very-secret" not in setup.apply
    line = next(line for line in content(setup, "run.sh").splitlines() if line.startswith("remote="))
    said = subprocess.run(["sh", "-c", f'{line}; printf %s "$remote"'], capture_output=True, text=True).stdout
    assert said == f"s3:b/{HOSTILE}/"


def test_snapshots_from_a_wrong_clock_neither_push_good_ones_out_nor_make_the_next_due(host):
    script = host.timer()
    assert host.run(script).returncode == 0
    [first] = host.names()
    owner = first.partition("Z-")[2]
    future = [f"recurring-2200010{day}T000000Z-{owner}" for day in (1, 2, 3)]
    for name in future:
        (host.directory / name).touch()
        os.utime(host.directory / name, (7e9, 7e9))
    yesterdays = (host.directory / first).rename(host.directory / f"recurring-20200102T000000Z-{owner}")
    assert host.run(script).returncode == 0 and host.names() == [yesterdays.name, *future]
    os.utime(yesterdays, (1, 1))
    assert host.run(script).returncode == 0
    assert (host.names()[0], host.names()[2:]) == (yesterdays.name, future)

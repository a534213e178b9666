"""etcd that is full, or whose members' data is damaged or gone."""

import json
import re
import time

import pytest

from tests.lab import faults, workloads
from tests.lab.converge.test_upgrades import set_argument
from tests.lab.harness import booted, eventually
from tests.lab.outside_writer import writing
from tests.lab.workloads import (
    etcd_members,
    failed,
    has_data,
    planned,
    refused,
    started_containers,
    up,
    write_data,
)

MEMBER = "/var/lib/etcd/member"
THREE = ["etcd-n1", "etcd-n2", "etcd-n3"]


def deploy(lab):
    set_argument(lab, "etcd", "quota-backend-bytes", str(16 * 2**20))
    up(lab)
    write_data(lab)
    return lab


def fill(lab, name=lambda number: f"large-{number}"):
    for number in range(200):
        metadata = {"name": name(number), "labels": {"large": "yes"}}
        body = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata,
            "data": {"x": f"{number:07}" * 100_000},
        }
        done = lab.kubectl("apply", "--server-side", "-f", "-", input=json.dumps(body), check=False)
        if done.returncode:
            assert "database space exceeded" in done.stderr
            return
    raise AssertionError("etcd never filled up")


def takes_writes(lab):
    lab.kubectl("create", "configmap", "written")
    lab.kubectl("delete", "configmap", "written")
    return planned(lab) == [] and has_data(lab) and lab.kdeploy("status")


def follow_the_advice_on_a_full_etcd(lab):
    fill(lab)
    assert any("etcd is full" in problem["message"] for problem in failed(lab, "status")["problems"])
    assert (None, "clear etcd alarms") in planned(lab)
    error = failed(lab, "up")["error"]
    assert error["code"] == "etcd_full"
    set_argument(
        lab, "etcd", "quota-backend-bytes", re.search(r'quota-backend-bytes: "(\d+)"', error["remedy"])[1]
    )
    up(lab)
    assert takes_writes(lab)


class TestThreeMembers:
    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, tmp_path_factory):
        with booted(tmp_path_factory.mktemp("lab"), nodes=3) as lab:
            workloads.set_nodes(lab, n1="ecw", n2="e", n3="e")
            yield deploy(lab)

    @pytest.mark.long
    def test_history_that_fills_it_is_compacted_away(self, lab):
        fill(lab, lambda _: "rewritten")
        up(lab)
        assert takes_writes(lab)

    @pytest.mark.long
    def test_a_larger_quota_reaches_every_member(self, lab):
        follow_the_advice_on_a_full_etcd(lab)
        lab.kubectl("delete", "configmaps", "-l", "large")

    @pytest.mark.parametrize(
        "damage",
        [
            f"rm -rf {MEMBER}",
            *(
                pytest.param(script, marks=pytest.mark.long)
                for script in (
                    f"docker stop etcd; dd if=/dev/urandom of={MEMBER}/snap/db bs=1M count=1 conv=notrunc",
                    f"docker stop etcd; dd if=/dev/urandom of={MEMBER}/snap/db bs=16k seek=1 count=4000 conv=notrunc",
                    f"docker stop etcd; truncate -s 20k {MEMBER}/snap/db; docker start etcd; sleep 3",
                    f"docker stop etcd; printf %0500d 1 | dd of=$(ls {MEMBER}/wal/*.wal) bs=1 seek=30 conv=notrunc",
                    f"rm {MEMBER}/snap/db",
                )
            ),
        ],
    )
    def test_a_member_with_ruined_data_joins_afresh(self, lab, damage):
        lab.sh("n2", f"rm -rf /var/lib/etcd-removed-*; {damage}")
        with writing(lab, ["n1"]):
            steps = [(step["node"], step["action"]) for step in up(lab).json["steps"]]
        lab.kubectl("delete", "secrets", "-l", "write")
        assert steps.index(("n2", "leave etcd")) < steps.index(("n2", "join etcd"))
        assert etcd_members(lab, "n2") == THREE and takes_writes(lab)
        if not damage.startswith("rm -rf"):
            lab.sh("n2", "ls /var/lib/etcd-removed-*/member/wal")

    @pytest.mark.long
    def test_a_member_that_etcd_reports_as_corrupt_joins_afresh(self, lab):
        [status] = json.loads(lab.sh("n3", "docker exec etcd etcdctl endpoint status -w json").stdout)
        alarm = {
            "action": "ACTIVATE",
            "alarm": "CORRUPT",
            "memberID": str(status["Status"]["header"]["member_id"]),
        }
        keys = "--cacert etcd-ca.crt --cert etcd.crt --key etcd.key"
        lab.sh(
            "n3",
            f"cd /etc/kdeploy/etcd; curl -sf {keys} https://127.0.0.1:2379/v3/maintenance/alarm -d @-",
            input=json.dumps(alarm),
        )
        assert ("n3", "join etcd") in [(step["node"], step["action"]) for step in up(lab).json["steps"]]
        assert takes_writes(lab)

    @pytest.mark.long
    def test_a_member_that_crashes_for_another_reason_keeps_its_data(self, lab):
        squatter = f"docker run -d --name squatter --network host {lab.busybox} httpd -f -p 2380"
        lab.sh("n3", f"rm -rf /var/lib/etcd-removed-*; docker stop etcd; {squatter}")
        error = failed(lab, "up")["error"]
        assert error["code"] == "crash_loop" and "Another program has that port" in error["remedy"]
        lab.sh("n3", "docker rm -f squatter; ! ls /var/lib/etcd-removed-*")
        assert ("n3", "join etcd") not in [(step["node"], step["action"]) for step in up(lab).json["steps"]]


@pytest.mark.long
def test_a_sole_member_that_is_full_and_then_wiped_is_saved_by_the_advice(boot):
    lab = deploy(boot(nodes=1))
    follow_the_advice_on_a_full_etcd(lab)
    lab.kdeploy("etcd", "snapshot-save", "--name", "rescued")
    lab.sh("n1", f"rm -rf {MEMBER}")
    error = refused(lab, "up")
    assert error["code"] in ("etcd_damaged", "quorum") and "snapshot-restore" in error["remedy"]
    lab.kdeploy("etcd", "snapshot-restore", "--name", "rescued")
    eventually(lambda: takes_writes(lab), "a working cluster", 30)


@pytest.mark.long
@pytest.mark.parametrize(("binds", "starts"), [([], 1), (["/var/lib/etcd:/var/lib/etcd:rw"], 2)])
def test_a_sole_member_that_has_lost_its_data_founds_no_empty_cluster(boot, binds, starts):
    lab, since = boot(nodes=1), time.time()
    with lab.edit() as config:
        config["services"]["etcd"]["extra_binds"] = binds
    up(lab)
    assert started_containers(lab, "n1", since).count("etcd") == starts
    lab.sh("n1", f"docker kill etcd; rm -rf {MEMBER}; docker start etcd")
    eventually(
        lambda: int(lab.sh("n1", "docker inspect --format {{.RestartCount}} etcd").stdout), "etcd to fail"
    )
    assert lab.sh("n1", f"ls {MEMBER}/wal/*.wal", check=False).returncode


@pytest.mark.long
def test_a_member_that_died_on_a_full_disk_is_started_though_docker_lists_it_as_running(boot):
    lab = boot(nodes=1)
    with faults.own_disks(lab):
        up(lab)
        with faults.full_disk(lab, "n1"):
            lab.sh("n1", "pkill -KILL -x etcd")
            inspect = "docker inspect --format '{{.State.Status}}' etcd"
            eventually(lambda: lab.sh("n1", inspect).stdout == "exited\n", "Docker to give up", 20)
        assert "Up " in lab.sh("n1", "docker ps --filter name=etcd").stdout
        assert ("n1", "replace etcd") in planned(lab)
        up(lab)

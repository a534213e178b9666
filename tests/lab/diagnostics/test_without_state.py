"""`status` without a state file, where the hosts' copy is encrypted, changing, gone, or of a removed cluster."""

import shutil

import pytest

from kdeploy import Cluster, Notice
from kdeploy.desired import layout
from tests.lab.workloads import refused

pytestmark = pytest.mark.long
PASSPHRASE = {"KDEPLOY_STATE_PASSPHRASE": "open sesame"}


def test_status_follows_the_hosts_copy_through_a_clusters_life(boot, tmp_path):
    lab = boot(nodes=1)
    with lab.edit() as config:
        config["ssh_key_path"] = str(lab.ssh_key)
    lab.kdeploy("up", env=PASSPHRASE)
    shutil.copy(lab.config_path, tmp_path)
    assert refused(lab, "status", cwd=tmp_path)["code"] == "state_passphrase"

    fetches = []

    def change_the_cluster_after_the_first_fetch(event):
        if isinstance(event, Notice) and "the hosts' state" in event.message:
            fetches.append(event)
            if len(fetches) == 1:
                with lab.edit() as config:
                    config["nodes"][0]["labels"] = {"rack": "a"}
                lab.kdeploy("up", env=PASSPHRASE)

    status = Cluster(
        tmp_path / "cluster.yml", passphrase="open sesame", on_event=change_the_cluster_after_the_first_fetch
    ).status()
    assert len(fetches) == 2 and status.healthy
    assert status.drift, "this machine's file lacks the label"

    lab.sh("n1", f"rm {layout.STATE_COPY}")
    assert refused(lab, "status", cwd=tmp_path)["code"] == "state_missing"
    lab.kdeploy("up", env=PASSPHRASE)
    assert lab.kdeploy("status", "--output=json", cwd=tmp_path, env=PASSPHRASE).json["healthy"]

    lab.kdeploy("remove", "--yes", env=PASSPHRASE)
    assert refused(lab, "status", cwd=tmp_path)["code"] == "no_cluster"
    assert [path.name for path in tmp_path.iterdir()] == ["cluster.yml"]

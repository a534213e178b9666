"""A cluster that `rke up` built is taken over under load, loses RKE's add-ons, is upgraded, and is restored."""

from kdeploy import catalogue
from tests.lab import steady_load
from tests.lab.converge.test_upgrades import set_version, versions
from tests.lab.upstream.rke import estate
from tests.lab.workloads import SECRET_TEXT, planned, refused, state_of, up


def test_a_cluster_goes_from_rke_to_its_next_minor(boot_for_rke):
    lab = estate.ready_for_import(boot_for_rke)
    it_is_taken_over(lab)
    rkes_addons_are_replaced(lab)
    it_is_upgraded(lab)
    a_snapshot_restores(lab, estate.SNAPSHOT)
    a_snapshot_restores(lab, takeovers_snapshot(lab))


def it_is_taken_over(lab):
    with steady_load.running(lab, estate.WORKER, "takeover"), estate.watching_ingress(lab):
        assert "RKE's canal stays as it is" in lab.kdeploy("import-rke").stdout
        up(lab)
    estate.came_through(lab)
    stored = lab.sh(
        "n1", "docker exec etcd etcdctl get /registry/secrets/default/precious | tr -cd '[:print:]'"
    ).stdout
    assert ("k8s:enc:aescbc" in stored, SECRET_TEXT in stored) == (True, False)
    assert refused(lab, "import-rke", "--undo")["code"] == "no_way_back"


def rkes_images(lab):
    pods = lab.kubectl_json("get", "pods", "-A", "--field-selector=status.phase=Running")["items"]
    live = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
    return {c["image"] for pod in live for c in pod["spec"]["containers"] if "/rancher/" in c["image"]}


def rkes_addons_are_replaced(lab):
    assert rkes_images(lab)
    with lab.edit() as config:
        config["replace_rke_addons"] = ["network", "dns", "monitoring", "ingress"]
        config["ingress"] = {"provider": "nginx"}
    with steady_load.running(lab, estate.WORKER, "replacing the add-ons"), estate.watching_ingress(lab):
        up(lab)
    assert not rkes_images(lab)
    assert planned(lab) == []
    estate.came_through(lab)


def it_is_upgraded(lab):
    newer = lab.build(f"1.{catalogue.resolve(state_of(lab)['kubernetes_version']).minor + 1}").version
    set_version(lab, f"v{newer}")
    with lab.edit() as config:
        del config["system_images"]["kubernetes"]
    with steady_load.running(lab, estate.WORKER, "the upgrade"):
        up(lab)
    assert versions(lab) == {f"v{newer}"}
    estate.came_through(lab)


def takeovers_snapshot(lab):
    names = (
        entry["name"] for entry in lab.kdeploy("etcd", "snapshot-list", "--output=json").json["snapshots"]
    )
    return max(name for name in names if name.startswith("before-takeover"))


def a_snapshot_restores(lab, name):
    """Its data has RKE's add-ons and accounts again."""
    lab.kubectl("delete", "secret", "precious")
    lab.kdeploy("etcd", "snapshot-restore", "--name", name)
    estate.came_through(lab)
    assert not rkes_images(lab)
    assert "NotFound" in lab.kubectl("get", "clusterrolebinding", "job-deployer", check=False).stderr

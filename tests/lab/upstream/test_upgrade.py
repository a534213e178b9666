"""The default cluster goes from 1.33 to 1.34, and its etcd from an old 3.5 to 3.6, with traffic flowing."""

from kdeploy import catalogue
from tests.lab import steady_load
from tests.lab.converge.test_upgrades import finish, set_image, set_version, versions
from tests.lab.upstream.test_default_cluster import EVERY_CHECK
from tests.lab.workloads import etcd_versions, has_data, kill_at, planned, refused, up, verified, write_data


def pinned(series):
    return str(catalogue.version_in(catalogue.images(catalogue.default_version(), series)["etcd"]))


def test_kubernetes_and_etcd_are_upgraded_under_load_and_an_old_snapshot_restores(boot_with_defaults):
    lab = boot_with_defaults(nodes=3, workers=1, kubernetes="1.33", preload=False)
    newer, repository = lab.build(), f"{lab.registry}/etcd-development/etcd"
    set_image(lab, "etcd", f"{repository}:v3.5.16")  # Debian's, which is too old to go to 3.6
    up(lab)
    write_data(lab)
    steady_load.deploy(lab)
    lab.kdeploy("etcd", "snapshot-save", "--name", "on-3.5")
    set_image(lab, "etcd", f"{repository}:v{pinned('3.6')}")
    assert refused(lab, "up")["code"] == "etcd_version"

    with lab.edit() as config:
        del config["system_images"]["etcd"]
    set_version(lab, f"v{newer.version}")
    with steady_load.running(lab, "n4", "1.33 to 1.34"):
        assert "etcd stays on 3.5" in up(lab).stderr
    assert versions(lab) == {f"v{newer.version}"}
    assert etcd_versions(lab) == [pinned("3.5")] * 3

    with steady_load.running(lab, "n4", "etcd 3.5 to 3.6, killed once"):
        kill_at(lab, "n2: replace etcd", "up")
        finish(lab, "up")
    assert etcd_versions(lab) == [pinned("3.6")] * 3
    assert planned(lab) == []
    assert verified(lab) == EVERY_CHECK

    lab.kubectl("delete", "secret", "precious")
    lab.kdeploy("etcd", "snapshot-restore", "--name", "on-3.5")
    assert has_data(lab)
    assert etcd_versions(lab) == [pinned("3.6")] * 3
    assert verified(lab) == EVERY_CHECK

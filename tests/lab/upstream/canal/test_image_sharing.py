"""The default add-ons' images cross the uplink once too."""

from tests.lab import workloads as w
from tests.lab.airgap.test_sharing import leftovers, with_a_registry_that_serves_once


def test_the_default_cluster_comes_up_and_grows_on_one_copy_of_each_image(boot, folder):
    lab = boot(nodes=1, workers=1, spare=1, preload=False, image_folder=folder, defaults=True)
    with with_a_registry_that_serves_once(lab) as refused:
        said = w.up(lab).stderr
        said += lab.kdeploy("add-node", f"{lab.user}@{lab.address('n3')}=worker", "--name=n3", "--yes").stderr
        w.verified(lab)
    assert refused == [] and "could not take" not in said and leftovers(lab) == {}
    reasons = {event["reason"] for event in lab.kubectl_json("get", "events", "--all-namespaces")["items"]}
    assert "Started" in reasons and reasons.isdisjoint({"Pulling", "NetworkNotReady"})
    assert w.planned(lab) == []

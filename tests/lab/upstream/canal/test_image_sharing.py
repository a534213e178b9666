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
    events = lab.kubectl_json("get", "events", "--all-namespaces")["items"]
    seen = {(event["reason"], event["involvedObject"]["name"].partition("-")[0]) for event in events}
    assert ("Started", "coredns") in seen and not [name for reason, name in seen if reason == "Pulling"]
    # The others tolerate a node that is not Ready.
    assert not {("NetworkNotReady", name) for name in ("coredns", "metrics", "calico")} & seen
    assert w.planned(lab) == []

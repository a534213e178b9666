from types import SimpleNamespace

import pytest

from kdeploy.catalogue import Version
from kdeploy.config.scheduling import NodeDrainInput
from kdeploy.steps import flag_trial
from kdeploy.steps.behaviours.etcd import Etcd
from kdeploy.steps.upgrade import objection
from kdeploy.support.errors import KdeployError

USAGE = "Usage:\n  --log-json-split-stream  write error messages to stderr\n"


@pytest.mark.parametrize(
    ("name", "output", "exit_code", "named"),
    [
        ("kube-scheduler", f"{USAGE}Error: unknown flag: --nope", 3, "unknown flag: --nope"),
        ("kubelet", '"command failed" err="unrecognized feature gate: Nope"', 3, "feature gate: Nope"),
        ("etcd", f"flag provided but not defined: -nope\n{USAGE}", 3, "-nope"),
        ("kube-apiserver", f'Error: invalid argument "x" for "--v"\n{USAGE}', 1, 'invalid argument "x"'),
        ("api-proxy", "", 1, "status 2"),
    ],
)
def test_a_failed_trial_names_its_cause(name, output, exit_code, named):
    with pytest.raises(KdeployError) as caught:
        flag_trial.judge(name, 2, output, "n1")
    assert caught.value.exit_code == exit_code and named in caught.value.message


@pytest.mark.parametrize(
    ("owner", "volume", "settings", "key"),
    [
        ("ReplicaSet", "secret", {}, None),
        ("DaemonSet", "emptyDir", {}, None),
        ("DaemonSet", "secret", {"ignore_daemonsets": False}, "ignore_daemonsets"),
        (None, "secret", {}, "force"),
        (None, "secret", {"force": True}, None),
        ("ReplicaSet", "emptyDir", {"force": True}, "delete_local_data"),
        ("ReplicaSet", "emptyDir", {"delete_local_data": True}, None),
    ],
)
def test_a_drain_objects_as_kubectl_does(owner, volume, settings, key):
    metadata = {"namespace": "a", "name": "b", "ownerReferences": [{"kind": owner}] if owner else []}
    pod = {"metadata": metadata, "spec": {"volumes": [{volume: {}}]}, "status": {}}
    found = objection(pod, NodeDrainInput.model_validate(settings))
    assert f"`{key}`" in found if key else found is None


@pytest.mark.parametrize(
    ("peers", "log", "moved_on"),
    [
        ([Version(3, 5, 0)], "", False),
        ([Version(3, 6, 0)], "", True),
        ([], '{"msg":"updated cluster version","cluster-id":"1","from":"3.5","to":"3.6"}', True),
        ([], '{"msg":"updated cluster version","cluster-id":"1","from":"3.0","to":"3.5"}', False),
    ],
)
def test_etcd_is_not_rolled_back_below_its_cluster_version(peers, log, moved_on):
    client = SimpleNamespace(
        inspect_container=lambda name: {"Name": f"/{name}", "Image": "old"}, logs=lambda _: log.encode()
    )
    host = SimpleNamespace(
        docker=SimpleNamespace(call=lambda action: action(client)),
        root=SimpleNamespace(run=lambda _: "etcd Version: 3.5.32\nGo Version: go1.24.1\n\n0"),
    )
    context = SimpleNamespace(host=lambda _: host, clients=SimpleNamespace(etcd_versions=lambda key: peers))
    assert bool(Etcd().why_no_rollback(context, "n1")) == moved_on

"""What `import-rke` says of workloads, volumes and Docker's settings."""

import shlex

import pytest
from ruamel.yaml import YAML

from kdeploy.features.takeover import docker_settings, mount_helpers, stranded, workloads
from kdeploy.features.takeover.docker_settings import DockerSettings
from kdeploy.features.takeover.workloads import Workloads
from tests.unit.features.takeover.files import authority
from tests.unit.features.takeover.pods import claim, host_path, pod
from tests.unit.plan.world import config_for

WORKERS = ("n1", "n2")
# What the entry point of rke-tools leaves in the container.
OWN = (
    "/etc",
    "/etc/alternatives",
    "/etc/alternatives/iptables",
    "/var",
    "/var/log",
    "/var/log/alternatives.log",
)


def mounting(path, **mount):
    return pod("a1", container={"volumeMounts": [{"name": "data", **mount}]}, volumes=host_path(path))


@pytest.mark.parametrize(
    ("found", "folders"),
    [
        (Workloads([mounting("/data/", subPath="db")]), ["/data/db"]),
        (Workloads([mounting("/data", subPathExpr="$(POD)")]), ["/data/db"]),
        (Workloads(templates=[mounting("/", subPath="data/db")["spec"]]), ["/data/db"]),
        (Workloads(volumes={("shop", "db"): {"hostPath": {"path": "/data"}}}), ["/data/db"]),
        (Workloads([mounting("/data")]), []),
        (Workloads([mounting("/data", subPath="empty")]), []),
        (Workloads([mounting("/etc", subPath="localtime"), mounting("/var/log", subPathExpr="$(POD)")]), []),
    ],
)
def test_data_in_the_kubelets_container_is_found(found, folders):
    written = [*OWN, "/data", "/data/empty", "/data/db", "/data/db/base", "/data/db/base/1"]
    assert stranded.folders(written, found) == folders


def test_a_folders_name_stays_text_in_the_remedy():
    _, copy, _, delete, _ = stranded.blocker("n1", "/a b/-$(c)").remedy.split("`")
    assert {"/a b", "./-$(c)"} <= set(shlex.split(copy))
    assert shlex.split(delete)[-1] == "/a b/-$(c)"


def test_each_workload_is_listed_by_node_with_what_happens_to_it():
    pods = [
        pod("a1", volumes=[{"name": "cache", "emptyDir": {}}]),
        pod("a2"),
        pod("a3", "n2"),
        pod("b1", owner="StatefulSet", volumes=claim("b")),
        pod("c1", owner="DaemonSet", volumes=host_path("/var/lib/docker/containers")),
        pod("d1", owner=None, restartPolicy="Never"),
    ]
    volumes = {("shop", "b"): {"local": {"path": "/disk"}, "nodeAffinity": {}}}
    listed = workloads.moves(Workloads(pods, (), volumes, {"a3": "keep"}), WORKERS)
    assert [(m.node, m.workload, m.pods, m.effect, "; ".join(m.notes)) for m in listed] == [
        (
            "n1",
            "DaemonSet shop/c-x1",
            1,
            "restarts",
            "it mounts /var/lib/docker/containers, but pods no longer run in Docker after the takeover",
        ),
        ("n1", "Deployment shop/a", 2, "moves", "its emptyDir cache is emptied"),
        ("n1", "Pod shop/d1", 1, "ends", ""),
        (
            "n1",
            "StatefulSet shop/b-x1",
            1,
            "moves",
            "it has no pod on another node, so it is down while its pods move; "
            "its volume is on this node, so its pod cannot start until the node is back",
        ),
        (
            "n2",
            "Deployment shop/a",
            1,
            "moves",
            "the PodDisruptionBudget keep allows no eviction now, and the drain will wait for it",
        ),
    ]


def test_a_sole_workers_pods_restart_in_place():
    [move] = workloads.moves(Workloads([pod("a1")]), ["n1"])
    assert (move.effect, move.notes) == ("restarts", ())


def test_a_helper_is_needed_wherever_its_pod_may_land():
    pods = [pod("a1", volumes=claim("a")), pod("b1", "n3", owner="DaemonSet", volumes=[{"iscsi": {}}])]
    assert mount_helpers.needed(Workloads(pods, (), {("shop", "a"): {"nfs": {}}}), WORKERS) == {
        "n1": {"mount.nfs": "Deployment shop/a"},
        "n2": {"mount.nfs": "Deployment shop/a"},
        "n3": {"iscsiadm": "DaemonSet shop/b-x1"},
    }


def lost(docker, **settings):
    return list(docker_settings.lost(config_for({"n1": "ecw"}, **settings), docker, "/var/lib/pods"))


def registries(**settings):
    return DockerSettings({"RegistryConfig": settings})


def test_dockers_defaults_lose_nothing():
    docker = registries(
        InsecureRegistryCIDRs=["127.0.0.0/8", "::1/128"], IndexConfigs={"docker.io": {"Secure": True}}
    )
    assert lost(docker) == []


@pytest.mark.parametrize(
    "docker",
    [
        registries(Mirrors=["https://a.example.com/", "http://b.example.com:5000/"]),
        registries(IndexConfigs={"a.example.com:5000": {"Secure": False}}),
        registries(InsecureRegistryCIDRs=["192.0.2.0/24"]),
        DockerSettings({}, ["a.example.com:5000/ca.crt"]),
    ],
)
def test_the_line_in_the_remedy_cures_it(docker, tmp_path):
    (tmp_path / "ca.crt").write_text(authority("registry").cert)
    [(_, remedy)] = lost(docker)
    _, line, _, key, _ = (
        remedy.replace("HOST", "192.0.2.5").replace("ca.crt", str(tmp_path / "ca.crt")).split("`")
    )
    assert lost(docker, **{key: YAML(typ="safe").load(line)}) == []


def test_a_runtime_a_disk_and_a_client_certificate_are_named():
    info = {"DefaultRuntime": "nvidia", "DockerRootDir": "/big/docker"}
    found = lost(DockerSettings(info, ["a/client.cert", "a/client.key"], loses_its_disk=True))
    for (message, _), word in zip(found, ("client.cert", "nvidia", "/big/docker"), strict=True):
        assert word in message
    assert lost(DockerSettings(info, has_default_runtime=True)) == []

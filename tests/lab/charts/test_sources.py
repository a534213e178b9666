"""Helm releases, with the real Helm, from each kind of source."""

import json
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kdeploy.clients.charts.helm import CONTAINER
from kdeploy.lab import debian, network
from kdeploy.lab.layers import with_loader
from tests import CHECKOUT
from tests.lab import faults, workloads
from tests.lab.charts.helpers import helm, releases
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, planned, read_until, refused, up

pytestmark = pytest.mark.long
REGISTRY = f"{network.HUB_ADDRESS}:5001"
AWKWARD = 'it\'s "$(id)" {{ .Release.Name }} a,b=c ü'


@shared_lab
def lab(boot):
    lab = boot(nodes=1)
    shutil.copytree(CHECKOUT / "inventories/charts/shop", lab.directory / "shop")
    with lab.edit() as config:
        config["private_registries"][0]["ca_cert"] = {"file": "ca.crt"}
        config["private_registries"].append({"url": REGISTRY, "ca_cert": {"file": "ca.crt"}})
    up(lab)
    return lab


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def set_chart(lab, source=None, **values):
    with lab.edit() as config:
        entry = {"name": "shop", "namespace": "shop", "timeout": 20, **(source or {"chart": "./shop"})}
        config["charts"] = [entry | {"values": {"global": {"image": lab.busybox}, **values}}]


def page(lab):
    address = lab.kubectl_json("get", "service", "-n", "shop", "shop")["spec"]["clusterIP"]
    return eventually(lambda: lab.sh("n1", f"curl -sf -m 2 {address}").stdout.strip(), "the page", 20)


def drop_charts(lab):
    with lab.edit() as config:
        del config["charts"]
    up(lab)


def test_an_endpoint_that_docker_could_not_delete_does_not_block_helm(lab):
    faults.leave_helpers_endpoint(lab, "n1", CONTAINER)
    set_chart(lab, greeting="hello")
    up(lab)
    assert releases(lab) == {"shop": ("shop-1.0.0", "deployed")}
    drop_charts(lab)


def test_a_release_is_installed_upgraded_rolled_back_and_removed(lab, monkeypatch):
    volume = {
        "capacity": {"storage": "1Mi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/srv/shop"},
    }
    workloads.apply(
        lab, {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "one"}, "spec": volume}
    )
    monkeypatch.setenv("GREETING", "first-secret")
    set_chart(lab, greeting={"env": "GREETING"}, volume=True)
    up(lab)
    assert releases(lab) == {"shop": ("shop-1.0.0", "deployed")} and page(lab) == "first-secret"
    assert "revision 1" in lab.kubectl("logs", "-n", "shop", "job/shop-migrate").stdout and planned(lab) == []

    monkeypatch.setenv("GREETING", AWKWARD)
    set_chart(lab, greeting={"env": "GREETING"}, volume=True, cache={"size": 32})
    description = lab.directory / "shop/Chart.yaml"
    description.write_text(description.read_text().replace("\nversion: 1.0.0", "\nversion: 1.1.0"))
    shown = lab.kdeploy("plan").stdout
    assert "  version\n-   1.0.0\n+   1.1.0" in shown and "values cache.size\n+   32" in shown
    assert "values greeting\n-   (secret)\n+   (secret)" in shown and "first-secret" not in shown
    with lab.spawn("up") as killed:
        read_until(killed, r"upgrade chart shop \(")
        eventually(lambda: "kdeploy-helm" in lab.containers("n1"), "Helm to run")
        killed.kill()
    up(lab)
    eventually(lambda: page(lab) == AWKWARD, "the new page", 20)
    assert lab.kubectl_json("get", "configmap", "-n", "shop", "shop-cache")["data"] == {"size": "32"}

    set_chart(lab, greeting={"env": "GREETING"}, volume=True, port=1)
    error = failed(lab, "up")["error"]
    assert error["code"] == "chart_failed" and "The previous revision is in place." in error["message"]
    assert "Readiness probe failed" in error["message"]
    assert releases(lab) == {"shop": ("shop-1.1.0", "deployed")} and page(lab) == AWKWARD
    assert ("n1", "upgrade chart shop") in planned(lab)

    with lab.edit() as config:
        config["chart"] = config.pop("charts")
    assert refused(lab, "up")["code"] == "near_miss"
    with lab.edit() as config:
        del config["chart"]
    assert refused(lab, "up", "--no-remove")["code"] == "removal_declined"
    up(lab)
    assert (
        releases(lab) == {}
        and lab.kubectl("get", "deployments,services", "-n", "shop", "-o", "name").stdout == ""
    )
    lab.kubectl("get", "-n", "shop", "pvc/shop", "crd/orders.shop.example.com")
    assert lab.sh("n1", "ls /run/kdeploy").stdout.count("helm") == 0 and planned(lab) == []

    # A first install that fails must not take the kept volume with it.
    set_chart(lab, volume=True, port=1)
    assert failed(lab, "up")["error"]["code"] == "chart_failed" and releases(lab)["shop"][1] == "failed"
    drop_charts(lab)
    assert "deletionTimestamp" not in lab.kubectl_json("get", "-n", "shop", "pvc/shop")["metadata"]


@pytest.fixture
def registry(lab, tmp_path):
    """The lab's own takes no pushes."""
    keys, tree = lab.host("n1").workspace, debian.programs(print)
    tls = {"certificate": str(keys / "registry.crt"), "key": str(keys / "registry.key")}
    settings = {
        "version": 0.1,
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "store")}},
        "http": {"addr": REGISTRY, "tls": tls},
    }
    (tmp_path / "registry.yml").write_text(json.dumps(settings))
    command = with_loader(tree, tree / "usr/bin/docker-registry", "serve", tmp_path / "registry.yml")
    with subprocess.Popen(lab.hub_command(*command)) as server:
        yield server
        server.terminate()


@pytest.fixture
def published(lab, registry, tmp_path):
    """The chart as an archive, in a repository and in a registry. Yields the source for each."""
    helm(lab, "package", CHECKOUT / "inventories/charts/shop", "--destination", tmp_path / "repository")
    helm(lab, "repo", "index", tmp_path / "repository")
    archive = tmp_path / "repository/shop-1.0.0.tgz"
    push = ("push", archive, f"oci://{REGISTRY}/charts", "--ca-file=ca.crt")
    eventually(lambda: helm(lab, *push) is not None, "the registry", 20)
    handler = partial(SimpleHTTPRequestHandler, directory=archive.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield {
            "archive": {"chart": str(archive)},
            "repository": {
                "chart": "shop",
                "version": "1.0.0",
                "repository": f"http://127.0.0.1:{server.server_port}",
            },
            "oci": {"chart": f"oci://{REGISTRY}/charts/shop", "version": "1.0.0"},
        }
        server.shutdown()


def test_every_source_gives_the_same_release(lab, published):
    set_chart(lab, published["repository"])
    up(lab)
    assert page(lab) == "Hello"
    for source in published.values():
        set_chart(lab, source)
        assert planned(lab) == []
    helm(
        lab,
        "upgrade",
        "shop",
        published["archive"]["chart"],
        "-n",
        "shop",
        "--reuse-values",
        "--set=greeting=Hi",
    )
    assert ("n1", "upgrade chart shop") in planned(lab)
    drop_charts(lab)


def test_a_bad_chart_or_version_fails_before_anything_changes(lab, published):
    before, text = workloads.state_of(lab), lab.config_path.read_text()
    with lab.edit() as config:
        config["nodes"][0]["labels"] = {"too": "early"}
    for source, values, complaint in (
        (published["repository"] | {"version": "9.9.9"}, {}, "no version 9.9.9, only 1.0.0"),
        (published["oci"] | {"version": "9.9.9"}, {}, "no version 9.9.9"),
        ({"chart": "ca.crt"}, {}, "not a chart's archive"),
        (published["archive"], {"greeting": ""}, "greeting is required"),
    ):
        set_chart(lab, source, **values)
        result = up(lab, check=False)
        assert (result.returncode, result.json["error"]["code"]) == (2, "bad_chart")
        assert complaint in result.json["error"]["message"]
    assert "too" not in lab.kubectl_json("get", "node", "n1")["metadata"]["labels"]
    assert workloads.state_of(lab) == before and releases(lab) == {}
    lab.config_path.write_text(text)


@pytest.mark.spoils
def test_a_bundle_carries_the_chart_and_its_images(lab, registry, published, tmp_path, monkeypatch):
    set_chart(lab, published["oci"])
    lab.kdeploy("images", "save", "bundle.tar")
    lab.stop_registry()
    registry.terminate()
    ctr = "ctr --address /run/kdeploy/containerd/containerd.sock --namespace k8s.io"
    lab.sh(
        "n1", f"{ctr} images remove --sync {lab.busybox}; docker images -q '*/*/helm' | xargs -r docker rmi"
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "beyond the gap"))
    up(lab, "--bundle", "bundle.tar")
    assert page(lab) == "Hello"

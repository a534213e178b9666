"""Mirrors and proxies as the two image stores are told of them."""

import tomllib
from types import SimpleNamespace

import pytest

from kdeploy.desired.inputs import ClusterInputs, NodeInputs
from kdeploy.desired.setups import runtime
from kdeploy.model.observed import Facts, HostSeen
from kdeploy.plan.membership import Listing
from kdeploy.plan.next_state import with_nodes, with_settings
from kdeploy.steps.registry_pulls import RegistryPuller
from kdeploy.support.errors import KdeployError, TransientError
from tests.unit.plan.world import config_for

MIRRORS = {"registry_mirrors": {"docker.io": ["a.example.com", "b.example.com:5000/hub"]}}


def pod_runtime(names, **settings):
    config = config_for(dict.fromkeys(names, "ecw"), **settings)
    listings = [Listing(entry, HostSeen(Facts(entry.address)), None) for entry in config.nodes]
    state, membership = with_nodes(config, with_settings(config, None), listings)
    cluster = ClusterInputs(config, state, membership.staying)
    return runtime.containerd(NodeInputs(cluster, membership.staying[0], config.nodes[0], Facts("192.0.2.1")))


def test_a_new_node_is_exempt_from_the_proxy_but_restarts_no_runtime():
    one, two = (pod_runtime(names, proxy={"https": "example.com:1"}) for names in (["n1"], ["n1", "n2"]))
    assert one.digest == two.digest != pod_runtime(["n1"], proxy={"https": "example.com:2"}).digest
    assert ",n2" in two.apply and ",n2" not in one.apply


def test_pods_get_the_mirrors_in_order():
    [file] = [file for file in pod_runtime(["n1"], **MIRRORS).files if file.path.endswith("hosts.toml")]
    hosts = tomllib.loads(file.content)["host"]
    assert list(hosts) == ["https://a.example.com", "https://b.example.com:5000/v2/hub"]


class Puller:
    """A host whose Docker fails for some registries."""

    def __init__(self, **failures):
        self.name, self.asked, self.events, self.failures = "n1", [], [], failures
        self.registries = RegistryPuller(config_for({"n1": "ecw"}, **MIRRORS), self.events.append)
        self.docker = SimpleNamespace(pull=self.pull, call=lambda _: None)

    def pull(self, reference, **_):
        self.asked.append(registry := reference.partition(".")[0])
        if failure := self.failures.get(registry):
            raise failure

    def fetch(self, name):
        self.registries.pull(self, name)


@pytest.mark.parametrize(("said", "asked"), [("403 Forbidden", "abb"), ("manifest unknown", "abab")])
def test_a_mirror_goes_last_unless_it_only_lacks_the_image(said, asked):
    host = Puller(a=KdeployError(said, code="image_pull"))
    host.fetch("busybox")
    host.fetch("haproxy")
    assert "".join(host.asked) == asked


def test_a_pull_from_each_source_is_reported_to_its_end():
    host = Puller(a=KdeployError("manifest unknown", code="image_pull"))
    host.fetch("busybox")
    stages = [(event.image[0], event.stage) for event in host.events]
    assert stages == [("a", "downloading"), ("a", "failed"), ("b", "downloading"), ("b", "done")]


def test_a_retry_asks_only_the_sources_whose_failure_can_pass():
    refusal = KdeployError("403", code="image_pull")
    host = Puller(a=refusal, b=TransientError("503", code="image_pull"), docker=refusal)
    for _ in range(2):
        with pytest.raises(TransientError, match="403\n503\n403"):
            host.fetch("busybox")
    assert host.asked == ["a", "b", "docker", "b"]


def hosts_files(**settings):
    files = (file for file in pod_runtime(["n1"], **settings).files if file.path.endswith("hosts.toml"))
    return {file.path.split("/")[-2]: tomllib.loads(file.content) for file in files}


@pytest.mark.parametrize(
    "entry", [{"url": "http://a.example.com:80/x"}, {"url": "a.example.com:80", "insecure": True}]
)
def test_an_insecure_registry_is_tried_with_tls_and_then_without(entry):
    assert hosts_files(private_registries=[entry]) == {
        "a.example.com:80": {
            "server": "http://a.example.com:80",
            "host": {"https://a.example.com:80": {"skip_verify": True}},
        }
    }


@pytest.mark.parametrize(
    "entry", [{"url": "https://a.example.com"}, {"url": "http://a.example.com", "insecure": False}]
)
def test_other_registries_are_verified(entry):
    assert hosts_files(private_registries=[entry]) == {}


@pytest.mark.parametrize("listed", [[], [{"url": "a.example.com"}]])
def test_only_the_mirror_that_says_http_is_insecure(listed):
    mirrors = {"docker.io": ["http://a.example.com", "b.example.com"]}
    hub = hosts_files(registry_mirrors=mirrors, private_registries=listed)["docker.io"]
    assert hub["server"] == "https://registry-1.docker.io"
    assert [(url, host.get("skip_verify")) for url, host in hub["host"].items()] == [
        ("https://a.example.com", True),
        ("http://a.example.com", None),
        ("https://b.example.com", None),
    ]

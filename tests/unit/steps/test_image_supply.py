"""Who pulls an image and who passes it on, when registries and servers fail."""

import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from kdeploy.clients.image_server import Offer, ServerUnreachableError, Store
from kdeploy.steps import image_supply
from kdeploy.steps.control import Control
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, RateLimitedError, TransientError
from tests.unit.plan.world import config_for

IMAGE = "example.com/app:1"
ROLES = {"n1": "ec", "n2": "ec", "n3": "w", "n4": "w"}


class Host:
    def __init__(self, name):
        self.name, self.machine, self.docker_cli, self.timeout = name, "x86_64", "docker", 1
        self.transfers, self.pull_fails, self.send_fails, self.held = (
            threading.Semaphore(2),
            None,
            None,
            set(),
        )
        self.ssh = SimpleNamespace(is_connected=True, run=self._uname)

    def _uname(self, *_, **__):
        return SimpleNamespace(stdout=self.machine.encode())


class Site:
    """Hosts, their servers and a registry, which note what is asked of them."""

    def __init__(self, monkeypatch, **settings):
        self.hosts, self.pulls, self.copies, self.events = {name: Host(name) for name in ROLES}, [], [], []
        monkeypatch.setattr(image_supply, "ImageServer", self._server_class())
        monkeypatch.setattr(
            image_supply.RegistryPuller, "pull", lambda _, host, __: self._pull(host, "docker")
        )
        monkeypatch.setattr(
            image_supply.RegistryPuller, "pull_for_pods", lambda _, host, __: self._pull(host, "pods")
        )
        config, servers = config_for(ROLES, **settings), dict.fromkeys(map(self.hosts.get, ("n1", "n2")), "")
        self.supply = image_supply.ImageSupply(
            config, Control(config, self.events.append), None, lambda: servers
        )

    def _pull(self, host, store):
        self.pulls.append(host.name if store == "docker" else f"{host.name} for pods")
        if host.pull_fails:
            host.pull_fails.node = host.name
            raise host.pull_fails

    def _server_class(site):  # noqa: N805
        class Server:
            def __init__(self, host, *_):
                self.host, self.machine, self.failure = host, "", None

            def open(self):
                self.machine = self.host.machine

            def has(self, store, name):
                return (store, name) in self.host.held

            def note(self, store, name):
                self.host.held.add((store, name))

            def has_begun(self, _):
                return False

            def offer_stored(self, *_):
                return Offer("0", 1, "")

            def send(self, _, receiver, __):
                site.copies.append((self.host.name, receiver.name))
                if self.host.send_fails:
                    raise self.host.send_fails

        return Server

    def fetch(self, *names, image=IMAGE):
        return parallel.attempt_each(lambda name: self.supply.fetch(self.hosts[name], image), names)


@pytest.fixture
def site(monkeypatch):
    return Site(monkeypatch)


def test_one_control_plane_host_pulls_for_all_and_no_worker_serves(site):
    site.hosts["n3"].held.add((Store.DOCKER, IMAGE))
    assert site.fetch("n4", "n2", "n1") == [None] * 3
    assert site.pulls == ["n1"] and sorted(site.copies) == [("n1", "n2"), ("n1", "n4")]


def test_an_image_that_the_cluster_has_is_not_pulled(site):
    site.hosts["n2"].held.add((Store.DOCKER, IMAGE))
    site.fetch("n3")
    assert (site.pulls, site.copies) == ([], [("n2", "n3")])


def test_an_image_goes_only_to_hosts_of_its_architecture(site):
    site.hosts["n2"].machine = site.hosts["n3"].machine = "aarch64"
    site.hosts["n4"].machine = "riscv64"
    site.fetch(*ROLES)
    assert sorted(site.pulls) == ["n1", "n2", "n4"] and site.copies == [("n2", "n3")]


def test_a_digest_is_pulled_by_each_host(site):
    site.fetch("n3", "n4", image=f"example.com/app@sha256:{'0' * 64}")
    assert (sorted(site.pulls), site.copies) == (["n3", "n4"], [])


def test_without_sharing_each_host_pulls(monkeypatch):
    site = Site(monkeypatch, share_images=False)
    site.fetch(*ROLES)
    assert (sorted(site.pulls), site.copies) == (list(ROLES), [])


def test_a_host_pulls_by_itself_what_the_control_plane_cannot_and_has_its_own_error(site):
    site.hosts["n1"].pull_fails, site.hosts["n4"].pull_fails = KdeployError("no route"), KdeployError("403")
    works, fails = site.fetch("n3", "n4")
    assert (works, fails.node, fails.message) == (None, "n4", "403")
    assert Counter(site.pulls) == {"n1": 1, "n3": 1, "n4": 1}


def test_a_rate_limit_is_not_answered_with_more_pulls(site):
    site.hosts["n1"].pull_fails = RateLimitedError("429")
    [error] = site.fetch("n3")
    assert isinstance(error, RateLimitedError) and error.node == "n3"
    site.hosts["n1"].pull_fails = None
    assert site.fetch("n3") == [None] and site.pulls == ["n1", "n1"]


def test_the_next_server_pulls_in_the_place_of_one_that_has_died(site):
    site.hosts["n1"].pull_fails, site.hosts["n1"].ssh.is_connected = TransientError("silent"), False
    assert site.fetch("n3") == site.fetch("n3", image="example.com/other:1") == [None]
    assert site.pulls == ["n1", "n2", "n2"] and site.copies == [("n2", "n3")] * 2


def test_a_server_that_is_out_of_reach_costs_a_host_one_try_and_the_user_one_notice(site):
    site.hosts["n1"].held |= {(Store.DOCKER, IMAGE), (Store.DOCKER, "example.com/other:1")}
    for name in ("n1", "n2"):
        site.hosts[name].send_fails = ServerUnreachableError("timed out")
    assert site.fetch("n3", "n4") == [None] * 2
    site.fetch("n3", image="example.com/other:1")
    assert Counter(site.copies)["n1", "n3"] == 1 and Counter(site.pulls)["n3"] == 2
    notices = [event.message for event in site.events if "from n1" in getattr(event, "message", "")]
    assert len(notices) == 1 and "10243/tcp" in notices[0]


@pytest.mark.parametrize(("login", "pull"), [({}, "n1 for pods"), ({"user": "u", "password": "p"}, "n1")])
def test_the_pod_runtime_pulls_for_pods_unless_that_needs_a_login(monkeypatch, login, pull):
    site = Site(monkeypatch, private_registries=[{"url": "example.com", **login}])
    site.supply.pass_to_pods(site.hosts["n3"], IMAGE, "true")
    assert (site.pulls, site.copies) == ([pull], [("n1", "n3")])

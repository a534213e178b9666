"""containerd's settings, for each of its versions and with others' drop-ins in each format."""

import tomllib

import pytest

from kdeploy.catalogue import Version
from tests.unit.config.helpers import SAMPLES, needs_samples
from tests.unit.desired.test_node import HOSTILE, describe

CRI, RUNTIME, IMAGES = (
    "io.containerd.grpc.v1.cri",
    "io.containerd.cri.v1.runtime",
    "io.containerd.cri.v1.images",
)
VERSIONS = [
    Version(1, 6, 39),
    Version(1, 7, 33),
    Version(2, 0, 10),
    Version(2, 1, 9),
    Version(2, 3, 2),
    Version(2, 4, 0),
]
every_containerd = pytest.mark.parametrize("containerd", VERSIONS, ids=str)

# What an installer writes when it adds its handler to a copy of the defaults.
HANDLERS = {
    name: {"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": False, "BinaryName": binary}}
    for name, binary in (("runc", ""), ("nvidia", "/usr/bin/nvidia-container-runtime"))
}
REGISTRY = {
    "config_path": "/etc/containerd/certs.d",
    "mirrors": {"docker.io": {"endpoint": ["https://example.com"]}},
}
RUNTIME_TABLE = {
    "enable_unprivileged_ports": False,
    "max_container_log_line_size": 1234,
    "cni": {"bin_dir": "/usr/lib/cni", "bin_dirs": ["/usr/lib/cni"], "conf_dir": "/theirs"},
    "containerd": {"default_runtime_name": "nvidia", "runtimes": HANDLERS},
}
ONE_TABLE = RUNTIME_TABLE | {
    "sandbox_image": "theirs",
    "registry": REGISTRY,
    "containerd": RUNTIME_TABLE["containerd"] | {"snapshotter": "zfs"},
}
TWO_TABLES = {
    RUNTIME: RUNTIME_TABLE,
    IMAGES: {"pinned_images": {"sandbox": "theirs"}, "registry": REGISTRY, "snapshotter": "zfs"},
}
SOCKET = {"io.containerd.server.v1.grpc": {"address": "/run/containerd/containerd.sock"}}
DROP_INS = {
    1: {"plugins": {"cri": ONE_TABLE}},
    2: {"version": 2, "plugins": {CRI: ONE_TABLE}},
    3: {"version": 3, "plugins": TWO_TABLES},
    4: {"version": 4, "plugins": TWO_TABLES | SOCKET},
}


def config_file(containerd, drop_ins=None, **settings):
    facts = {"containerd_version": containerd, "runtime_drop_ins": drop_ins or {}}
    return next(
        f for f in describe(facts=facts, **settings).setups["runtime"].files if f.path.endswith("config.toml")
    )


def read(containerd, drop_ins=None, **settings):
    """The whole file, and the tables in which this containerd looks for its runtime's and its images' settings."""
    config = tomllib.loads(config_file(containerd, drop_ins, **settings).content)
    runtime, images = (CRI, CRI) if containerd.major == 1 else (RUNTIME, IMAGES)
    return config, config["plugins"][runtime], config["plugins"][images]


@every_containerd
def test_each_containerd_gets_its_own_format_and_keys(containerd):
    registries = [{"url": "registry.example.test", "user": "u", "password": HOSTILE}]
    config, runtime, images = read(containerd, private_registries=registries)
    assert config["version"] == containerd.major + 1
    assert images["registry"]["configs"]["registry.example.test"]["auth"]["password"] == HOSTILE
    folder = {"bin_dirs": ["/opt/cni/bin"]} if containerd >= (2, 1) else {"bin_dir": "/opt/cni/bin"}
    assert runtime["cni"] == folder | {"conf_dir": "/etc/cni/net.d"}


@every_containerd
def test_pods_that_are_not_root_may_ping_and_bind_low_ports_everywhere(containerd):
    _, runtime, _ = read(containerd)
    assert runtime["enable_unprivileged_ports"] and runtime["enable_unprivileged_icmp"]


@every_containerd
@pytest.mark.parametrize("format", DROP_INS)
def test_a_drop_in_adds_its_handler_and_undoes_nothing_of_ours(containerd, format):
    drop_in = DROP_INS[format] | {"root": "/var/lib/containerd", "imports": ["/etc/more.toml"]}
    config, runtime, images = read(containerd, {"/a.toml": drop_in})
    plain, plain_runtime, plain_images = read(containerd)

    handlers = runtime["containerd"]["runtimes"]
    assert handlers["nvidia"]["options"]["BinaryName"] == "/usr/bin/nvidia-container-runtime"
    assert (runtime["containerd"]["default_runtime_name"], runtime["max_container_log_line_size"]) == (
        "nvidia",
        1234,
    )
    assert (images["containerd"] if containerd.major == 1 else images)["snapshotter"] == "zfs"

    assert [handler["options"]["SystemdCgroup"] for handler in handlers.values()] == [True, True]
    assert (runtime["cni"], runtime["enable_unprivileged_ports"]) == (plain_runtime["cni"], True)
    assert images["registry"] == plain_images["registry"]
    assert "theirs" not in str(config) and "/run/containerd/" not in str(config)
    assert config | {"plugins": None} == plain | {"plugins": None}
    assert config["imports"] == []


@needs_samples
@every_containerd
def test_the_sample_of_an_installers_drop_in(containerd):
    sample = tomllib.loads((SAMPLES / "faults/runtime-drop-in.toml").read_text())
    handlers = read(containerd, {"/a.toml": sample})[1]["containerd"]["runtimes"]
    assert {name: table["options"]["SystemdCgroup"] for name, table in handlers.items()} == {
        "runc": True,
        "extra": True,
    }


def test_a_later_drop_in_wins_over_an_earlier_one_but_not_on_the_cgroup_driver():
    later = {
        "containerd": {"runtimes": {"nvidia": {"options": {"BinaryName": "/later", "SystemdCgroup": False}}}}
    }
    _, runtime, _ = read(VERSIONS[-1], {"/b.toml": {"plugins": {RUNTIME: later}}, "/a.toml": DROP_INS[2]})
    assert runtime["containerd"]["runtimes"]["nvidia"]["options"] == {
        "BinaryName": "/later",
        "SystemdCgroup": True,
    }


def test_plan_shows_nothing_of_a_file_that_holds_a_drop_ins_password():
    login = {"plugins": {IMAGES: {"registry": {"configs": {"example.com": {"auth": {"password": "p"}}}}}}}
    assert config_file(VERSIONS[-1], {"/a.toml": login}).is_secret
    assert not config_file(VERSIONS[-1], {"/a.toml": DROP_INS[3]}).is_secret

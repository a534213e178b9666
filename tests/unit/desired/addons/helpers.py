"""Add-ons for a cluster that exists only as values."""

from types import SimpleNamespace

import pytest

from kdeploy import catalogue
from kdeploy.config import Role
from kdeploy.desired.addons.builtin import wanted_addons
from kdeploy.desired.addons.declaration import AddonInputs
from kdeploy.desired.inputs import images_for
from kdeploy.desired.objects import manifests, placement
from kdeploy.model.observed import Facts, HostSeen, Unseen
from tests.unit.config.helpers import NODE, SAMPLES, config_of

STATIC = "network: {plugin: static}\n"


def cache_upstream():
    if not SAMPLES.is_dir():
        pytest.skip("../shared/samples is not on this machine")
    for path in (SAMPLES / "manifests").iterdir():
        manifests.remember(path.read_bytes())


def addons_of(text, mtus=(1500,), joined=False, rke=None, unseen=None, namespace="default", **options):
    """By name, for as many workers as there are `mtus`."""
    config = config_of(NODE + text)
    hosts = {f"n{index}": HostSeen(Facts("192.0.2.1", mtu=mtu)) for index, mtu in enumerate(mtus)}
    records = [SimpleNamespace(name=name, joined=joined, ip=f"192.0.2.1{name[1:]}") for name in hosts]
    cluster = SimpleNamespace(
        config=config,
        version=catalogue.default_version(),
        state=SimpleNamespace(retired_hosts=(), nodes=records, rke=rke, addon_namespace=namespace),
        by_role={Role.WORKER: records},
        images=images_for(config, catalogue.default_version()),
    )
    return {
        addon.name: addon
        for addon in wanted_addons(AddonInputs(cluster, hosts, unseen or Unseen()), **options)
    }


def only(addon, kind):
    [body] = placement.of_kind(addon.objects, kind)
    return body


def container(addon, name, kind="DaemonSet"):
    return next(c for c in placement.containers(placement.pod_spec(only(addon, kind))) if c["name"] == name)


def variables(container):
    return {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in container["env"]}

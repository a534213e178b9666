"""Imports an inventory's own groups, and its hosts' kubelet settings, as pools."""

import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from kdeploy.config import document
from kdeploy.config.inventory.model import Inventory, Variables, is_template
from kdeploy.config.starter import Draft
from kdeploy.support.text_files import UnreadableError
from kdeploy.support.yaml_reader.values import typed

Settings = dict[str, Any]

_FIELDS = {
    "kubelet_max_pods": "maxPods",
    "MAX_PODS": "maxPods",
    "kubelet_pod_pids_limit": "podPidsLimit",
    "POD_MAX_PIDS": "podPidsLimit",
    "kubelet_cpu_manager_policy": "cpuManagerPolicy",
    "kubelet_topology_manager_policy": "topologyManagerPolicy",
    "kubelet_shutdown_grace_period": "shutdownGracePeriod",
    "kubelet_image_gc_high_threshold": "imageGCHighThresholdPercent",
    "kubelet_image_gc_low_threshold": "imageGCLowThresholdPercent",
    "eviction_hard": "evictionHard",
}
_RESERVED = {
    f"{whose}_{what}_reserved": (f"{whose}Reserved", what)
    for whose in ("kube", "system")
    for what in ("cpu", "memory")
}
_FREE_FORM = ("kubelet_config_extra_args", "kubelet_node_config_extra_args")
VARIABLES = (*_FIELDS, *_RESERVED, *_FREE_FORM)
_INSTALLERS_GROUPS = re.compile(
    r"all|ungrouped|k8s_cluster|kube_(control_plane|master|node)|etcd|calico_rr|bastion|harbor|ex_lb|chrony"
)


def import_pools(
    inventory: Inventory, variables: dict[str, Variables], draft: Draft, entries: dict[str, Settings]
) -> None:
    """Add pools to the draft: one for each of the user's groups, and one for each other set of kubelet
    settings.

    Settings that all hosts share go to `services.kubelet.config`. `entries` are the draft's nodes, by their
    hosts' names.
    """
    config_by_host = {host: _kubelet_config(variables[host], entry, draft) for host, entry in entries.items()}
    if shared := _shared(list(config_by_host.values())):
        draft.settings["services.kubelet.config"] = shared
    unshared = {
        host: {k: v for k, v in settings.items() if k not in shared}
        for host, settings in config_by_host.items()
    }
    taken = {str(entry.get("hostname_override") or entry["address"]).lower() for entry in entries.values()}

    def add_pool(wanted: str, hosts: list[str]) -> None:
        name = re.sub(r"[^a-z0-9]+", "-", wanted.lower()).strip("-")[:40].strip("-") or "pool"
        while name in taken:
            name += "-pool"
        taken.add(name)
        pool = {"kubelet": {"config": unshared[hosts[0]]}} if unshared[hosts[0]] else {}
        draft.settings.setdefault("pools", {})[name] = pool
        for host in hosts:
            entries[host]["pool"] = name

    groups = {
        name: [host for host in entries if host in members]
        for name in inventory.groups
        if not _INSTALLERS_GROUPS.fullmatch(name) and (members := inventory.members(name))
    }
    # A node has one pool, so its smallest group wins.
    for name, hosts in sorted(groups.items(), key=lambda group: (len(group[1]), group[0])):
        if unpooled := {
            host: _canonical_json(unshared[host]) for host in hosts if "pool" not in entries[host]
        }:
            [(most_common, _)] = Counter(unpooled.values()).most_common(1)
            add_pool(name, [host for host, settings in unpooled.items() if settings == most_common])
    alike: dict[str, list[str]] = {}
    for host, entry in entries.items():
        if unshared[host] and "pool" not in entry:
            alike.setdefault(_canonical_json(unshared[host]), []).append(host)
    for hosts in alike.values():
        add_pool(f"like-{hosts[0]}", hosts)


def _kubelet_config(host: Variables, entry: Settings, draft: Draft) -> Settings:
    """Return a host's kubelet variables as KubeletConfiguration fields."""
    settings = {field: value for name, field in _FIELDS.items() if (value := _typed_value(host, name, draft))}
    for name, (field, resource) in _RESERVED.items():
        if amount := _typed_value(host, name, draft):
            settings.setdefault(field, {})[resource] = str(amount)
    for name in _FREE_FORM[: 1 if "controlplane" in entry["role"] else None]:
        if isinstance(more := _typed_value(host, name, draft), dict):
            settings |= more
    return settings


def _typed_value(host: Variables, name: str, draft: Draft) -> Any:
    """Return a variable's value with its type, which an INI file leaves to the reader."""
    if is_template(value := host.get(name)):
        draft.notes.append(f"{name} is a template or encrypted, and was not imported.")
        return None
    if isinstance(value, str):
        with suppress(UnreadableError):
            value = document.parse(value).data
    return typed(value)


def _shared(per_host: list[Settings]) -> Settings:
    """Return the settings that have the same value for every host."""
    return {key: value for key, value in per_host[0].items() if all(s.get(key) == value for s in per_host)}


def _canonical_json(settings: Settings) -> str:
    return json.dumps(settings, sort_keys=True)

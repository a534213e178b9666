"""Checks that a node's pod limit fits into the pod addresses that the node gets."""

from collections.abc import Iterator
from typing import NamedTuple

from kdeploy.config.checks.arguments import given_flags
from kdeploy.config.model import ClusterConfig
from kdeploy.config.problems import Problem, warning

_KUBELETS_DEFAULT = 110
_CONTROLLER_FLAGS = "services.kube-controller.extra_args"
# Calico lends a node more blocks as it fills, and a network of the user's choice may too.
_PLUGINS_WITH_OWN_IPAM = ("calico", "none")


class _NodeRange(NamedTuple):
    """The size of one node's share of a pod range."""

    addresses: int
    prefix_length: int
    flag: str
    """The controller manager's flag that sets its size."""


def check_max_pods(config: ClusterConfig) -> Iterator[Problem]:
    """Warn of each pod limit that exceeds a node's share of the pod range.

    It is no error, because such a cluster works until a node fills, and an error would block every command.
    """
    if config.network.plugin in _PLUGINS_WITH_OWN_IPAM or not (ranges := list(_node_ranges(config))):
        return
    addresses, prefix_length, flag = min(ranges)
    pools = dict.fromkeys(node.pool if config.pool_of(node) else None for node in config.nodes)
    for key, limit in dict.fromkeys(_pod_limit(config, pool) for pool in pools):
        if limit <= addresses:
            continue
        lower = "lower it" if key else "set `services.kubelet.config.maxPods`"
        yield warning(
            key or f"{_CONTROLLER_FLAGS}.{flag}",
            f"a node accepts {limit} pods, but its /{prefix_length} has {addresses} addresses, so the other "
            f"pods would never start; {lower} to {addresses} or less, or give a new cluster's nodes larger "
            f"pod CIDRs with `{_CONTROLLER_FLAGS}.{flag}`",
        )


def _node_ranges(config: ClusterConfig) -> Iterator[_NodeRange]:
    """Yield a node's share of each pod range whose size is valid."""
    controller, is_dual_stack = config.services.kube_controller, config.services.is_dual_stack
    for family, bits in {4: 32, 6: 128}.items() if is_dual_stack else [(4, 32)]:
        size, flag = controller.node_range_size(family), f"node-cidr-mask-size-ipv{family}"
        if not is_dual_stack and flag not in controller.extra_args:
            flag = "node-cidr-mask-size"
        if size in map(str, range(1, bits - 1)):
            yield _NodeRange(2 ** (bits - int(size)) - 2, int(size), flag)


def _pod_limit(config: ClusterConfig, pool: str | None) -> tuple[str | None, int]:
    """Return the key that decides the limit in a pool, and the limit. A flag wins over a config field."""
    blocks = {"services.kubelet": config.services.kubelet.config}
    if pool:
        blocks[f"pools.{pool}.kubelet"] = config.pools[pool].kubelet.config
    settings = [
        (f"{block}.config.maxPods", str(fields["maxPods"]))
        for block, fields in blocks.items()
        if "maxPods" in fields
    ]
    settings += [
        (f"{block}.{flag}", value)
        for block, flag, value in given_flags(config, "kubelet")
        if flag.replace("_", "-") == "max-pods" and block.rpartition(".")[0] in blocks
    ]
    key, text = settings[-1] if settings else (None, "")
    # The kubelet's own trial refuses a value that is no number.
    return (key, int(text)) if text.isdecimal() and len(text) < 11 else (None, _KUBELETS_DEFAULT)

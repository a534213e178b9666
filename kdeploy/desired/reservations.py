"""How much CPU and memory a node keeps back from pods, for the programs that the scheduler cannot see.

docs/reference/reservations.md prints the two tables below.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from math import ceil
from typing import NamedTuple

from kdeploy.config import Role
from kdeploy.config.services import Kubelet
from kdeploy.model.observed import Facts
from kdeploy.state.model import Reservation, Resources
from kdeploy.support.quantity import MIB, parse_quantity

FIELD = "kubeReserved"


class Shares(NamedTuple):
    """What each kind of program is given on a host of one size."""

    system: int
    """The operating system, Docker, the pod runtime, the kubelet and the proxies."""
    etcd: int
    control_plane: int

    def total_for(self, roles: frozenset[Role]) -> int:
        """Return the sum for a node with these roles."""
        return (
            self.system + self.etcd * (Role.ETCD in roles) + self.control_plane * (Role.CONTROLPLANE in roles)
        )


MILLICORES_BY_CORES = {
    1: Shares(50, 50, 100),
    2: Shares(100, 100, 200),
    4: Shares(150, 200, 400),
    8: Shares(200, 300, 600),
    16: Shares(300, 500, 1000),
}
MIB_BY_GIB = {
    1: Shares(128, 64, 192),
    2: Shares(256, 128, 384),
    4: Shares(384, 256, 640),
    8: Shares(768, 512, 1024),
    16: Shares(1024, 768, 2048),
    32: Shares(1536, 1024, 3072),
    64: Shares(2560, 2048, 4096),
    128: Shares(4096, 2048, 6144),
}
# The firmware and the kernel take their part first, so a host with 4 GiB reports about 3.8.
_LEAST_REPORTED_SHARE = 7 / 8
# MemTotal moves a little between boots and kernels.
_MEMORY_TOLERANCE = 0.03

# A drop-in in `config-dir` may hold any of these fields, and kdeploy cannot see it.
_USER_FLAGS = frozenset(
    (
        "kube-reserved",
        "system-reserved",
        "reserved-cpus",
        "reserved-memory",
        "kube-reserved-cgroup",
        "config-dir",
    )
)
_USER_FIELDS = frozenset(
    (FIELD, "systemReserved", "reservedSystemCPUs", "reservedMemory", "kubeReservedCgroup")
)
_DEFAULT_EVICTION_THRESHOLD = 100 * MIB


def is_set_by_user(kubelet: Kubelet) -> bool:
    """Whether the user's kubelet settings decide the reservation, so that kdeploy adds none."""
    flags = {*kubelet.extra_args, *kubelet.extra_args_array}
    cpu_policy = kubelet.extra_args.get("cpu-manager-policy", kubelet.config.get("cpuManagerPolicy"))
    # The static policy checkpoints which cores are reserved, and may refuse to start when that changes.
    return bool(flags & _USER_FLAGS or kubelet.config.keys() & _USER_FIELDS) or cpu_policy == "static"


def full_amount(roles: frozenset[Role], facts: Facts, recorded: Reservation | None = None) -> Resources:
    """Return what a node should reserve. A host on the edge between two sizes keeps its `recorded` amount."""

    def for_memory(memory: float) -> Resources:
        return Resources(
            millicores=_shares_for_size(MILLICORES_BY_CORES, facts.cores).total_for(roles),
            memory_mib=_shares_for_size(MIB_BY_GIB, memory / _LEAST_REPORTED_SHARE / (1 << 30)).total_for(
                roles
            ),
        )

    nearby = [for_memory(facts.memory * (1 + sign * _MEMORY_TOLERANCE)) for sign in (-1, 1)]
    return recorded.full if recorded and recorded.full in nearby else for_memory(facts.memory)


def _shares_for_size(table: Mapping[int, Shares], size: float) -> Shares:
    """Return the row of the largest size that the host reaches. A host below the first row reserves nothing."""
    reached = [least for least in table if size >= least]
    return table[max(reached)] if reached else Shares(0, 0, 0)


def as_settings(amount: Resources) -> dict[str, dict[str, str]]:
    """Return the KubeletConfiguration field that reserves `amount`, or nothing for a zero amount."""
    quantities = {
        **({"cpu": f"{amount.millicores}m"} if amount.millicores else {}),
        **({"memory": f"{amount.memory_mib}Mi"} if amount.memory_mib else {}),
    }
    return {FIELD: quantities} if quantities else {}


def eviction_threshold(kubelet: Kubelet, capacity: int) -> int:
    """Return how many bytes of memory must stay available for the kubelet to evict no pod."""
    texts: dict[str, object] = {}
    for flag, field in (("eviction-hard", "evictionHard"), ("eviction-soft", "evictionSoft")):
        if isinstance(signals := kubelet.config.get(field), dict):
            texts[flag] = signals.get("memory.available")
        flag_values = ",".join((kubelet.extra_args.get(flag, ""), *kubelet.extra_args_array.get(flag, ())))
        if match := re.search(r"memory\.available\s*<([^,]+)", flag_values):
            texts[flag] = match[1]
    thresholds = [_DEFAULT_EVICTION_THRESHOLD]
    for text in (str(value).strip() for value in texts.values()):
        # The kubelet rejects a bad value itself, and takes 100% to mean that the signal is off.
        with suppress(ValueError):
            if text != "100%":
                amount = parse_quantity(text.removesuffix("%"))
                thresholds.append(ceil(amount * capacity / 100 if text.endswith("%") else amount))
    return max(thresholds)

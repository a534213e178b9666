"""Checks that compare one setting with another. They read no file and use no network."""

import re
from collections.abc import Callable, Collection, Iterable

from kdeploy.config.checks import (
    addons,
    arguments,
    bare_metal,
    hardening,
    images,
    max_pods,
    nodes,
    pools,
    ranges,
    services,
)
from kdeploy.config.model import ClusterConfig
from kdeploy.config.problems import Problem

_RANGE_KEYS = r"services(\.kube-(api|controller)(\.(cluster_cidr|service_cluster_ip_range))?)?"
# Each check, and the keys without which its findings would be false.
_CHECKS: tuple[tuple[Callable[[ClusterConfig], Iterable[Problem]], str | None], ...] = (
    (nodes.check_roles, r"nodes(\.\d+(\.role.*)?)?|services(\.etcd(\.external_urls.*)?)?"),
    (nodes.check_names, None),
    (nodes.check_addresses, None),
    (nodes.check_logins, None),
    (nodes.check_taints, None),
    (nodes.check_upgrade_strategy, None),
    (ranges.check_ranges, _RANGE_KEYS),
    (max_pods.check_max_pods, r"network\.plugin"),
    (services.check_etcd, r"services\.etcd\.external_urls.*"),
    (services.check_webhook, r"authentication\.(strategy|webhook.*)"),
    (services.check_api_server, None),
    (services.check_kubelet, None),
    (services.check_reserved_flags, None),
    (arguments.check_arguments, None),
    (pools.check_pools, r"pools(\.[^.]+)?"),
    (pools.check_files, r"(pools\.[^.]+\.)?files\.\d+\.(roles|pools).*"),
    (pools.check_kubelet_fields, None),
    (hardening.check_oidc, None),
    (hardening.check_profile, None),
    (images.check_version, None),
    (images.check_system_images, None),
    (images.check_registries, None),
    (addons.check_network, r"network\.plugin"),
    (bare_metal.check_addresses, _RANGE_KEYS),
    (bare_metal.check_charts, None),
    (bare_metal.check_own_network, r"network\.plugin|charts.*"),
    (addons.check_dns, None),
    (addons.check_strategies, None),
    (addons.check_ingress, r"ingress\.provider"),
)


def check(config: ClusterConfig, *, rejected: Collection[str] = ()) -> list[Problem]:
    """Run every check on a configuration, and return the problems.

    `rejected` names keys whose written values were invalid and are missing from the model. A check that
    depends on one of them is skipped.
    """
    return [
        problem
        for run_check, needed_keys in _CHECKS
        if not (needed_keys and any(re.fullmatch(needed_keys, key) for key in rejected))
        for problem in run_check(config)
    ]

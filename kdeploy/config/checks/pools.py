"""Pools, the user's files, and KubeletConfiguration fields."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from kdeploy.config.host_files import HostFile
from kdeploy.config.kubelet_fields import FIELDS
from kdeploy.config.model import ClusterConfig
from kdeploy.config.problems import Kind, Problem, choice, error, shown, warning

_ISSUED = "kdeploy issues and renews the kubelet's certificates"
_RESERVED_FIELDS = {
    "containerRuntimeEndpoint": "pods run on kdeploy's own containerd",
    "cgroupDriver": "kdeploy's containerd uses the systemd cgroup driver",
    "clusterDNS": "use `services.kubelet.cluster_dns_server`",
    "clusterDomain": "use `services.kubelet.cluster_domain`",
    "registerWithTaints": "use `taints`",
    **dict.fromkeys(("port", "healthzPort"), "use the flag under `services.kubelet.extra_args`"),
    **dict.fromkeys(
        ("tlsCertFile", "tlsPrivateKeyFile", "serverTLSBootstrap", "rotateCertificates"), _ISSUED
    ),
}
_SECURITY_FIELDS = ("authentication", "authorization", "readOnlyPort")


def check_pools(config: ClusterConfig) -> Iterator[Problem]:
    """Check that each pool that is named exists, and that pools' names and kubelet ports cause no clash."""
    uses = [(f"nodes.{index}.pool", node.pool) for index, node in enumerate(config.nodes) if node.pool]
    uses += [(f"{key}.pools", name) for key, file in _all_files(config) for name in file.pools]
    known = f"the pools are {', '.join(config.pools)}" if config.pools else "define it under `pools`"
    for key, name in uses:
        if name not in config.pools:
            yield error(key, f"there is no pool {name}; {known}")
    names = {node.name for node in config.nodes}
    for name, pool in config.pools.items():
        if name in names:
            yield error(
                f"pools.{name}",
                "a node has the same name as this pool, so --limit could mean either; rename the pool",
            )
        for flag in {"port", "healthz-port"} & pool.kubelet.extra_args.keys():
            yield error(
                f"pools.{name}.kubelet.extra_args.{flag}",
                "must be the same on every node; set it under `services.kubelet.extra_args`",
            )


def check_files(config: ClusterConfig) -> Iterator[Problem]:
    """Check that no node gets two files at one path, or one file below another."""
    sample_nodes = {(node.roles, node.pool): node for node in config.nodes}.values()
    earlier: list[tuple[str, HostFile, set[str]]] = []
    for key, file in _all_files(config):
        block = key.rpartition("files.")[0]
        nodes = {n.name for n in sample_nodes if file.goes_to(n) and block in ("", f"pools.{n.pool}.")}
        for other_block, other, its_nodes in earlier:
            is_twice = other.path == file.path and other_block == block
            is_nested = file.path.startswith(f"{other.path}/") or other.path.startswith(f"{file.path}/")
            if (is_twice or is_nested) and (both := nodes & its_nodes):
                yield error(
                    f"{key}.path",
                    f"clashes with {shown(other.path)} on {min(both)}: the paths are the same, or one is "
                    "inside the other; keep one of the two files",
                )
        earlier.append((block, file, nodes))


def check_kubelet_fields(config: ClusterConfig) -> Iterator[Problem]:
    """Check the KubeletConfiguration fields of the cluster and of each pool."""
    yield from _check_fields("services.kubelet.config", config.services.kubelet.config)
    for name, pool in config.pools.items():
        yield from _check_fields(f"pools.{name}.kubelet.config", pool.kubelet.config)


def _check_fields(block: str, settings: Mapping[str, Any]) -> Iterator[Problem]:
    """Report the reserved, risky, misspelled and unknown fields of one `config` block."""
    by_spelling = {field.lower(): field for field in FIELDS}
    for field, value in settings.items():
        key = f"{block}.{field}"
        if field in _RESERVED_FIELDS and value is not False:
            yield error(
                key,
                f"you cannot set this field, because kdeploy depends on its own value; {_RESERVED_FIELDS[field]}",
                Kind.UNSUPPORTED,
            )
        elif field in _SECURITY_FIELDS and value:
            yield choice(
                key, "this field may open the kubelet's API to clients that kdeploy would otherwise block"
            )
        elif field not in FIELDS:
            bare = field.lower().replace("-", "").replace("_", "")
            if guess := get_close_matches(bare, by_spelling, n=1, cutoff=0.85):
                yield error(
                    key, f"is not a field of KubeletConfiguration; did you mean {by_spelling[guess[0]]}?"
                )
            else:
                yield warning(
                    key,
                    "is not a KubeletConfiguration field that kdeploy knows; `up` checks it with the "
                    "kubelet before applying it",
                )


def _all_files(config: ClusterConfig) -> Iterator[tuple[str, HostFile]]:
    """Yield every entry of `files`, the pools' too, with its dotted key."""
    yield from ((f"files.{index}", file) for index, file in enumerate(config.files))
    for name, pool in config.pools.items():
        yield from ((f"pools.{name}.files.{index}", file) for index, file in enumerate(pool.files))

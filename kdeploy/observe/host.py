"""Reads one host: its facts, its containers and images, and kdeploy's files."""

import base64
import json
import time
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from operator import methodcaller
from typing import Any

from kdeploy.catalogue import version_in
from kdeploy.clients.docker_errors import DockerNotFoundError
from kdeploy.clients.host import Host
from kdeploy.clients.root_shell import NoHelperImageError
from kdeploy.clients.scripts import ask_as_root
from kdeploy.config import Node, Role
from kdeploy.desired import layout
from kdeploy.desired.components.etcd import DATA_DIR
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.setups import runtime
from kdeploy.desired.setups.snapshots import SUFFIX
from kdeploy.model.observed import ContainerSeen, Facts, HostSeen, Identity, Json
from kdeploy.model.rke import LABEL as RKE_LABEL
from kdeploy.observe.outputs import (
    AnswersOutput,
    DockerProxyOutput,
    FactsOutput,
    InventoryOutput,
    PodImagesOutput,
)
from kdeploy.observe.survey import survey
from kdeploy.state.model import Header
from kdeploy.support.errors import InputError, KdeployError
from kdeploy.support.image_reference import ImageReference

_CAP_SYS_RESOURCE = 1 << 24
_OPEN_FILES = 1048576
# What `docker update` can set, and kdeploy never does.
_LIMITS = ("Memory", "NanoCpus", "CpuQuota", "CpusetCpus", "CpusetMems", "PidsLimit")
_HEALTH_PORTS = (layout.KUBELET_HEALTH_PORT, layout.KUBE_PROXY_HEALTH_PORT)


def observe_host(
    host: Host,
    entry: Node,
    paths: layout.DataPaths,
    *,
    may_be_nat: bool = False,
    with_health: bool = False,
    install_helper: Callable[[Host, frozenset[str]], None] | None = None,
) -> HostSeen:
    """Read a host's facts, containers, images and files.

    `with_health` also asks the node's plain HTTP health endpoints. `install_helper` is given the host and its
    images before root is needed.
    """
    script = FactsOutput.script(
        path=layout.HOST_PATH,
        internal_address=entry.internal_address,
        identity=layout.IDENTITY,
        may_be_nat=may_be_nat,
    )
    if with_health:
        ports = (*_HEALTH_PORTS, *(() if Role.CONTROLPLANE in entry.roles else (layout.API_PORT,)))
        script += AnswersOutput.script(identity=layout.IDENTITY, ports=ports)
    found = survey(host, script, _inventory_script(paths, paths.etcd), tuple(COMPONENTS))
    output, listed = FactsOutput.parse(found.facts, host.name), found.containers
    facts, clock_ahead = _facts(output, host, entry.internal_address), output.now - time.time()
    containers = {
        name: _container(item, found.details.get(name), output.now)
        for item in listed
        for name in (name.lstrip("/") for name in item["Names"] or ())
    }
    if not facts.identity:
        facts = replace(facts, identity=_labelled_identity(listed))
    replies = AnswersOutput.parse(found.facts, host.name).answers if with_health else ()
    answers = {port: int(status) for port, status in replies if status.isdecimal()}
    seen = HostSeen(facts, host.ssh.host_key or "", containers, image_names(found.images))
    seen = replace(seen, answers=answers, clock_ahead=clock_ahead)
    if install_helper:
        install_helper(host, seen.images)
    kubelet = containers.get(layout.KUBELET)
    host.root.may_use_kubelet = bool(found.inventory is not None and kubelet and kubelet.spec)
    try:
        return _with_inventory(
            seen, host, paths, listed, found.inventory if host.root.may_use_kubelet else None
        )
    except NoHelperImageError as error:
        if not facts.identity:
            return seen
        error.remedy = "Run `kdeploy up` to pull the image."
        raise


def _container(listed: Json, details: Json | None, now: float) -> ContainerSeen:
    """Describe a container from Docker's list, and a component's also from its `details`. `now` is the host's time."""
    labels = listed["Labels"] or {}
    seen = ContainerSeen(
        listed["State"] == "running",
        labels.get(layout.SPEC_LABEL),
        RKE_LABEL in labels,
        listed.get("Image", ""),
    )
    if not details:
        return seen
    seen = replace(seen, restarts=details["RestartCount"], altered=_altered_settings(details["HostConfig"]))
    if details["State"]["Status"] != "running":
        return seen
    started = details["State"]["StartedAt"]
    return replace(seen, started=started, uptime=now - int(datetime.fromisoformat(started).timestamp()))


def _altered_settings(settings: Json) -> str:
    """Name the settings of a container that are not as kdeploy makes them."""
    policy = [] if settings["RestartPolicy"]["Name"] == "always" else ["RestartPolicy"]
    return ", ".join([*policy, *(key for key in _LIMITS if settings.get(key) not in (None, "", 0, -1))])


def image_names(listed: list[Json]) -> frozenset[str]:
    """Return the full name of every tag and digest in Docker's list of images."""
    return frozenset(
        _full_name(name)
        for image in listed
        for name in (*(image.get("RepoTags") or ()), *(image.get("RepoDigests") or ()))
    )


@lru_cache(maxsize=1024)
def _full_name(image: str) -> str:
    return str(ImageReference.parse(image))


def with_pod_images(host: Host, seen: HostSeen, paths: layout.DataPaths) -> HostSeen:
    """Add the images that the pods' runtime has, or is about to import."""
    waiting = runtime.waiting_images(paths)
    # `plan` brings no helper, and a host without one has had nothing from kdeploy.
    with suppress(NoHelperImageError):
        images = ask_as_root(
            host, PodImagesOutput, repeatable=True, unit=runtime.UNIT, ctr=runtime.CTR, waiting=waiting
        )
        return replace(seen, pod_images=frozenset((*images.imported, *images.waiting)))
    return seen


def _facts(output: FactsOutput, host: Host, internal_address: str) -> Facts:
    """Turn the script's output into facts. Raise an error for a host whose address or containerd is missing."""
    if not output.addresses:
        raise KdeployError(
            "cannot list the host's IPv4 addresses",
            code="host_unfit",
            node=host.name,
            remedy="Install iproute2 on the host, and give the host an IPv4 address.",
        )
    if not output.device or output.ip.startswith("127."):
        raise InputError(
            f"{internal_address} is not an address of this host, which has {' '.join(output.addresses)}",
            code="bad_address",
            node=host.name,
            remedy="Set the node's `internal_address` to the address that the other nodes use to reach this host.",
        )
    if not (version := version_in(output.containerd_version)):
        raise KdeployError(
            "the host has no containerd, which comes with Docker",
            code="host_unfit",
            node=host.name,
            remedy="Install Docker from your distribution's or Docker's own packages, not as a snap.",
        )
    may_raise_limits = bool(int(output.capabilities, 16) & _CAP_SYS_RESOURCE)
    own_limit = _OPEN_FILES if output.open_files == "unlimited" else output.open_files
    return Facts(
        ip=output.ip,
        identity=Identity(*output.identity) if len(output.identity) == 2 else None,
        machine=output.machine,
        architecture=output.architecture,
        device=output.device,
        ipv6_addresses=tuple(sorted(output.ipv6)),
        mtu=output.mtu or 1500,
        links=dict(output.addressed_links),
        cores=output.cores or 1,
        memory=output.memory_kib << 10,
        iptables_backend="nft" if "nf_tables" in output.iptables_version else "legacy",
        containerd=output.containerd,
        containerd_version=version,
        may_raise_limits=may_raise_limits,
        open_files=_OPEN_FILES if may_raise_limits else min(own_limit, _OPEN_FILES),
        resolv_conf=output.resolv_conf,
        has_nameservers=bool(output.nameservers),
    )


def _labelled_identity(containers: list[dict[str, Any]]) -> Identity | None:
    """Read the host's identity from its containers' labels, so that it survives the loss of /etc/kdeploy."""
    for labels in (entry["Labels"] or {} for entry in containers):
        if layout.HOST_LABEL in labels:
            return Identity(labels[layout.CLUSTER_LABEL], labels[layout.HOST_LABEL])
    return None


def _etcd_mounts(containers: list[dict[str, Any]]) -> dict[str, str]:
    """Return the host paths of etcd's data by their path in its container. `extra_binds` can move them."""
    mounts = (
        mount
        for entry in containers
        if f"/{layout.ETCD}" in (entry["Names"] or ())
        for mount in entry.get("Mounts") or ()
    )
    return {
        m["Destination"]: m["Source"] for m in mounts if f"{m['Destination']}/".startswith(f"{DATA_DIR}/")
    }


@lru_cache(maxsize=8)
def _inventory_script(paths: layout.DataPaths, etcd_data: str) -> str:
    return InventoryOutput.script(
        config_dir=layout.CONFIG_DIR,
        drop_ins=layout.DROP_INS,
        runtime_drop_ins=layout.RUNTIME_DROP_INS,
        state_header=layout.STATE_HEADER,
        etcd_data=etcd_data,
        snapshots=paths.snapshots,
        suffix=SUFFIX,
    )


def _with_inventory(
    seen: HostSeen, host: Host, paths: layout.DataPaths, listed: list[dict[str, Any]], surveyed: str | None
) -> HostSeen:
    """Add what only root can read: kdeploy's files, the set-ups and etcd's data.

    `surveyed` is the inventory script's output, if the survey has run it already.
    """
    mounts = _etcd_mounts(listed)
    etcd_data = mounts.get(DATA_DIR, paths.etcd)
    if surveyed is None or etcd_data != paths.etcd:
        surveyed = host.root.run(_inventory_script(paths, etcd_data), repeatable=True)
    inventory = InventoryOutput.parse(surveyed, host.name)
    sums = {path: digest for digest, path in inventory.file_sums}
    header, is_split = None, len(mounts) > 1
    is_incomplete = inventory.has_etcd_data and not inventory.has_etcd_files and not is_split
    stamps = {name: stamp.partition("-") for name, stamp in inventory.setups}
    revisions = {name: revision for name, (_, _, revision) in stamps.items()} | {
        name.lstrip("/"): (entry["Labels"] or {}).get(layout.REVISION_LABEL, "")
        for entry in listed
        for name in entry["Names"] or ()
    }
    with suppress(ValueError):
        header = Header.model_validate_json(inventory.state_header)
    return replace(
        seen,
        containers=_with_true_states(host, seen, listed, inventory.live_containers),
        facts=replace(
            seen.facts, docker_proxy=_docker_proxy(inventory), runtime_drop_ins=_drop_ins(inventory)
        ),
        files={path: f"{sums.get(path)} {mode} {owner}" for mode, owner, path in inventory.file_modes},
        setups={name: digest for name, (digest, _, _) in stamps.items()},
        revisions={name: int(text) for name, text in revisions.items() if text.isdecimal()},
        outdated_setups=frozenset(inventory.outdated_setups),
        has_etcd_data=inventory.has_etcd_data or is_split,
        etcd_damage="some of its files are gone" if is_incomplete else "",
        has_snapshots=inventory.has_snapshots,
        state_copy=header,
        has_service_rules=inventory.has_service_rules,
        lost_host_ports=inventory.lost_host_ports,
        has_cni_config=inventory.has_cni_config,
        cni_programs=frozenset(inventory.cni_programs),
    )


def _with_true_states(
    host: Host, seen: HostSeen, listed: list[dict[str, Any]], alive: tuple[str, ...]
) -> dict[str, ContainerSeen]:
    """Return the containers, asking Docker again about any whose listed state its processes contradict.

    Docker's list misses what happened while the disk was full.
    """
    containers = dict(seen.containers)
    for entry in listed:
        name = (entry["Names"] or [""])[0].lstrip("/")
        if (
            name in containers
            and containers[name].spec
            and containers[name].running != (entry["Id"] in alive)
        ):
            with suppress(DockerNotFoundError):
                details = host.docker.call(methodcaller("inspect_container", entry["Id"]))
                containers[name] = replace(containers[name], running=details["State"]["Status"] == "running")
    return containers


def _docker_proxy(output: DockerProxyOutput) -> dict[str, str]:
    """Return the Docker daemon's proxy variables. daemon.json outranks its environment."""
    settings = [row.partition("=")[::2] for row in output.proxy_variables]
    with suppress(KeyError, ValueError, AttributeError):
        settings += json.loads(output.daemon_json)["proxies"].items()
    return {name.upper().replace("-", "_"): str(value) for name, value in settings if value}


def _drop_ins(inventory: InventoryOutput) -> dict[str, Json | str]:
    """Parse containerd's drop-in files. One that is not valid TOML gives the parser's message instead."""
    found: dict[str, Json | str] = {}
    for content, path in inventory.runtime_drop_ins:
        try:
            found[path] = tomllib.loads(base64.b64decode(content).decode("utf-8-sig"))
        except ValueError as error:
            found[path] = str(error)
    return found

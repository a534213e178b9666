"""The values that describe a node."""

import hashlib
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kdeploy.config import Role, Taint
from kdeploy.desired import layout
from kdeploy.model.objects import Json, Ref
from kdeploy.state.model import NodeRecord

ROOT = "0:0"


def digest(*parts: object) -> str:
    """Return a short, stable hash of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def merged(base: Any, over: Any) -> Any:
    """Return `base` overridden by `over`. Mappings are merged key by key, and anything else in `over` wins."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: merged(base.get(key), value) for key, value in over.items()}
    return over


@dataclass(frozen=True)
class File:
    """A file that kdeploy writes on a host."""

    path: str
    content: str = field(repr=False)
    mode: int = 0o600
    owner: str = ROOT
    secret: bool = False

    def __post_init__(self) -> None:
        # Most files are the same on every worker, so they share one text.
        object.__setattr__(self, "content", sys.intern(self.content))

    @property
    def data(self) -> bytes:
        """Its bytes. Those of a binary file stand in `content` as Python's surrogate escapes."""
        return self.content.encode(errors="surrogateescape")

    @property
    def is_secret(self) -> bool:
        """Whether `plan` must show nothing of its content, old or new."""
        return self.secret or "PRIVATE KEY" in self.content

    @cached_property
    def fingerprint(self) -> str:
        """Its SHA-256, mode and owner, in the form in which hosts report them."""
        return f"{hashlib.sha256(self.data).hexdigest()} {self.mode:o} {self.owner}"


@dataclass(frozen=True)
class Probe:
    """A health endpoint on the host's loopback."""

    port: int
    path: str
    authority: str | None = None
    """The CA that signs its certificate; None for plain HTTP."""
    is_proxied: bool = False
    """The port belongs to a TCP proxy, which passes connections on to a ready server on another host."""


@dataclass(frozen=True)
class Port:
    """A port that a node listens on."""

    number: int
    purpose: str
    callers: frozenset[Role] = frozenset()
    """The roles that reach it from other hosts."""
    protocol: str = "tcp"
    mesh: bool = False
    """Every node calls every other."""

    def __str__(self) -> str:
        return f"{self.number}/{self.protocol} ({self.purpose})"


@dataclass(frozen=True)
class PodTest:
    """How a new pod proves a change on its node."""

    suspect: str
    """What to correct if the pod works only without the change."""
    needs_new_service: bool = False
    """The rules for existing Services outlast the change, so only a new Service proves it."""
    resolves_names: bool = True


@dataclass(frozen=True)
class Container:
    """A component as it runs on one node."""

    name: str
    image: str
    command: tuple[str, ...]
    probe: Probe
    files: tuple[File, ...] = ()
    binds: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    user: str = ROOT
    privileged: bool = False
    host_namespaces: bool = False
    data_directories: tuple[str, ...] = ()
    first_start_args: tuple[str, ...] = ()
    """Arguments that a running container no longer needs, so changing them restarts nothing."""
    outranks_pods: bool = False
    """It gets the processor before pods do, and is killed after them when memory runs out."""
    capabilities: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    """Digests of the user's files that it reads."""
    revocations: File | None = None
    """Its list of revoked certificates. It reads that for each connection, so a new list restarts nothing."""
    writes_service_rules: bool = False
    """It writes the iptables rules for Services when it starts, and may not notice for an hour that they are gone."""
    revision: int = field(default=0, compare=False)
    """The revision of the configuration that it was made from. The host records it."""

    @property
    def all_files(self) -> tuple[File, ...]:
        """Every file in its folder."""
        return (*self.files, self.revocations) if self.revocations else self.files

    @cached_property
    def digest(self) -> str:
        """A hash of the settings whose change replaces the container. The container has it as a label."""
        files = [(file.path, file.fingerprint) for file in self.files]
        privileges = (self.user, self.privileged, self.host_namespaces, self.outranks_pods, self.capabilities)
        return digest(self.image, self.command, self.binds, self.env, privileges, files, self.reads)


@dataclass(frozen=True)
class Setup:
    """Something on a host that is not a container: files, and a script that puts them into effect."""

    name: str
    purpose: str
    apply: str
    check: str
    """A script that succeeds for as long as the set-up is in effect."""
    contents: tuple[File, ...] = ()
    images: tuple[str, ...] = ()
    remedy: str | None = None
    undo: str = ""
    """Left on the host, and run when the set-up is no longer wanted or the host is cleaned."""
    reload: str = ""
    """Puts into effect whichever of its files are on the host. A rollback runs it on the older ones."""
    also_changes: tuple[str, ...] = ()
    """What `apply` writes apart from its files. These paths go into its rollback copy too."""
    needs: tuple[str, ...] = ()
    """The set-ups of its node that must be applied first, and `etcd` if that must work."""
    pod_trial: PodTest | None = None
    """A change is rolled back unless a new pod then works on the node."""
    runs_pods: bool = False
    """Applying it restarts the program that runs the node's pods."""
    is_heavy: bool = False
    """It keeps the host's disk busy."""
    follows_nodes: bool = False
    """It is applied on every node when another joins or leaves. That is brief, and safe to repeat."""
    has_own_phase: bool = False
    """The planner has a phase that decides when it is applied."""
    is_current: str = ""
    """A script that fails once a package upgrade has replaced a program that still runs."""
    revision: int = field(default=0, compare=False)
    """The revision of the configuration that it was made from. The host records it."""

    @cached_property
    def files(self) -> tuple[File, ...]:
        """Its contents, and the scripts that stay on the host."""
        scripts = {"check": self.check, "is-current": self.is_current, "undo": self.undo}
        directory = layout.directory(self.name)
        return (
            *self.contents,
            *(File(f"{directory}/{name}", text) for name, text in scripts.items() if text),
        )

    @cached_property
    def digest(self) -> str:
        """A hash of its script and files. The host records it once the set-up is applied."""
        return digest(self.apply, [(file.path, file.fingerprint) for file in self.files])


@dataclass(frozen=True)
class NodeObject:
    """The parts of a Kubernetes Node that kdeploy manages."""

    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    pod_ranges: tuple[str, ...]
    awaits_cloud_provider: bool = False
    ip: str | None = None
    """The address that its kubelet will report, where that is known."""
    keeps_cordon: bool = False
    """An unfinished operation needs kdeploy's cordon to stay."""


@dataclass(frozen=True)
class NodeSpec:
    """All that one node should have."""

    record: NodeRecord
    containers: Mapping[str, Container]
    setups: Mapping[str, Setup]
    node_object: NodeObject
    left_alone: frozenset[str] = frozenset()
    """Set-ups whose content this run does not know. It neither writes nor removes them."""

    @property
    def images(self) -> list[str]:
        """The images of its containers and set-ups."""
        needed = [container.image for container in self.containers.values()]
        return needed + [image for setup in self.setups.values() for image in setup.images]


@dataclass(frozen=True)
class Portion:
    """What one step does of an add-on whose objects come before, between and after charts."""

    postponed: frozenset[Ref] = frozenset()
    """What a later step applies or deletes."""
    earlier: frozenset[Ref] = frozenset()
    """What an earlier step has applied or deleted."""
    from_charts: frozenset[Ref] = frozenset()
    """Objects that it takes over from a release."""
    to_charts: frozenset[Ref] = frozenset()
    """Objects that have left it for a release, and so are not deleted."""
    applied_by_charts: frozenset[Ref] = frozenset()
    """What the releases before it create or change."""
    awaits_deletions: bool = False
    """A release that goes next may run their finalizers."""
    follows_unknown_objects: bool = False
    """A release comes first whose objects are not known yet."""

    def postpones(self, ref: Ref) -> bool:
        """Return whether a later step applies or deletes an object."""
        return _is_among(ref, self.postponed)

    def covers(self, ref: Ref) -> bool:
        """Return whether this step applies or deletes an object that has to change."""
        return not _is_among(ref, self.postponed | self.earlier)


def _is_among(ref: Ref, refs: frozenset[Ref]) -> bool:
    """Look for an object. Whoever named it before its kind was served could not know if it has a namespace."""
    return ref in refs or any(
        ref.without_namespace() == other.without_namespace() and not (ref.namespace and other.namespace)
        for other in refs
    )


WHOLE = Portion()


@dataclass(frozen=True)
class Addon:
    """A set of Kubernetes objects that kdeploy applies and prunes together."""

    name: str
    objects: tuple[Json, ...] = field(repr=False)
    follows_nodes: bool = False
    """Its objects depend on the node list, so removing a node applies it again."""
    awaits: tuple[Json, ...] = ()
    """Namespaces, CRDs and operators of other add-ons and of charts, which its objects may need."""
    rke_block: str = ""
    """Where RKE's version of it still runs: its block in cluster.yml."""
    kept: bool = False
    """RKE's version stays, and nothing is applied or pruned."""
    is_users: bool = False
    """Its objects come from the user's manifests, so the server is asked about them first."""
    is_network: bool = False
    """It is the pod network, so one node tries a change before the others get it."""
    is_urgent: bool = False
    """A new cluster waits longest for it, so its images are pulled before the others'."""
    cni_program: str = ""
    """For the pod network: the CNI plugin that its pod installs on each node, if it installs one."""
    lists_retired_hosts: bool = False
    """It is made again from the state each time that it is applied."""
    leaves_nothing: bool = False
    """Once it is turned off, its Namespaces and CRDs go too, unless the user has objects of its kinds."""

    @property
    def is_own_network(self) -> bool:
        """Whether it is the pod network, and its pods are kdeploy's and no longer RKE's."""
        return self.is_network and bool(self.objects) and not self.rke_block

"""What steps work with."""

import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from kdeploy.catalogue import Version, resolve
from kdeploy.clients.cluster import ClusterClients
from kdeploy.clients.host import Host
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.config import ClusterConfig
from kdeploy.desired.layout import DataPaths
from kdeploy.model.observed import Facts
from kdeploy.state.model import State
from kdeploy.steps.behaviour import Behaviour
from kdeploy.steps.control import Control
from kdeploy.steps.image_supply import ImageSupply
from kdeploy.steps.state_writer import StateWriter


@dataclass(frozen=True)
class DrainOptions:
    """The command line's `--force` and `--drain-timeout`."""

    force: bool = False
    timeout: float | None = None


@dataclass(frozen=True)
class HostContext:
    """What a step that needs no cluster works with."""

    config: ClusterConfig
    control: Control
    hosts: Mapping[str, Host]
    critical: Collection[str]
    """Nodes that do not count towards `concurrency`, as the others wait for them."""
    images: ImageSupply

    def host(self, node: str) -> Host:
        """Return the connection to a node's host."""
        return self.hosts[node]


@dataclass(frozen=True)
class Context(HostContext):
    """What a step on a cluster works with."""

    clients: ClusterClients
    writer: StateWriter
    host_ids: Mapping[str, str]
    facts: Mapping[str, Facts]
    behaviours: Mapping[str, Behaviour]
    """Each component's behaviour, by its name."""
    drain: DrainOptions = DrainOptions()
    applying: threading.Lock = field(default_factory=threading.Lock)
    untried: set[str] = field(default_factory=set)
    """Nodes that still have to prove that they run pods: after a repair, a doubt, or a change while not Ready."""
    vacant: set[tuple[str, str]] = field(default_factory=set)
    """On hosts that had no container: the components that the run has yet to start, by node and name."""
    starts: dict[tuple[str, str], str] = field(default_factory=dict)
    """When containers started that the run is known to have left alone, by node and name."""
    rolled_back: set[str] = field(default_factory=set)
    """Nodes that the run has rolled back, or has tried to."""
    _rollback_locks: dict[str, threading.Lock] = field(default_factory=dict)

    def rollback_lock(self, node: str) -> threading.Lock:
        """Return the lock that keeps two failing steps from rolling one node back at the same time."""
        return self._rollback_locks.setdefault(node, threading.Lock())

    @property
    def api(self) -> KubernetesClient:
        return self.clients.api

    @property
    def state(self) -> State:
        return self.writer.state

    @property
    def version(self) -> Version:
        return resolve(self.state.kubernetes_version)

    @property
    def paths(self) -> DataPaths:
        return DataPaths(self.state.fixed["prefix_path"])

"""What steps work with."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from kdeploy.clients.cluster import ClusterClients
from kdeploy.clients.host import Host
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.config import ClusterConfig
from kdeploy.desired.layout import DataPaths
from kdeploy.observed import Facts
from kdeploy.runner.control import Control
from kdeploy.state.model import State
from kdeploy.steps.ledger import Ledger


@dataclass(frozen=True)
class DrainOptions:
    force: bool = False
    timeout: float | None = None


@dataclass(frozen=True)
class Context:
    config: ClusterConfig
    clients: ClusterClients
    ledger: Ledger
    control: Control
    host_ids: Mapping[str, str]
    facts: Mapping[str, Facts]
    drain: DrainOptions = DrainOptions()
    applying: threading.Lock = field(default_factory=threading.Lock)
    untried: set[str] = field(default_factory=set)
    """Nodes that changed while they were not Ready, and so still have to prove that they run pods."""

    def host(self, node: str) -> Host:
        return self.clients.hosts[node]

    @property
    def api(self) -> KubernetesClient:
        return self.clients.api

    @property
    def state(self) -> State:
        return self.ledger.state

    @property
    def paths(self) -> DataPaths:
        return DataPaths(self.state.fixed["prefix_path"])

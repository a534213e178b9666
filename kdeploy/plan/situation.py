"""Everything that a planner is given, and the stages that its parts share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from kdeploy.catalogue import Version
from kdeploy.config import Role
from kdeploy.desired.model import Addon, NodeSpec, Setup
from kdeploy.observed import Observed
from kdeploy.plan import versions
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.roster import Roster
from kdeploy.state.model import NodeRecord, State


@dataclass(frozen=True)
class Situation:
    roster: Roster
    observed: Observed
    specs: Mapping[str, NodeSpec]
    """For each staying node that answers."""
    state: State
    """The state to record before anything changes."""
    state_change: str | None = None
    """Why it must be saved, if it must."""
    addons: tuple[Addon, ...] = ()
    interim_routes: Mapping[str, Setup] = field(default_factory=dict)
    """Host settings that connect leaving and joining nodes while pods move from one to the other."""
    external_etcd: bool = False
    membership_only: bool = False
    """Leave cluster.yml's other pending changes for `up`."""
    worker_batch: int = 1
    drain_for_restarts: bool = False
    etcd_versions: tuple[Version, ...] = ()
    """Of the members that answer."""
    encryption_stages: tuple[tuple[State, Mapping[str, NodeSpec]], ...] = ()
    """The stages that remain after the recorded one, each with what the control-plane nodes then run."""
    sequel: "Situation | None" = None
    """During a takeover, what is wanted once every node has converted."""

    @property
    def upgrading(self) -> bool:
        """This run brings the API servers to a new version."""
        return versions.awaits_api_servers(self.state) and not self.membership_only

    def staying(self, role: Role) -> list[NodeRecord]:
        return [record for record in self.roster.staying if role in record.roles]

    @cached_property
    def founders_must_agree(self) -> bool:
        """This run founds an etcd cluster of several members."""
        return not self.state.etcd_cluster_id and len(self.staying(Role.ETCD)) > 1

    @cached_property
    def down(self) -> list[str]:
        """Staying etcd and control-plane nodes that do not answer."""
        return [r.name for r in self.roster.staying if r.is_critical and r.name not in self.observed.hosts]


class Stages:
    """The order that keeps a cluster serving: add and repair, move pods, restart, and only then take away."""

    def __init__(self, graph: Graph) -> None:
        self.pulled = graph.milestone("images pulled")
        self.saved = graph.milestone("state saved", self.pulled)
        self.etcd_repaired = graph.milestone("etcd repaired", self.saved)
        self.etcd_grown = graph.milestone("etcd grown", self.saved)
        self.apis_started = graph.milestone("API servers started", self.etcd_grown)
        self.drained = graph.milestone("leaving nodes drained", self.apis_started)
        self.proxies_updated = graph.milestone("proxies updated", self.drained)
        self.apis_restarted = graph.milestone("API servers restarted", self.proxies_updated)
        self.controllers_restarted = graph.milestone("controllers restarted", self.apis_restarted)
        self.apis_stopped = graph.milestone("old API servers stopped", self.apis_restarted)
        self.etcd_shrunk = graph.milestone("etcd shrunk", self.apis_stopped)
        self.upgraded: Step | None = None
        """In an upgrade, the step after which components other than the API servers may run the new version."""
        self.writable: Step | None = None
        """While etcd has an alarm, the step after which it takes writes again."""
        self.network_tried: Step | None = None
        """The step that gives one node the static network's new settings."""
        self.claimed: dict[str, Step] = {}
        """For each staying node that answers: it may now be changed."""
        self.local_api: dict[str, Step] = {}
        """The step, if any, that starts what a node reaches the API through."""
        self.newcomers: list[Step] = []
        """Steps after which new nodes can take pods."""

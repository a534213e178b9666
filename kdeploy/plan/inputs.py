"""Everything that a planner is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from kdeploy.config import Role
from kdeploy.desired.model import Addon, NodeSpec, Setup
from kdeploy.model.bundle import Bundle
from kdeploy.model.charts import HelmRelease
from kdeploy.model.observed import Json, Observed
from kdeploy.plan import versions
from kdeploy.plan.membership import Membership
from kdeploy.plan.scope import EVERYTHING, Scope
from kdeploy.state.model import NodeRecord, State


@dataclass(frozen=True)
class Desired:
    """What the cluster should be at the end of a run."""

    membership: Membership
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
    worker_batch: int = 1
    drain_for_restarts: bool = False
    encryption_stages: tuple[tuple[State, Mapping[str, NodeSpec]], ...] = ()
    """The stages that remain after the recorded one, each with what the control-plane nodes then run."""
    bundle: Bundle | None = None
    """Where images come from instead of their registries."""
    charts: tuple[HelmRelease, ...] | None = None
    """None where the run leaves releases alone."""
    unlisted: frozenset[str] = frozenset()
    """Nodes that stay though the file lacks them. Their labels, pools and files are not known, and so are left."""
    helm_image: str = ""
    addon_workloads: Mapping[str, Sequence[Json]] = field(default_factory=dict)
    """By built-in add-on: the workloads whose images are brought to the nodes ahead of their pods."""


@dataclass(frozen=True)
class PlanInput:
    """What is desired, what is observed, and the scope that the user asked for."""

    desired: Desired
    observed: Observed
    asked: Scope = EVERYTHING

    @cached_property
    def scope(self) -> Scope:
        """What was asked for, less what has to wait for hosts that are down."""
        critical = (record.name for record in self.membership.staying if record.is_critical)
        return replace(self.asked, down=tuple(name for name in critical if name not in self.observed.hosts))

    @property
    def membership(self) -> Membership:
        return self.desired.membership

    @property
    def specs(self) -> Mapping[str, NodeSpec]:
        return self.desired.specs

    @property
    def state(self) -> State:
        return self.desired.state

    @cached_property
    def upgrading(self) -> bool:
        """Whether this run brings the API servers to a new version."""
        return versions.awaits_api_servers(self.state) and not self.scope.membership_only

    def staying(self, role: Role) -> list[NodeRecord]:
        """Return the staying nodes that have a role, also those that do not answer."""
        return [record for record in self.membership.staying if role in record.roles]

    def specs_with(self, role: Role) -> list[NodeSpec]:
        """Return the specs of the staying nodes that have a role, and answer."""
        return [self.specs[record.name] for record in self.staying(role) if record.name in self.specs]

    @property
    def drains_for_restarts(self) -> bool:
        """Whether a worker is drained before its kubelet or pod runtime restarts."""
        return self.desired.drain_for_restarts and self.scope.may_drain

    @cached_property
    def has_ready_api_server(self) -> bool:
        """Whether some API server that stays is ready."""
        return any(self.observed.hosts[s.record.name].api_ready for s in self.specs_with(Role.CONTROLPLANE))

    @cached_property
    def founders_must_agree(self) -> bool:
        """Whether this run founds an etcd cluster of several members."""
        return not self.state.etcd_cluster_id and len(self.staying(Role.ETCD)) > 1

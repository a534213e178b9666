"""Asks before a run takes anything away."""

from dataclasses import dataclass

from kdeploy.engine.run_options import Confirm
from kdeploy.engine.session import Session
from kdeploy.features.converge import typo_guard
from kdeploy.features.converge.change import Change
from kdeploy.plan import guards
from kdeploy.plan.graph import Plan
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.membership import Membership
from kdeploy.state.model import State
from kdeploy.support.errors import RefusedError, some


@dataclass(frozen=True)
class Consent:
    """How far the caller agrees to things being taken away."""

    yes: bool = False
    remove: bool = True
    confirm: Confirm | None = None

    def require_for_roles(self, before: State | None, membership: Membership) -> None:
        """Ask before a node loses a role, or refuse that with --no-remove."""
        for name, lost in _lost_roles(before, membership).items():
            if not self.remove:
                raise RefusedError(
                    f"the cluster file no longer gives it {lost}, and --no-remove was given",
                    code="removal_declined",
                    node=name,
                    remedy="Put its roles back, or run `kdeploy up` without --no-remove.",
                )
            if not self.yes and self.confirm and not self.confirm(f"Take {lost} away from {name}?"):
                raise RefusedError(f"{name} keeps its roles", code="removal_declined")

    def require(self, membership: Membership) -> None:
        """Ask before nodes are removed. Refuse that with --no-remove, and for most of the nodes without --yes."""
        if not (names := ", ".join(record.name for record in membership.leaving if record.joined)):
            return
        if not self.remove:
            raise RefusedError(
                f"the cluster file no longer lists {names}, and --no-remove was given",
                code="removal_declined",
                remedy="List them again, or run `kdeploy remove-node` for them.",
            )
        if not self.yes:
            guards.check_removal_size(membership)
            if self.confirm and not self.confirm(f"Drain {names} and remove from the cluster?"):
                raise RefusedError(f"{names} stay in the cluster", code="removal_declined")

    def require_for(self, change: Change) -> None:
        """Get consent for all that a change takes away."""
        if not self.remove:
            typo_guard.refuse_deletions(change.plan_input, change.plan)
        self.require_for_machine_lists(change.session, change.plan_input.membership)
        self.require_for_roles(change.session.store.state, change.plan_input.membership)
        self.require_for_values(change)
        self.require_for_nodes(change)

    def require_for_machine_lists(self, session: Session, membership: Membership) -> None:
        """Refuse a script's run that takes nodes or roles away without --yes, if the nodes come from lists.

        A list that was cut short between two rows looks just like one from which rows were deleted.
        """
        sources = session.cluster_file.sources
        if self.yes or self.confirm or not (self.remove and sources and sources.has_machine_lists):
            return
        losses = [f"remove {record.name}" for record in membership.leaving if record.joined]
        lost_roles = _lost_roles(session.store.state, membership)
        losses += (f"take {lost} away from {name}" for name, lost in lost_roles.items())
        if losses:
            raise RefusedError(
                f"this would {some(losses)}, and a machine list may have been cut short",
                code="not_confirmed",
                remedy="Check that the lists of `nodes_from` are whole, then pass --yes or run `kdeploy remove-node`.",
            )

    def require_for_values(self, change: Change) -> None:
        """Ask before a release that is taken over loses values. A script has to pass --yes."""
        for name, keys in () if self.yes else change.lost_values.items():
            loss = f"the release {name} has values that the cluster file lacks: {some(keys)}"
            if not (self.confirm and self.confirm(f"Take it over, although {loss}?")):
                raise RefusedError(
                    loss,
                    code="not_confirmed",
                    remedy="List a copy of `helm get values` in `values_files`, or pass --yes to drop them.",
                )

    def require_for_nodes(self, change: Change) -> None:
        """Ask before nodes go, naming the claims that lose their volumes. For those, a script has to pass --yes."""
        membership, observed = change.plan_input.membership, change.plan_input.observed
        loss = ""
        if stranded := change.stranded_volumes:
            loss = f"these claims would lose their volumes: {', '.join(stranded)}"
        elif not observed.api and any(r.joined and r.name in observed.hosts for r in membership.leaving):
            loss = "the API is down, so it is not known which claims would lose their volumes"
        if not loss or self.yes or not self.remove:
            self.require(membership)
            return
        guards.check_removal_size(membership)
        names = ", ".join(record.name for record in membership.leaving)
        if not self.confirm:
            raise RefusedError(loss, code="not_confirmed", remedy="Move their data first, or pass --yes.")
        if not self.confirm(f"Remove {names}, although {loss}?"):
            raise RefusedError(f"{names} stay in the cluster", code="removal_declined")

    def require_nothing_more(self, agreed: Membership, plan_input: PlanInput, plan: Plan) -> None:
        """Refuse a run's second plan if it deletes what the first one, which was agreed to, did not."""
        if not self.remove:
            typo_guard.refuse_deletions(plan_input, plan)
        if more := {r.name for r in plan_input.membership.leaving} - {r.name for r in agreed.leaving}:
            raise RefusedError(f"nobody agreed to remove {', '.join(sorted(more))}", code="removal_declined")


def _lost_roles(before: State | None, membership: Membership) -> dict[str, str]:
    """Return the roles that each staying node gives up, as words."""
    had = {record.host_id: record.roles for record in (before.nodes if before else ()) if record.joined}
    lost = {record.name: had.get(record.host_id, frozenset()) - record.roles for record in membership.staying}
    return {name: " and ".join(sorted(roles)) for name, roles in lost.items() if roles}

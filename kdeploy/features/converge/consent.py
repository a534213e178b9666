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
                    f"cluster.yml removes {lost} from this node's roles, and --no-remove was given",
                    code="removal_declined",
                    node=name,
                    remedy="Restore the node's roles in cluster.yml, or run `kdeploy up` without --no-remove.",
                )
            if not self.yes and self.confirm and not self.confirm(f"Take {lost} away from {name}?"):
                raise RefusedError(
                    f"the change was not confirmed, so {name} keeps its roles", code="removal_declined"
                )

    def require(self, membership: Membership) -> None:
        """Ask before nodes are removed. Refuse that with --no-remove, and for most of the nodes without --yes."""
        if not (names := ", ".join(record.name for record in membership.leaving if record.joined)):
            return
        if not self.remove:
            raise RefusedError(
                f"cluster.yml no longer lists {names}, and --no-remove was given",
                code="removal_declined",
                remedy="Add the nodes to cluster.yml again, or remove them with `kdeploy remove-node`.",
            )
        if not self.yes:
            guards.check_removal_size(membership)
            if self.confirm and not self.confirm(f"Drain {names} and remove from the cluster?"):
                raise RefusedError(f"the removal of {names} was not confirmed", code="removal_declined")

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
                f"this would {some(losses)}, which could be the result of a truncated machine list",
                code="not_confirmed",
                remedy="Check that the machine lists under `nodes_from` are complete. Then pass --yes, or run "
                "`kdeploy remove-node`.",
            )

    def require_for_values(self, change: Change) -> None:
        """Ask before a release that is taken over loses values. A script has to pass --yes."""
        for name, keys in () if self.yes else change.lost_values.items():
            loss = f"the Helm release {name} has values that cluster.yml does not set: {some(keys)}"
            if not (self.confirm and self.confirm(f"Take over the release, although {loss}?")):
                raise RefusedError(
                    loss,
                    code="not_confirmed",
                    remedy="To keep the values, save the output of `helm get values` to a file and list it in "
                    "`values_files`. To drop them, pass --yes.",
                )

    def require_for_nodes(self, change: Change) -> None:
        """Ask before nodes go, naming the claims that lose their volumes. For those, a script has to pass --yes."""
        membership, observed = change.plan_input.membership, change.plan_input.observed
        loss = ""
        if stranded := change.stranded_volumes:
            loss = f"these PersistentVolumeClaims would lose their volumes: {', '.join(stranded)}"
        elif not observed.api and any(r.joined and r.name in observed.hosts for r in membership.leaving):
            loss = "the API is down, so kdeploy cannot check which PersistentVolumeClaims would lose their volumes"
        if not loss or self.yes or not self.remove:
            self.require(membership)
            return
        guards.check_removal_size(membership)
        names = ", ".join(record.name for record in membership.leaving)
        if not self.confirm:
            raise RefusedError(
                loss,
                code="not_confirmed",
                remedy="Move the data off the nodes first, or pass --yes to remove them anyway.",
            )
        if not self.confirm(f"Remove {names}, although {loss}?"):
            raise RefusedError(f"the removal of {names} was not confirmed", code="removal_declined")

    def require_nothing_more(self, agreed: Membership, plan_input: PlanInput, plan: Plan) -> None:
        """Refuse a run's second plan if it deletes what the first one, which was agreed to, did not."""
        if not self.remove:
            typo_guard.refuse_deletions(plan_input, plan)
        if more := {r.name for r in plan_input.membership.leaving} - {r.name for r in agreed.leaving}:
            raise RefusedError(
                f"the removal of {', '.join(sorted(more))} was not confirmed", code="removal_declined"
            )


def _lost_roles(before: State | None, membership: Membership) -> dict[str, str]:
    """Return the roles that each staying node gives up, as words."""
    had = {record.host_id: record.roles for record in (before.nodes if before else ()) if record.joined}
    lost = {record.name: had.get(record.host_id, frozenset()) - record.roles for record in membership.staying}
    return {name: " and ".join(sorted(roles)) for name, roles in lost.items() if roles}

"""Consent for an `up` of several rounds: it is asked for in one round at most, and never grows."""

from dataclasses import dataclass, field, replace

from kdeploy.features.converge.change import Change
from kdeploy.features.converge.consent import Consent
from kdeploy.support.errors import RefusedError

_RUN_AGAIN = "Check the changes with `kdeploy plan`, then run the command again."


@dataclass
class _Memory:
    """What the earlier rounds saw and were told."""

    removable: frozenset[str] | None = None
    """The IDs of the hosts that the cluster file did not list in the first round."""
    revisions: set[str] = field(default_factory=set)
    """The digests of the configuration that the first round found, and of the one that it applied."""
    agreed: set[str] = field(default_factory=set)
    """The questions that were answered with yes."""


@dataclass(frozen=True)
class StandingConsent(Consent):
    """No lock is held between rounds, so another run may have changed the cluster. `--yes` does not cover that."""

    memory: _Memory = field(default_factory=_Memory)

    @classmethod
    def of(cls, consent: Consent) -> "StandingConsent":
        return cls(consent.yes, consent.remove, consent.confirm)

    def require_for(self, change: Change) -> None:
        """Get consent for all that a round takes away, within what the first round found."""
        self._require_no_wider(change)
        agreed, confirm = self.memory.agreed, self.confirm
        has_asked = bool(agreed)

        def ask_once(question: str) -> bool:
            if question not in agreed and has_asked:
                raise RefusedError(
                    f"a host that became ready later needs a confirmation that you have not given yet: {question}",
                    code="not_confirmed",
                    remedy=_RUN_AGAIN,
                )
            if question not in agreed and confirm and confirm(question):
                agreed.add(question)
            return question in agreed

        Consent.require_for(replace(self, confirm=confirm and ask_once), change)

    def _require_no_wider(self, change: Change) -> None:
        memory, membership, saved = self.memory, change.plan_input.membership, change.session.store.state
        found = saved.history[-1] if saved and saved.history else None
        if memory.removable is None:
            # `up` removes no node while a new entry does not answer, so those are left for a later round.
            deferred = [
                record for record in membership.staying if record.name in change.observations.unlisted
            ]
            memory.removable = frozenset(record.host_id for record in (*membership.leaving, *deferred))
            applied = change.plan_input.state.history[-1:]
            memory.revisions = {revision.digest for revision in (*applied, found) if revision}
        if more := [record.name for record in membership.leaving if record.host_id not in memory.removable]:
            raise RefusedError(
                f"the removal of {', '.join(more)}, which joined while this run was waiting, was not confirmed",
                code="removal_declined",
                remedy=_RUN_AGAIN,
            )
        if found and found.digest not in memory.revisions:
            raise RefusedError(
                f"{found.writer} applied revision {found.number} while this run was waiting, "
                "and this run would undo it",
                code="config_stale",
                remedy=_RUN_AGAIN,
            )

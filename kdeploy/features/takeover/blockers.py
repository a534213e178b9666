"""What stands in the way of a takeover."""

from collections.abc import Sequence
from dataclasses import dataclass

from kdeploy.model.reports import WorkloadMove
from kdeploy.support.errors import RefusedError


@dataclass(frozen=True)
class Blocker:
    """One reason why RKE's cluster cannot be taken over, with its remedy."""

    message: str
    remedy: str
    node: str | None = None

    def __str__(self) -> str:
        return f"{f'{self.node}: ' if self.node else ''}{self.message}. {self.remedy}"


class TakeoverBlockedError(RefusedError):
    """RKE's cluster cannot be taken over as it is. `blockers` has every reason that was found."""

    default_code = "takeover_blocked"

    def __init__(
        self, subject: str, blockers: Sequence[Blocker], workloads: Sequence[WorkloadMove] = ()
    ) -> None:
        lines = "".join(f"\n- {blocker}" for blocker in blockers)
        super().__init__(f"{subject} cannot be taken over:{lines}", remedy="Nothing was changed.")
        self.blockers, self.workloads = tuple(blockers), tuple(workloads)

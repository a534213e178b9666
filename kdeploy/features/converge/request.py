"""The arguments of `plan` and `up`."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from kdeploy.features.converge import saved_plan
from kdeploy.features.converge.consent import Consent
from kdeploy.steps.context import DrainOptions


@dataclass(frozen=True)
class Request:
    consent: Consent = field(default_factory=Consent)
    drain: DrainOptions = field(default_factory=DrainOptions)
    recover_state: bool = False
    cert_dir: Path | None = None
    skip_checks: Collection[str] = ()
    update_only: bool = False
    init: bool = False
    limit: tuple[str, ...] = ()
    reviewed: saved_plan.SavedPlan | None = None

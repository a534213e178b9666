"""`check`: waits for the hosts if asked to, and runs every preflight check on them."""

from collections.abc import Collection

from kdeploy.engine import preflight
from kdeploy.engine.execution import StepLog
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import reading
from kdeploy.features.hosts.intake import Readiness, taking_in
from kdeploy.model.findings import CheckResult


def check(options: RunOptions, skip: Collection[str], wait: float) -> CheckResult:
    """Check every listed host. One that has not finished starting after `wait` seconds is an `ssh` finding."""
    if wait:
        entries = options.config.nodes
        with (
            reading(options, "check") as session,
            taking_in(options, session, entries, Readiness(wait), StepLog()) as intake,
        ):
            intake.admit(required={entry.name for entry in entries})
            options = intake.options
    return preflight.check(options, skip)

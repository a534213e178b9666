"""`prepare`: installs Docker and sets up hosts, and then checks them."""

from collections.abc import Collection
from dataclasses import replace

from kdeploy.engine import node_names, preflight
from kdeploy.engine.execution import StepLog
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import reading
from kdeploy.features.hosts.intake import Intake, Readiness, taking_in
from kdeploy.model import findings
from kdeploy.model.preparation import Preparation
from kdeploy.model.results import Result
from kdeploy.support.errors import combine


def prepare(
    options: RunOptions, skip: Collection[str], readiness: Readiness, limit: Collection[str], *, dry_run: bool
) -> Preparation:
    """Repair each host within the limit as it comes, and check them again. One that fails stops no other."""
    with StepLog() as log, reading(options, "prepare") as session:
        entries = node_names.entries_within(session, limit)
        with taking_in(options, session, entries, readiness, log) as intake:
            intake.dry_run = dry_run
            while intake.expects_more:
                intake.admit()
        done = Preparation(commands=intake.commands)
        unfit = [] if dry_run else _check_again(intake, skip)
        if errors := [*intake.failures.values(), *([findings.failure(unfit)] if unfit else [])]:
            failed = {*intake.failures, *(finding.node for finding in unfit)}
            raise replace(done, failed_nodes=tuple(sorted(failed))).failing(combine(errors))
        return replace(done, steps=log.add(Result()).steps)


def _check_again(intake: Intake, skip: Collection[str]) -> list[findings.Finding]:
    """Run the preflight checks on the hosts that were prepared, and return the errors that remain.

    Two checks are excused: in an air gap the images come later, and a firewall is opened only on request.
    """
    if not intake.ready:
        return []
    with reading(intake.options, "prepare") as session:
        left = preflight.examine(session, list(intake.ready.values()), intake.ready, skip).excusing(
            findings.REGISTRY, "firewall"
        )
        preflight.announce_warnings(session, left)
        return list(left.errors)

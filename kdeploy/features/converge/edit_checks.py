"""Catches mistakes in the edits to cluster.yml and to manifests, before a plan runs."""

from kdeploy.engine.execution import context_for
from kdeploy.features.converge.change import Change
from kdeploy.steps import objects


def check_edits(change: Change) -> None:
    """Refuse a deletion that a typo explains, and a manifest that the API server would reject."""
    session = change.session
    change.refuse_unintended()
    if change.plan_input.observed.api:
        objects.rehearse_addons(context_for(session, change.observations), change.plan)

"""What needs no cluster: `schema`, `versions` and `init --from-inventory`."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kdeploy.catalogue import Release, releases
from kdeploy.model.events import Listener, Notice

if TYPE_CHECKING:
    from kdeploy.config import ClusterConfig, Problem


def schema() -> dict[str, Any]:
    """The cluster file's JSON Schema."""
    from kdeploy.config.schema import json_schema

    return json_schema()


def manifest_problems(config: "ClusterConfig") -> "list[Problem]":
    if not (config.addons or config.addons_include):
        return []
    from kdeploy.desired.objects import manifests

    return list(manifests.offline_problems(config))


def kubernetes_releases() -> list[Release]:
    """The Kubernetes minors that kdeploy installs."""
    return releases()


def import_inventory(
    path: str | PathLike[str], *, user: str | None = None, on_event: Listener | None = None
) -> str:
    """The text of a cluster file for an Ansible inventory. What was not imported goes to `on_event`."""
    from kdeploy.config import inventory, starter

    draft = inventory.import_inventory(Path(path), user=user)
    text, problems = starter.finish(draft, Path())
    for message in (*draft.notes, *(problem.describe(path) for problem in problems)):
        if on_event:
            on_event(Notice(message, warning=True))
    return text

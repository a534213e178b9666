"""What needs no cluster: `schema`, `versions` and `init --from-inventory`."""

from os import PathLike
from pathlib import Path
from typing import Any

from kdeploy.catalogue import Release, releases
from kdeploy.events import Listener, Notice


def schema() -> dict[str, Any]:
    """The cluster file's JSON Schema."""
    from kdeploy.config.schema import json_schema

    return json_schema()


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

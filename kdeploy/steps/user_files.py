"""Puts the user's files in place, and puts the earlier ones back if a component then fails."""

from contextlib import suppress

from kdeploy.desired import layout
from kdeploy.desired.setups.user_files import DIRECTORY, INSTALL
from kdeploy.plan.user_files import PlaceFiles
from kdeploy.steps import setups
from kdeploy.steps.context import Context
from kdeploy.support.errors import KdeployError

_BEFORE = f"{layout.RUN_DIR}/files-before"
_REMOVE = f"[ ! -e {DIRECTORY}/undo ] || sh -e {DIRECTORY}/undo; rm -rf {DIRECTORY}\n"


def place_files(context: Context, node: str, action: PlaceFiles) -> None:
    root, setup = context.host(node).root, action.setup
    if node not in context.with_new_files:
        root.run(
            f"rm -rf {_BEFORE}; mkdir -p {layout.RUN_DIR}; [ ! -d {DIRECTORY} ] || cp -a {DIRECTORY} {_BEFORE}"
        )
        context.with_new_files.add(node)
    root.run(setups.script(setup) if setup else _REMOVE, remedy=setup.remedy if setup else None)


def put_back(context: Context, node: str) -> None:
    """Only what this run has changed."""
    if node in context.with_new_files:
        restore = f"rm -rf {DIRECTORY}; cp -a {_BEFORE} {DIRECTORY}; {INSTALL}"
        context.host(node).root.run(f"if [ -d {_BEFORE} ]; then {restore}else {_REMOVE}fi")


def forget_earlier(context: Context) -> None:
    """They may hold secrets."""
    for node in context.with_new_files:
        with suppress(KdeployError):
            context.host(node).root.run(f"rm -rf {_BEFORE}")

"""Applies set-ups and the user's files. In a transaction, each first makes its rollback copy."""

from collections.abc import Collection, Sequence
from shlex import quote

from kdeploy.desired import layout
from kdeploy.desired.model import Setup
from kdeploy.desired.setups import user_files
from kdeploy.plan.actions import ApplySetup, PlaceFiles
from kdeploy.steps import transaction
from kdeploy.steps.context import Context
from kdeploy.steps.files import replace_script
from kdeploy.steps.pod_trial import PodTrial
from kdeploy.support.templating import render


def apply_setup(context: Context, node: str, action: ApplySetup) -> None:
    """Write a set-up's files and put them into effect."""
    host, setup = context.host(node), action.setup
    trial = PodTrial.before_change(context, node, setup.pod_trial) if action.trial else None
    if action.transaction:
        directory = layout.directory(setup.name)
        outside = [file.path for file in setup.files if not file.path.startswith(f"{directory}/")]
        first = keep_script(setup.name, setup.reload, [*outside, *setup.also_changes])
    else:
        copy = layout.directory(layout.previous(setup.name))
        first = f"[ ! -e {copy} ] || rm -rf {copy}\n" if setup.reload else ""
    with transaction.rolling_back_on_failure(context, node, action.transaction, trial):
        with host.slow_work:
            host.root.run(
                first + apply_script(setup, intact=action.intact),
                remedy=setup.remedy,
                repeatable=setup.follows_nodes and not action.transaction,
            )
        if trial:
            trial.run()


def place_files(context: Context, node: str, action: PlaceFiles) -> None:
    """Write the user's files, or take all of them away."""
    setup = action.setup
    keep = keep_script(layout.FILES, user_files.INSTALL) if action.transaction else ""
    change = apply_script(setup) if setup else undo_script(layout.FILES)
    with transaction.rolling_back_on_failure(context, node, action.transaction):
        context.host(node).root.run(keep + change, remedy=setup.remedy if setup else None)


def apply_script(setup: Setup, *, intact: Collection[str] = ()) -> str:
    """Return the script that writes a set-up's files but the `intact` ones, applies it, and records its digest."""
    directory = layout.directory(setup.name)
    return (
        f"{replace_script(setup.name, setup.files, intact)}(\n{setup.apply})\n"
        f"sh -e {directory}/check || {{ echo {quote(f'could not set up {setup.purpose}')} >&2; exit 1; }}\n"
        f"echo {setup.digest}-{setup.revision} >{directory}/applied\n"
    )


def keep_script(name: str, reload: str, outside: Sequence[str] = ()) -> str:
    """Return the script that makes a set-up's rollback copy: its folder, and the `outside` paths."""
    copy = layout.directory(layout.previous(name))
    places = {"directory": layout.directory(name), "copy": copy, "outside": outside}
    rollback = render("host/setup-rollback.sh.j2", **places, reload=reload)
    return render("host/setup-keep.sh.j2", **places, rollback=rollback, script=layout.rollback_script(name))


def undo_script(name: str) -> str:
    """Return the script that takes a part's effects and its folder off a host."""
    directory = layout.directory(name)
    return f"[ ! -e {directory}/undo ] || sh -e {directory}/undo; rm -rf {directory}\n"

"""Applies a set-up. One that has to prove itself gives way to its previous files if it does not."""

from collections.abc import Collection
from shlex import quote

from kdeploy.desired import layout
from kdeploy.desired.model import Setup
from kdeploy.plan.actions import ApplySetup
from kdeploy.steps.context import Context
from kdeploy.steps.files import replace_script
from kdeploy.steps.pod_trial import NETWORK, PodTrial
from kdeploy.support.templating import render

# Every node gets these anew when another joins or leaves.
_BRIEF = (layout.HOST_SETTINGS, layout.API_SERVERS)


def apply_setup(context: Context, node: str, action: ApplySetup) -> None:
    host, setup = context.host(node), action.setup
    directory, copy = layout.directory(setup.name), layout.directory(layout.previous(setup.name))
    outside = [file.path for file in setup.files if not file.path.startswith(f"{directory}/")]
    places = {"directory": directory, "copy": copy, "outside": outside}
    drop_copy = f"[ ! -e {copy} ] || rm -rf {copy}\n" if setup.reload else ""

    def run(text: str) -> None:
        with host.slow_work:
            host.root.run(text, remedy=setup.remedy, repeatable=setup.name in _BRIEF and not action.trial)

    subject = NETWORK if setup.name == layout.HOST_SETTINGS else setup.name
    if action.trial and (trial := PodTrial(context, node, subject)).can_judge_a_change():
        run(render("host/setup-keep.sh.j2", **places))
        put_back = render("host/setup-put-back.sh.j2", **places, reload=setup.reload) + drop_copy
        trial.guard(lambda: run(script(setup)), lambda: run(put_back))
        run(drop_copy)
    else:
        run(drop_copy + script(setup, intact=action.intact))


def script(setup: Setup, *, intact: Collection[str] = ()) -> str:
    directory = layout.directory(setup.name)
    return (
        f"{replace_script(setup.name, setup.files, intact)}(\n{setup.apply})\n"
        f"sh -e {directory}/check || {{ echo {quote(f'could not set up {setup.purpose}')} >&2; exit 1; }}\n"
        f"echo {setup.digest}-{setup.revision} >{directory}/applied\n"
    )

"""`etcd move-data`: takes etcd's data to another disk, one member at a time.

The usual folder becomes a link to the new one. So no setting changes, and each host can have its own place.
"""

import posixpath
from collections.abc import Iterable
from functools import partial

from kdeploy.desired import layout
from kdeploy.desired.components.etcd import DATA_DIR
from kdeploy.engine.execution import context_for, run_plan
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import changing
from kdeploy.features.maintenance import actions, planner
from kdeploy.features.maintenance.running import Running
from kdeploy.model.results import Result
from kdeploy.steps import health
from kdeploy.steps.context import Context
from kdeploy.support.errors import InputError, RefusedError
from kdeploy.support.templating import render


def move_data(options: RunOptions, folder: str, names: Iterable[str]) -> Result:
    """Move the data of the members on the named nodes, or of all, into `folder` on their hosts."""
    if not folder.startswith("/") or not folder.isprintable():
        raise InputError(
            f"{folder!r} is not an absolute path", remedy="Give a folder such as /mnt/fast/etcd."
        )
    folder = posixpath.normpath(folder)
    with changing(options, "etcd move-data") as session:
        session.check_intent()
        running = Running(session, names)
        if not (nodes := [node for node in running.chosen if layout.ETCD in running.components_on(node)]):
            raise InputError(
                f"etcd does not run on {', '.join(running.chosen)}", remedy="See `kdeploy status`."
            )
        running.require_up(nodes)
        context = context_for(session, running.observations)
        waiting = [node for node in nodes if _is_still_to_move(context, running, node, folder)]
        running.require_peers(layout.ETCD, waiting)
        plan = planner.plan_data_moves(running.specs, waiting, folder)
        return run_plan(context, plan, {actions.MoveEtcdData: _move}).require()


def _is_still_to_move(context: Context, running: Running, node: str, folder: str) -> bool:
    """Whether a member's data is elsewhere. Refuse a move that could not work, before any member stops."""
    refusal = partial(RefusedError, code="cannot_move", node=node)
    if f"{context.paths.etcd}:{DATA_DIR}" not in running.specs[node].containers[layout.ETCD].binds:
        raise refusal(
            "cannot move etcd's data, because `services.etcd.extra_binds` sets its location",
            remedy="Mount the new disk at the path that `extra_binds` names.",
        )
    verdict = context.host(node).root.run(_script(context, folder, only_check=True)).strip()
    if verdict not in ("", "moved"):
        raise refusal(verdict, remedy="Fix that, or name another folder. Nothing was changed.")
    return not verdict


def _move(context: Context, node: str, action: actions.MoveEtcdData) -> None:
    for peer in action.peers:
        health.wait_healthy(context, peer, action.container)
    context.behaviours[layout.ETCD].hand_over(context, node)
    context.host(node).root.run(
        _script(context, action.folder, only_check=False),
        timeout=context.config.timeouts.component,
        remedy="The etcd member still uses its old data folder. Fix the cause, then run the command again.",
    )
    health.wait_healthy(context, node, action.container, insist=True)


def _script(context: Context, folder: str, *, only_check: bool) -> str:
    return render("host/etcd-move.sh.j2", data=context.paths.etcd, folder=folder, only_check=only_check)

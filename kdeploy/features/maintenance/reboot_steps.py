"""The steps of one node's reboot."""

from contextlib import suppress
from functools import partial

from kdeploy.clients.host import Host
from kdeploy.clients.scripts import ask_as_root, ask_as_user
from kdeploy.desired import layout
from kdeploy.desired.model import File, NodeSpec
from kdeploy.features.maintenance import actions
from kdeploy.features.maintenance.planner import REPLICATED
from kdeploy.features.maintenance.reboot_outputs import (
    BootOutput,
    CommandOutput,
    RebootPendingOutput,
    RebootRequiredOutput,
)
from kdeploy.features.maintenance.reboot_record import Round, with_node
from kdeploy.model.events import Notice
from kdeploy.model.observed import Json
from kdeploy.observe import rollout
from kdeploy.steps import drain, health
from kdeploy.steps.context import Context
from kdeploy.steps.control import Control
from kdeploy.steps.files import write_script
from kdeploy.steps.pod_trial import PodTrial
from kdeploy.support.errors import KdeployError, RefusedError
from kdeploy.support.redaction import Redactor
from kdeploy.support.templating import render

_UNIT = "kdeploy-command"
# A moment later, or the reply could be lost with the connection.
_REBOOT = "systemd-run --quiet --unit=kdeploy-reboot --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot"
_PROBE_SECONDS = 10
# What the kubelet writes in a pod that it stops for a shutdown, and in one that it turns away meanwhile.
_SHUTDOWN_REASONS = ("Terminated", "NodeShutdown")
_RESUME_ADVICE = "Then run the same command again to continue from this node."


def run_command(context: Context, node: str, action: actions.RunCommand) -> None:
    """Run the user's command on a host, and raise an error if it fails.

    It runs as a systemd unit, so that it outlives this run and a restart of Docker, which an update may bring.
    """
    host, folder = context.host(node), f"{layout.RUN_DIR}/command-{action.run}"
    values = {"unit": _UNIT, "folder": folder, "path": layout.HOST_PATH}
    script = write_script([File(f"{folder}/command", f"{action.command}\n")])
    _wait_for_earlier_command(context, node, unless_in=folder)
    context.writer.update(lambda state: with_node(state, node, ""))
    host.root.run(script + render("host/command-start.sh.j2", **values))
    outcome = CommandOutput(running=True, status=None, last_lines=())

    def ended() -> str | None:
        nonlocal outcome
        try:
            outcome = ask_as_root(host, CommandOutput, unit=_UNIT, folder=folder)
        except KdeployError as error:
            return error.message
        return "it is still running" if outcome.running else None

    context.control.wait("the command to end", ended, node, limit="command", insist=True)
    status, output = outcome.status, "\n".join(outcome.last_lines)
    tail = "".join(f"\n  {line}" for line in Redactor()(output).splitlines())
    if status != 0:
        how = "was interrupted" if status is None else f"exited with status {status}"
        raise KdeployError(
            f"the command {how}{tail}",
            code="command_failed",
            remedy=f"The host was not rebooted, and its node is left as it is. Fix the cause. {_RESUME_ADVICE}",
        )
    if tail:
        context.control.emit(Notice(f"the last lines of the command's output:{tail}", node))


def _wait_for_earlier_command(context: Context, node: str, unless_in: str = "") -> None:
    """Wait until a command that another round has started on the host has ended. This round's runs in `unless_in`."""

    def ended() -> str | None:
        script = f"! systemctl is-active --quiet {_UNIT} || systemctl show --value --property WorkingDirectory {_UNIT}"
        return (
            None if context.host(node).root.run(script).strip() in ("", unless_in) else "it is still running"
        )

    context.control.wait("the --run command of an earlier reboot to end", ended, node, limit="command")


def is_required(host: Host) -> bool:
    """Return whether a host's updates need a reboot."""
    return ask_as_root(host, RebootRequiredOutput).required


def reboot(context: Context, node: str, action: actions.Reboot) -> None:
    """Reboot a host once its peers are healthy, and wait for it. One that has rebooted already is left alone."""
    host, current = context.host(node), Round.of(context.state)
    boot, before = _boot_id(host), current.begun.get(node) if current else None
    if before and before != boot:
        return
    _wait_for_earlier_command(context, node)
    if not before and action.if_required and not is_required(host):
        context.control.emit(Notice("this host needs no reboot", node))
        return
    for name in (name for name in REPLICATED if name in action.spec.containers):
        for peer in (peer for peer in action.peers if name in peer.containers):
            health.wait_healthy(context, peer.record.name, peer.containers[name])
    for name in action.spec.containers:
        context.behaviours[name].hand_over(context, node)
    context.writer.update(lambda state: with_node(state, node, boot))
    with context.control.without_lock_on(host):
        host.root.run(_REBOOT)
        host.root.close()
        wait_until_back(context.control, host, boot)


def wait_until_back(control: Control, host: Host, boot: str, *, may_be_untouched: bool = False) -> None:
    """Wait until a host answers with another boot ID than `boot`.

    With `may_be_untouched`, a host with no reboot pending will do too: an earlier run may have ended just
    before it gave the order.
    """

    def check() -> str | None:
        try:
            if _boot_id(host) == boot and not (may_be_untouched and _stays_up(host)):
                return "the host has not gone down yet"
            host.root.run("true", timeout=_PROBE_SECONDS)
        except RefusedError:
            raise
        except KdeployError as error:
            # The other end of a connection from before the reboot is gone, and may never say so.
            host.ssh.disconnect()
            return error.message
        return None

    try:
        control.wait("the host to come back", check, host.name, limit="reboot", insist=True)
    except KdeployError as error:
        if error.code == "timeout":
            error.code = "reboot_failed"
            error.remedy = (
                f"Check the host's console, or raise `timeouts.reboot`. {_RESUME_ADVICE} If the host is "
                f"permanently lost, first run `kdeploy remove-node {host.name}`."
            )
        raise


def prove_node(context: Context, node: str, action: actions.ProveNode) -> None:
    """Wait until a rebooted node's components and DaemonSet pods work, and a new pod runs there."""
    _wait_components(context, action.spec)
    health.wait_node_ready(context, node, insist=True)
    trial = PodTrial(context, node)
    if (
        context.config.upgrade_strategy.pod_trial
        and context.config.network.is_installed
        and trial.is_possible()
    ):
        trial.run()

    def daemons() -> str | None:
        ours = rollout.live_workloads(context.api, ("DaemonSet",))
        pods = (pod for workload in ours for pod in rollout.pods_of(context.api, workload, node))
        return next(filter(None, map(rollout.pod_problem, pods)), None)

    context.control.wait(
        "the add-ons' pods on this node to be ready", daemons, node, limit="addons", insist=True
    )
    context.control.obtain(
        "the API to delete replaced pods", partial(_delete_replaced_pods, context, node), node
    )


def _delete_replaced_pods(context: Context, node: str) -> None:
    """Delete the ReplicaSets' pods that the shutdown ended. They have successors, and would stay listed for good."""
    for pod in drain.pods_on(context.api, node):
        if (
            "ReplicaSet" in rollout.owners(pod)
            and rollout.has_ended(pod)
            and _was_ended_by_shutdown(pod["status"])
        ):
            context.api.delete(rollout.pod_path(pod))


def _was_ended_by_shutdown(status: Json) -> bool:
    """Return whether a node shutdown ended a pod.

    A pod that exits with 0 loses the reason, and keeps only its DisruptionTarget condition.
    """
    messages = (condition.get("message", "") for condition in status.get("conditions", ()))
    return status.get("reason") in _SHUTDOWN_REASONS or any("node shutdown" in text for text in messages)


def reopen(context: Context, node: str, _: actions.Reopen) -> None:
    """Uncordon a node, and record that its turn is over."""
    context.control.wait(
        "the API to uncordon the node", partial(drain.lift_own_cordon, context.api, node), node, insist=True
    )
    context.writer.update(lambda state: with_node(state, node, None))


def _wait_components(context: Context, spec: NodeSpec) -> None:
    """Wait until a node's components are healthy.

    Crashes are not counted: Docker starts them all at once, and each restarts until those it needs are up.
    """
    node = spec.record.name
    for name, container in spec.containers.items():
        try:
            check = partial(context.clients.probe, node, container.probe)
            context.control.wait(f"{name} to be healthy", check, node, insist=True)
        except KdeployError as error:
            error.message += health.CrashWatch(context, [(node, name)]).log_tail()
            error.remedy = f"Repair the host, or run `kdeploy up`. {_RESUME_ADVICE}"
            raise


def _boot_id(host: Host) -> str:
    return ask_as_user(host, BootOutput, timeout=_PROBE_SECONDS).boot


def _stays_up(host: Host) -> bool:
    """Return whether a host answers, and has no reboot pending."""
    with suppress(KdeployError):
        return not ask_as_root(host, RebootPendingOutput, timeout=_PROBE_SECONDS).pending
    return False

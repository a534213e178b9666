"""`restart` and `logs`."""

from collections.abc import Iterable, Iterator
from shlex import quote

from kdeploy.clients.host import Host
from kdeploy.clients.ssh import Stream
from kdeploy.desired import layout
from kdeploy.desired.components.declaration import Tier
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.setups import runtime
from kdeploy.engine import node_names
from kdeploy.engine.execution import context_for, run_plan
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, changing, reading
from kdeploy.features.maintenance import actions, planner
from kdeploy.features.maintenance.running import Running, component_named
from kdeploy.model.results import Result
from kdeploy.steps import containers, health, readiness
from kdeploy.steps.context import Context
from kdeploy.steps.pod_trial import PodTrial
from kdeploy.support.errors import InputError, KdeployError
from kdeploy.support.redaction import Redactor

# Or the command would stay on the host until its next line found nobody reading.
_END_WITH_THE_CHANNEL = "exec 3<&0; (read -r _ <&3; kill $$) >/dev/null 2>&1 &\n"


def restart(options: RunOptions, component: str, names: Iterable[str]) -> Result:
    """Restart a component, or the pod runtime, on the named nodes in turn. Without names, on all that run it."""
    name = component_named(component, layout.RUNTIME)
    with changing(options, "restart") as session:
        session.check_intent()
        running = Running(session, names)
        if name not in COMPONENTS:  # the pod runtime
            return _restart_runtimes(session, running)
        if not (nodes := [node for node in running.chosen if name in running.components_on(node)]):
            raise InputError(
                f"{name} does not run on {', '.join(running.chosen)}", remedy="See `kdeploy status`."
            )
        running.require_peers(name, nodes)
        running.require_up(nodes)
        context = context_for(session, running.observations)
        plan = planner.plan_restarts(running.specs, name, nodes, running.batch)
        result = run_plan(context, plan, {actions.RestartContainer: _restart_container}).require()
        if COMPONENTS[name].tier in (Tier.API, Tier.CONTROLLER):
            with result.on_errors():
                readiness.wait_controllers(context, running.specs.values())
        return result


def logs(options: RunOptions, node: str, component: str, *, tail: int, follow: bool) -> Iterator[str]:
    """Yield the lines of a component's log on one node, with secrets masked."""
    name, redact = component_named(component, layout.RUNTIME), Redactor()
    with reading(options, "logs") as session:
        host = _host_named(session, node)
        with _start_log(host, name, tail, follow) as stream:
            stream.settimeout(None if follow else host.timeout)
            unfinished = b""
            while chunk := stream.recv(65536):
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                yield from (redact(line.decode(errors="replace")) for line in lines)
            yield from [redact(unfinished.decode(errors="replace"))] if unfinished else ()
            if status := stream.exit_status(host.timeout):
                raise KdeployError(
                    f"reading the log ended with status {status}", code="host_command", node=host.name
                )


def _restart_runtimes(session: Session, running: Running) -> Result:
    running.require_up(running.chosen)
    plan = planner.plan_runtime_restarts(running.specs, running.chosen, running.batch)
    context = context_for(session, running.observations)
    return run_plan(context, plan, {actions.RestartRuntime: _restart_runtime}).require()


def _restart_runtime(context: Context, node: str, _: actions.RestartRuntime) -> None:
    """Restart the pods' containerd, which leaves them running, and see that a new pod then works."""
    trial = PodTrial.before_change(context, node, runtime.POD_TEST)
    context.host(node).root.run(runtime.restart_script(), remedy=runtime.SEE_JOURNAL)
    if trial:
        trial.run()


def _restart_container(context: Context, node: str, action: actions.RestartContainer) -> None:
    """Restart a container once its peers are healthy, and wait until it works again."""
    spec = action.container
    for peer in action.peers:
        health.wait_healthy(context, peer, spec)
    behaviour = context.behaviours[spec.name]
    behaviour.hand_over(context, node)
    with behaviour.while_stopping(context, node, successor_leads=True):
        # One call, so that a killed run leaves nothing stopped.
        context.host(node).docker.call(
            lambda client: client.restart(spec.name, timeout=behaviour.stop_seconds)
        )
    with behaviour.as_leader(context, node, spec):
        health.wait_working(context, node, spec, insist=True)
    behaviour.wait_resumed(context, node, insist=True)


def _host_named(session: Session, word: str) -> Host:
    """Return the one host that a word names. One whose first install has failed may be in no state file."""
    name = node_names.resolve_one(session, word)
    state = session.store.state
    record = next((record for record in (state.nodes if state else ()) if record.name == name), None)
    entries = (entry for entry in session.config.nodes if entry.name == name)
    return session.pool.host(session.pool.entry_of(record) if record else next(entries))


def _start_log(host: Host, name: str, tail: int, follow: bool) -> Stream:
    """Start the command that prints a component's log, and return its stream."""
    start, following = (_END_WITH_THE_CHANNEL, " --follow") if follow else ("", "")
    if name not in COMPONENTS:  # the pod runtime
        return host.root.start(
            f"{start}exec journalctl --quiet --unit {runtime.UNIT} --lines {tail}{following}"
        )
    if not containers.inspect(host, name):
        raise InputError(
            f"this node has no {name} container",
            node=host.name,
            remedy="`kdeploy status` lists each node's roles.",
        )
    script = f"{start}exec {host.docker_cli} logs --tail {tail}{following} {name} 2>&1"
    return host.ssh.start(f"sh -c {quote(script)}")

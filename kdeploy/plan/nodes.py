"""The phases that register nodes, and start their pod runtime, proxies and kubelet."""

from collections.abc import Iterable
from dataclasses import dataclass

from kdeploy.config import Role
from kdeploy.desired import layout, node_object
from kdeploy.desired.components.declaration import API, Tier
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.plan import actions, drift, transactions
from kdeploy.plan.control_plane import ApiSteps
from kdeploy.plan.graph import ByNode, Step
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.node_changes import NodeChanges
from kdeploy.plan.part_changes import PartChange, covers_whole_node
from kdeploy.plan.pod_images import PodPulls
from kdeploy.plan.run import Run


@dataclass(frozen=True)
class Needs:
    """The earlier phases' steps that a node's parts may wait for."""

    ready: ByNode
    etcd_ready: Step
    api: ApiSteps
    api_lists: ByNode
    host_settings: ByNode
    registered: ByNode


def register_nodes(run: Run, api: ApiSteps, names_freed: ByNode, ready: ByNode) -> ByNode:
    """Create the Node objects that are missing, and update the labels, taints and cordon of the others."""
    seen, registered = run.plan_input.observed.api, {}
    for name, node in run.nodes.items():
        live = seen.nodes.get(name) if seen and name not in names_freed else None
        if not covers_whole_node(run.plan_input, name) or (live and is_demoted(run.plan_input, name)):
            continue
        if not live or node_object.patch(live, node.spec.node_object):
            needs = (ready[name], api.answers_for(name), names_freed.get(name))
            registered[name] = _sync_node(run, node, *needs, exists=bool(live))
    return registered


def start_nodes(run: Run, needs: Needs, pod_pulls: PodPulls) -> ByNode:
    """Start what each node lacks. Return, for every node, the step after which all of its starts are done."""
    started = {}
    # The control plane first, as the others take their pods' images from its runtimes.
    for node in sorted(run.nodes.values(), key=lambda node: Role.CONTROLPLANE not in node.spec.record.roles):
        name = node.name
        of_api = [needs.api.answers_for(name), needs.api.by_node.get(name), needs.registered.get(name)]
        done: dict[str, list[Step | None]] = {
            layout.ETCD: [needs.etcd_ready],
            layout.HOST_SETTINGS: [needs.host_settings.get(name)],
            layout.API_SERVERS: [needs.api_lists.get(name), needs.api.answers_for(name)],
            API: of_api,
        }
        # Copies load the disk, so they wait until the members of a new etcd have elected their leader.
        quiet = needs.etcd_ready if run.plan_input.founders_must_agree else None
        parts = node.starts_of(Tier.NODE)
        steps = _start(run, node, [p for p in parts if not p.is_container], done, needs.ready[name], quiet)
        if is_covered := covers_whole_node(run.plan_input, name):
            pulled = pod_pulls.before_kubelet(name, needs.ready[name], quiet, *done.get(layout.RUNTIME, ()))
            done.setdefault(layout.POD_IMAGES, []).append(pulled)
        steps += _start(run, node, [p for p in parts if p.is_container], done, needs.ready[name], quiet)
        if is_covered:
            pod_pulls.after_kubelet(name, needs.ready[name], *steps)
        own = (needs.host_settings, needs.api_lists, needs.registered)
        started[name] = run.graph.milestone(
            "node started", needs.ready[name], *steps, *(by_node.get(name) for by_node in own)
        )
    return started


def demote_nodes(run: Run, drained: Step, started: ByNode) -> ByNode:
    """Take the worker role off the Node objects that have lost it and are drained. Return `started` anew."""
    demoted = {
        name: _sync_node(run, node, started[name], drained, exists=True)
        for name, node in run.nodes.items()
        if covers_whole_node(run.plan_input, name) and is_demoted(run.plan_input, name)
    }
    return {**started, **demoted}


def start_waiting_parts(run: Run, upgraded: Step | None, ports_freed: ByNode, started: ByNode) -> ByNode:
    """Start the parts that had to wait for the control plane's changes. Return `started` anew."""
    result = dict(started)
    for name, node in run.nodes.items():
        if parts := [part for part in node.waiting_starts if part.tier is Tier.NODE]:
            after = run.graph.milestone("ready to start", started[name], upgraded, ports_freed.get(name))
            result[name] = run.graph.milestone("node started", *_start(run, node, parts, {}, after))
    return result


def uninstall_unwanted_parts(run: Run, network: Step | None, ready: ByNode) -> None:
    """Remove the components and set-ups that are no longer configured.

    They wait for a `network` chart, which may take over kube-proxy's work.
    """
    optional = [name for name, c in COMPONENTS.items() if c.tier is Tier.NODE and not c.serves_api]
    for name, node in run.nodes.items():
        if not covers_whole_node(run.plan_input, name):
            continue
        present = {*node.host.setups, *(part for part in optional if drift.installed(part, node.host))}
        kept = {*node.spec.containers, *node.spec.setups, *node.spec.left_alone}
        for part in sorted(present - kept - {*layout.CORE_SETUPS, layout.FILES}):
            action, reason = actions.Uninstall((part,)), "no longer configured in cluster.yml"
            run.graph.add(name, action, reason, ready[name], network, isolated=node.is_isolated)


def is_demoted(plan_input: PlanInput, name: str) -> bool:
    """Whether a staying node was a worker and is none now."""
    api = plan_input.observed.api
    live = api.nodes.get(name) if api and not plan_input.scope.membership_only else None
    if not (live and node_object.is_worker(live)):
        return False
    return not node_object.is_worker(node_object.new_node(plan_input.specs[name].node_object))


def _start(
    run: Run,
    node: NodeChanges,
    parts: Iterable[PartChange],
    done: dict[str, list[Step | None]],
    after: Step,
    quiet: Step | None = None,
) -> list[Step]:
    """Start each part after those that it needs. `done` has the steps that meet each need, and grows."""
    steps = []
    for part in parts:
        needs = [step for need in part.needs for step in done.get(need, ())]
        steps.append(
            transactions.start_part(run.graph, node, part, after, quiet if part.is_heavy else None, *needs)
        )
        done.setdefault(API if part.serves_api else part.name, []).append(steps[-1])
    return steps


def _sync_node(run: Run, node: NodeChanges, *needs: Step | None, exists: bool) -> Step:
    reason = "the Node's labels, taints or cordon need updating" if exists else "create the Node object"
    action = actions.SyncNode(node.spec.node_object)
    return run.graph.add(node.name, action, reason, *needs, isolated=node.is_isolated)

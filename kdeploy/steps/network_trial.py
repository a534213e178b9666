"""Changes the network plugin on one node and then on all, and rolls it back unless pods work after each."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from kdeploy.desired.model import Addon
from kdeploy.desired.objects import placement
from kdeploy.desired.setups.host import NETWORK_TEST
from kdeploy.model.observed import Json
from kdeploy.observe import rollout
from kdeploy.observe.api import NODES
from kdeploy.plan.actions import ProveNetwork, RestartNetworkPod
from kdeploy.steps.context import Context
from kdeploy.steps.network_proof import prove_network
from kdeploy.steps.pod_trial import PodTrial
from kdeploy.support.errors import KdeployError, TransientError

# In the cluster, so that the run after a kill still knows what worked.
_ROLLBACK_CONFIG_MAP = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "kdeploy-previous-network", "namespace": "kube-system"},
}


def change_network(context: Context, addon: Addon, apply: Callable[[Addon], None]) -> None:
    """Apply the network plugin. If that replaces its pods, prove the change, or else roll it back.

    A new pod has to work on the first node that gets it. Once all have it, they have to reach each other.
    """
    api, retry = context.api, context.control.retry
    [daemon_set] = placement.of_kind(addon.objects, "DaemonSet")
    is_tried = context.config.upgrade_strategy.pod_trial and not _updates_on_delete(daemon_set)
    rollback = is_tried and retry(
        lambda: _saved_rollback(context) or _save_rollback(context, addon, daemon_set)
    )
    if not rollback:
        apply(addon)
        return
    node, previous = rollback
    trial, has_spread = PodTrial(context, node, NETWORK_TEST), False
    try:
        apply(replace(addon, objects=tuple(_with_updates_paused(body) for body in addon.objects)))
        replace_pod(context, daemon_set, node)
        trial.run()
        has_spread = True
        apply(addon)
        if nodes := wait_rolled_out(context, daemon_set):
            prove_network(context, "", ProveNetwork(nodes))
    except TransientError:
        raise  # the step is tried again, and finds the saved objects
    except KdeployError as error:
        try:
            for body in previous:
                retry(partial(api.apply, body))
            replace_pod(context, daemon_set, node)
            if has_spread:
                wait_rolled_out(context, daemon_set)
            retry(lambda: api.delete(api.path_of(_ROLLBACK_CONFIG_MAP)))
        except KdeployError as second:
            error.message += (
                f"\nRolling back to the previous settings failed too: {second.message.splitlines()[0]}"
            )
        else:
            error.message += "\nThe previous settings are back."
            trial.blame(error)
        raise
    retry(lambda: api.delete(api.path_of(_ROLLBACK_CONFIG_MAP)))


def restart_network_pod(context: Context, node: str, action: RestartNetworkPod) -> None:
    """Replace the network plugin's pod on a node, and wait until its successor works."""
    [daemon_set] = placement.of_kind(action.addon.objects, "DaemonSet")
    replace_pod(context, daemon_set, node)


def wait_rolled_out(context: Context, daemon_set: Json) -> tuple[str, ...]:
    """Wait until every node has the plugin's new pod, and return the nodes.

    A node that is down would hold the rollout up for good. Then nothing is waited for, and none is returned.
    """
    api, watch = context.api, rollout.PodWatch(context.api)
    nodes = tuple(node["metadata"]["name"] for node in context.control.retry(lambda: api.slim_items(NODES)))
    if not context.hosts.keys() >= set(nodes):
        return ()

    def check() -> str | None:
        if not (live := api.get(api.path_of(daemon_set))):
            return None  # `--limit` has left it for a later run
        return (problem := rollout.not_rolled_out(live, len(nodes))) and (watch.look(live) or problem)

    context.control.wait("the network plugin to roll out", check, limit="addons", insist=True)
    return nodes


def _saved_rollback(context: Context) -> tuple[str, list[Json]] | None:
    """Return the trial node and the previous objects that an interrupted run saved, if there are any."""
    data = (context.api.get(context.api.path_of(_ROLLBACK_CONFIG_MAP)) or {}).get("data")
    return (data["node"], json.loads(data["objects"])) if data and data["node"] in context.facts else None


def _save_rollback(context: Context, addon: Addon, daemon_set: Json) -> tuple[str, list[Json]] | None:
    """Choose the trial node, save the live objects for a rollback, and return both.

    Return None where the plugin's pods do not change, or none of them works.
    """
    api = context.api
    if not (live := api.get(api.path_of(daemon_set))):
        return None
    if api.apply(daemon_set, dry_run=True)["spec"]["template"] == live["spec"]["template"]:
        return None
    working = {
        pod["spec"].get("nodeName") for pod in rollout.pods_of(api, live) if not rollout.pod_problem(pod)
    }
    nodes = sorted(working & context.host_ids.keys() & context.facts.keys())
    if not (nodes and PodTrial(context, nodes[0], NETWORK_TEST).can_judge_a_change()):
        return None
    settings = (api.get(api.path_of(body)) for body in placement.of_kind(addon.objects, "ConfigMap"))
    previous = [_as_manifest(body) for body in (*settings, live) if body]
    api.apply(_ROLLBACK_CONFIG_MAP | {"data": {"node": nodes[0], "objects": json.dumps(previous)}})
    return nodes[0], previous


def _as_manifest(live: Json) -> Json:
    """Strip a live object of what the server has added, so that it can be applied again."""
    kept = ("name", "namespace", "labels", "annotations")
    metadata = {key: value for key, value in live["metadata"].items() if key in kept}
    metadata.get("annotations", {}).pop("deprecated.daemonset.template.generation", None)
    return {key: value for key, value in live.items() if key != "status"} | {"metadata": metadata}


def _updates_on_delete(daemon_set: Json) -> bool:
    return bool(daemon_set["spec"].get("updateStrategy", {}).get("type") == "OnDelete")


def _with_updates_paused(body: Json) -> Json:
    """Give a DaemonSet the OnDelete strategy, so that applying it replaces no pod."""
    if body["kind"] != "DaemonSet":
        return body
    return body | {"spec": body["spec"] | {"updateStrategy": {"type": "OnDelete"}}}


def replace_pod(context: Context, daemon_set: Json, node: str) -> None:
    """Delete the DaemonSet's pod on a node, and wait until its successor works."""
    api, watch = context.api, rollout.PodWatch(context.api, node)
    old: set[str] | None = None

    def check() -> str | None:
        nonlocal old
        live = api.get(api.path_of(daemon_set)) or {}
        if live.get("status", {}).get("observedGeneration", 0) < live["metadata"]["generation"]:
            return "the DaemonSet controller has not processed the change yet"
        pods = rollout.pods_of(api, live, node)
        if old is None:
            for pod in pods:
                api.delete(rollout.pod_path(pod))
            old = {pod["metadata"]["uid"] for pod in pods}
        if not (new := [pod for pod in pods if pod["metadata"]["uid"] not in old]):
            return "the new pod has not been created yet"
        return watch.look(live) or rollout.pod_problem(new[0]) or rollout.unsteady(api, live, node)

    context.control.wait("the network plugin's new pod", check, node, limit="addons", insist=True)

"""Gives a change of the network plugin to one node, and rolls it back unless a new pod works there."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from kdeploy.desired.model import Addon
from kdeploy.desired.objects import placement
from kdeploy.desired.setups.host import NETWORK_TEST
from kdeploy.model.observed import Json
from kdeploy.observe import rollout
from kdeploy.steps.context import Context
from kdeploy.steps.pod_trial import PodTrial

# In the cluster, so that the run after a kill still knows what worked.
_ROLLBACK_CONFIG_MAP = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "kdeploy-previous-network", "namespace": "kube-system"},
}


def try_on_one_node(context: Context, addon: Addon, apply: Callable[[Addon], None]) -> None:
    """Update the network plugin's pod on one node, and roll it back unless a new pod then works there.

    Afterwards the DaemonSet holds its other pods back, until the add-on is applied as it is.
    """
    api, retry = context.api, context.control.retry
    [daemon_set] = placement.of_kind(addon.objects, "DaemonSet")
    if _updates_on_delete(daemon_set) or not context.config.upgrade_strategy.pod_trial:
        return
    if not (
        rollback := retry(lambda: _saved_rollback(context) or _save_rollback(context, addon, daemon_set))
    ):
        return
    node, previous = rollback

    def change() -> None:
        apply(replace(addon, objects=tuple(_with_updates_paused(body) for body in addon.objects)))
        _replace_pod(context, daemon_set, node)

    def put_back() -> None:
        for body in previous:
            retry(partial(api.apply, body))
        _replace_pod(context, daemon_set, node)
        retry(lambda: api.delete(api.path_of(_ROLLBACK_CONFIG_MAP)))

    PodTrial(context, node, NETWORK_TEST).guard(change, put_back)
    retry(lambda: api.delete(api.path_of(_ROLLBACK_CONFIG_MAP)))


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


def _replace_pod(context: Context, daemon_set: Json, node: str) -> None:
    """Delete the DaemonSet's pod on a node, and wait until its successor works."""
    api, watch = context.api, rollout.PodWatch(context.api, node)
    old: set[str] | None = None

    def check() -> str | None:
        nonlocal old
        live = api.get(api.path_of(daemon_set)) or {}
        if live.get("status", {}).get("observedGeneration", 0) < live["metadata"]["generation"]:
            return "its controller has not taken the change up"
        pods = rollout.pods_of(api, live, node)
        if old is None:
            for pod in pods:
                api.delete(rollout.pod_path(pod))
            old = {pod["metadata"]["uid"] for pod in pods}
        if not (new := [pod for pod in pods if pod["metadata"]["uid"] not in old]):
            return "it has no new pod"
        return watch.look(live) or rollout.pod_problem(new[0]) or rollout.unsteady(api, live, node)

    context.control.wait("the network plugin's new pod", check, node, limit="addons", insist=True)

"""Gives a change of the network plugin to one node, and puts it back unless a new pod works there."""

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
_WAY_BACK = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "kdeploy-previous-network", "namespace": "kube-system"},
}


def try_on_one_node(context: Context, addon: Addon, apply: Callable[[Addon], None]) -> None:
    """Afterwards the DaemonSet holds its other pods back, until the add-on is applied as it is."""
    api, retry = context.api, context.control.retry
    [daemons] = placement.of_kind(addon.objects, "DaemonSet")
    if _waits_for_its_owner(daemons) or not context.config.upgrade_strategy.pod_trial:
        return
    if not (way_back := retry(lambda: _recorded(context) or _record(context, addon, daemons))):
        return
    node, previous = way_back

    def change() -> None:
        apply(replace(addon, objects=tuple(_held(body) for body in addon.objects)))
        _renew_pod(context, daemons, node)

    def put_back() -> None:
        for body in previous:
            retry(partial(api.apply, body))
        _renew_pod(context, daemons, node)
        retry(lambda: api.delete(api.path_of(_WAY_BACK)))

    PodTrial(context, node, NETWORK_TEST).guard(change, put_back)
    retry(lambda: api.delete(api.path_of(_WAY_BACK)))


def _recorded(context: Context) -> tuple[str, list[Json]] | None:
    data = (context.api.get(context.api.path_of(_WAY_BACK)) or {}).get("data")
    return (data["node"], json.loads(data["objects"])) if data and data["node"] in context.facts else None


def _record(context: Context, addon: Addon, daemons: Json) -> tuple[str, list[Json]] | None:
    """None where the plugin's pods do not change, or none of them works."""
    api = context.api
    if not (live := api.get(api.path_of(daemons))):
        return None
    if api.apply(daemons, dry_run=True)["spec"]["template"] == live["spec"]["template"]:
        return None
    working = {
        pod["spec"].get("nodeName") for pod in rollout.pods_of(api, live) if not rollout.pod_problem(pod)
    }
    nodes = sorted(working & context.host_ids.keys() & context.facts.keys())
    if not (nodes and PodTrial(context, nodes[0], NETWORK_TEST).can_judge_a_change()):
        return None
    settings = (api.get(api.path_of(body)) for body in placement.of_kind(addon.objects, "ConfigMap"))
    previous = [_as_manifest(body) for body in (*settings, live) if body]
    api.apply(_WAY_BACK | {"data": {"node": nodes[0], "objects": json.dumps(previous)}})
    return nodes[0], previous


def _as_manifest(live: Json) -> Json:
    kept = ("name", "namespace", "labels", "annotations")
    metadata = {key: value for key, value in live["metadata"].items() if key in kept}
    metadata.get("annotations", {}).pop("deprecated.daemonset.template.generation", None)
    return {key: value for key, value in live.items() if key != "status"} | {"metadata": metadata}


def _waits_for_its_owner(daemons: Json) -> bool:
    return bool(daemons["spec"].get("updateStrategy", {}).get("type") == "OnDelete")


def _held(body: Json) -> Json:
    if body["kind"] != "DaemonSet":
        return body
    return body | {"spec": body["spec"] | {"updateStrategy": {"type": "OnDelete"}}}


def _renew_pod(context: Context, daemons: Json, node: str) -> None:
    api, watch = context.api, rollout.PodWatch(context.api, node)
    old: set[str] | None = None

    def check() -> str | None:
        nonlocal old
        live = api.get(api.path_of(daemons)) or {}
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

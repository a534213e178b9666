"""Puts cluster.yml's placement keys, arguments and images into workloads."""

from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from kdeploy.config import Taint
from kdeploy.config.scheduling import UpdateStrategy, Workload
from kdeploy.desired.model import NodeObject, digest
from kdeploy.desired.objects.parsing import parse
from kdeploy.model.observed import Json
from kdeploy.support.image_reference import ImageReference
from kdeploy.support.templating import render

WORKLOADS = ("Deployment", "DaemonSet", "StatefulSet")
STEADY_SECONDS = 5
EVERY_TAINT = ({"operator": "Exists", "effect": "NoSchedule"}, {"operator": "Exists", "effect": "NoExecute"})


def from_template(name: str, /, **values: object) -> list[Json]:
    """Render an add-on's template, and parse its objects."""
    return parse(render(f"addons/{name}.yml.j2", **values), f"the template {name}")


def of_kind(objects: Iterable[Json], *kinds: str) -> list[Json]:
    """Return the objects that have one of these kinds."""
    return [body for body in objects if body["kind"] in kinds]


def pod_spec(workload: Json) -> Json:
    """Return the spec of a workload's pod template."""
    spec: Json = workload["spec"]["template"]["spec"]
    return spec


def containers(spec: Json) -> list[Json]:
    """Return a pod spec's init containers, and then its main ones."""
    return [*(spec.get("initContainers") or ()), *spec["containers"]]


def container(workload: Json, name: str) -> Json:
    """Return a workload's main container of this name."""
    by_name: dict[str, Json] = {entry["name"]: entry for entry in pod_spec(workload)["containers"]}
    return by_name[name]


def host_paths(workload: Json) -> list[PurePosixPath]:
    """Return the paths of the host that a workload's pods mount."""
    volumes = pod_spec(workload).get("volumes") or ()
    return [PurePosixPath(volume["hostPath"]["path"]) for volume in volumes if volume.get("hostPath")]


def images_of(workload: Json) -> list[str]:
    """Return the full names of a workload's images."""
    images = (entry.get("image") for entry in containers(pod_spec(workload)))
    return [str(ImageReference.parse(image)) for image in images if isinstance(image, str)]


def can_run_on(workload: Json, node: NodeObject) -> bool:
    """Whether a workload's node selector and tolerations allow a node. Its affinities are not looked at."""
    spec = pod_spec(workload)
    labels = {"kubernetes.io/os": "linux", "kubernetes.io/hostname": node.name, **node.labels}
    is_selected = all(labels.get(key) == value for key, value in (spec.get("nodeSelector") or {}).items())
    return is_selected and all(
        any(_tolerates(toleration, taint) for toleration in spec.get("tolerations") or ())
        for taint in node.taints
        if taint.effect != "PreferNoSchedule"
    )


def _tolerates(toleration: Json, taint: Taint) -> bool:
    has_value = toleration.get("operator") == "Exists" or (toleration.get("value") or "") == taint.value
    return has_value and all(
        toleration.get(part) in (None, "", getattr(taint, part)) for part in ("key", "effect")
    )


def place(workload: Json, settings: Workload, priority_class: str | None = None) -> None:
    """Apply an add-on's node selector, tolerations, update strategy and priority class to a workload."""
    select_nodes(workload, settings.node_selector)
    tolerate(workload, [toleration.manifest() for toleration in settings.tolerations])
    set_strategy(workload, settings.update_strategy)
    prioritise(workload, priority_class)


def select_nodes(workload: Json, labels: Mapping[str, str]) -> None:
    """Add labels to a workload's node selector."""
    if labels:
        pod_spec(workload).setdefault("nodeSelector", {}).update(labels)


def tolerate(workload: Json, tolerations: Iterable[Mapping[str, object]]) -> None:
    """Add the tolerations that a workload does not have yet."""
    present = pod_spec(workload).get("tolerations") or []
    if added := [dict(toleration) for toleration in tolerations if toleration not in present]:
        pod_spec(workload)["tolerations"] = present + added


def prioritise(workload: Json, priority_class: str | None) -> None:
    """Set a workload's priority class, if one is given."""
    if priority_class:
        pod_spec(workload)["priorityClassName"] = priority_class


def set_strategy(workload: Json, wanted: UpdateStrategy) -> None:
    """Set a workload's update strategy. Default settings leave the manifest's own in place."""
    key = "strategy" if workload["kind"] == "Deployment" else "updateStrategy"
    rolling_update = wanted.rolling_update.model_dump(by_alias=True, exclude_none=True)
    if wanted.strategy != "RollingUpdate":
        workload["spec"][key] = {"type": wanted.strategy}
    elif rolling_update:
        limits = {
            name: limit if limit.endswith("%") else int(limit) for name, limit in rolling_update.items()
        }
        # A DaemonSet either surges or stops pods first; its default for the other share would clash.
        if workload["kind"] == "DaemonSet" and limits.get("maxSurge") not in (None, 0, "0%"):
            limits.setdefault("maxUnavailable", 0)
        workload["spec"][key] = {"type": "RollingUpdate", "rollingUpdate": limits}


def restart_on_change(workload: Json, objects: Iterable[Json]) -> None:
    """Annotate a workload's pods with a digest of the ConfigMaps among `objects`.

    Pods read their ConfigMaps when they start, so a changed one must replace them.
    """
    settings = [body.get("data") for body in of_kind(objects, "ConfigMap")]
    metadata = workload["spec"]["template"]["metadata"]
    metadata["annotations"] = (metadata.get("annotations") or {}) | {"kdeploy.io/settings": digest(settings)}


def roll_only_while_steady(daemon_set: Json) -> None:
    """Make a DaemonSet's rollout wait until each new pod has stayed ready for a few seconds.

    A pod that is ready only between its crashes then holds the rollout at its node.
    """
    daemon_set["spec"]["minReadySeconds"] = STEADY_SECONDS


def set_variable(container: Json, name: str, **source: object) -> None:
    """Set a container's environment variable. `source` is its `value` or `valueFrom`."""
    others = [entry for entry in container.get("env") or () if entry["name"] != name]
    container["env"] = [*others, {"name": name, **source}]


def arguments(defaults: Mapping[str, object], extra: Mapping[str, str]) -> list[str]:
    """Merge the user's flags over the defaults, and return them as command-line arguments.

    A flag without a value stands alone. Traefik reads names in any case, so they are matched that way.
    """
    replaced = {name.lower() for name in extra}
    flags = {name: value for name, value in defaults.items() if name not in replaced} | dict(extra)
    return [f"--{name}={value}" if value != "" else f"--{name}" for name, value in flags.items()]

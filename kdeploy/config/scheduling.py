"""Where add-ons run, and how they and the nodes are replaced."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from kdeploy.config.fields import (
    Block,
    Choice,
    Count,
    Items,
    LabelKey,
    Labels,
    LabelValue,
    ZeroIsUnset,
    setting,
    spelled,
)
from kdeploy.config.nodes import Effect
from kdeploy.config.problems import shown


def _share(text: str) -> str:
    """Validate a count or a percentage."""
    if not re.fullmatch(r"[0-9]{1,6}|(100|[0-9]{1,2})%", text):
        raise ValueError(f"{shown(text)} is not a number or a percentage such as 10%")
    return text


def _batch(text: str) -> str:
    """Validate a count or a percentage that is more than zero."""
    if int(_share(text).rstrip("%")) == 0:
        raise ValueError("must be more than 0, or no node could be upgraded")
    return text


Share = Annotated[str, spelled(_share)]
Batch = Annotated[str, spelled(_batch), ZeroIsUnset]


class Toleration(Block):
    key: LabelKey | None = setting(
        None, "The key of the taint to tolerate. If unset, the toleration matches every key."
    )
    operator: Choice[Literal["Equal", "Exists"]] = setting(
        "Equal", "`Equal` matches a taint that has this `value`. `Exists` matches any value."
    )
    value: LabelValue = setting("", "The value of the taint to tolerate.")
    effect: Effect | None = setting(
        None, "The effect of the taint to tolerate. If unset, the toleration matches every effect."
    )
    tolerationseconds: int | None = setting(
        None,
        "For how many seconds a pod may stay on a node with a matching `NoExecute` taint. You can also "
        "spell it `tolerationSeconds`.",
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_kubernetes_spelling(cls, data: Any) -> Any:
        if isinstance(data, dict) and "tolerationSeconds" in data:
            data = dict(data)
            data["tolerationseconds"] = data.pop("tolerationSeconds")
        return data

    def manifest(self) -> dict[str, str | int]:
        """Return the toleration as a pod's spec holds it."""
        values = self.model_dump(exclude_none=True)
        names = {"tolerationseconds": "tolerationSeconds"}
        return {names.get(name, name): value for name, value in values.items() if value != ""}


class RollingUpdate(Block):
    max_unavailable: Share | None = setting(
        None,
        "How many pods may be unavailable during an update: a number or a percentage.",
        alias="maxUnavailable",
    )
    max_surge: Share | None = setting(
        None, "How many extra pods may run during an update: a number or a percentage.", alias="maxSurge"
    )


class UpdateStrategy(Block):
    strategy: Choice[Literal["RollingUpdate", "OnDelete", "Recreate"]] = setting(
        "RollingUpdate",
        "The Kubernetes update strategy. `OnDelete` is only for `network`, `ingress` and `dns.nodelocal`. "
        "`Recreate` is only for `dns` and `monitoring`.",
    )
    rolling_update: RollingUpdate = setting(
        RollingUpdate, "How many pods a `RollingUpdate` replaces at a time.", alias="rollingUpdate"
    )


class Workload(Block):
    node_selector: Labels = setting(dict, "Run the add-on's pods only on nodes that have these labels.")
    tolerations: Items[Toleration] = setting(
        (), "Tolerations for the add-on's pods, so that they can run on tainted nodes."
    )
    update_strategy: UpdateStrategy = setting(
        UpdateStrategy, "How the add-on's pods are replaced when they change."
    )


class NodeDrainInput(Block):
    force: bool = setting(
        False, "Also evict pods that no controller manages. With `false`, such a pod blocks the drain."
    )
    ignore_daemonsets: bool = setting(
        True, "Leave DaemonSet pods running, and continue. With `false`, such a pod blocks the drain."
    )
    delete_local_data: bool = setting(
        False,
        "Also evict pods with emptyDir volumes, whose data is then lost. With `false`, such a pod blocks "
        "the drain.",
    )
    grace_period: Annotated[int, Field(ge=-1), ZeroIsUnset] = setting(
        -1, "How many seconds each pod gets to shut down. -1 uses the pod's own grace period."
    )
    timeout: Count = setting(120, "How many seconds the drain of one node may take.")


class UpgradeStrategy(Block):
    max_unavailable_worker: Batch = setting(
        "10%",
        "How many workers are changed at the same time: a number, or a percentage of the workers (rounded "
        "down, and at least 1).",
    )
    max_unavailable_controlplane: Batch = setting(
        "1",
        "Accepted from RKE's files, but has no effect: control-plane nodes are always changed one at a time.",
    )
    drain: bool = setting(
        False,
        "Drain each worker before an upgrade or another change restarts its components. With `false`, its "
        "pods stay on the node.",
    )
    node_drain_input: NodeDrainInput = setting(
        NodeDrainInput, "Options for draining a node, like the flags of `kubectl drain`."
    )
    pod_trial: bool = setting(
        True,
        "Check each changed node and the pod network with test pods, check that restarted controllers "
        "work, and roll back a change that fails. `false` skips these checks.",
    )

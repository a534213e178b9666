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
    key: LabelKey | None = setting(None, "The taint's key. Unset: every key.")
    operator: Choice[Literal["Equal", "Exists"]] = setting("Equal", "How to match the value.")
    value: LabelValue = setting("", "The taint's value.")
    effect: Effect | None = setting(None, "The taint's effect. Unset: every effect.")
    tolerationseconds: int | None = setting(None, "Seconds until eviction; `tolerationSeconds` also works.")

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
    max_unavailable: Share | None = setting(None, "Pods that may be down at once.", alias="maxUnavailable")
    max_surge: Share | None = setting(None, "Extra pods that may run at once.", alias="maxSurge")


class UpdateStrategy(Block):
    strategy: Choice[Literal["RollingUpdate", "OnDelete", "Recreate"]] = setting(
        "RollingUpdate", "How pods are replaced."
    )
    rolling_update: RollingUpdate = setting(RollingUpdate, "The pace.", alias="rollingUpdate")


class Workload(Block):
    node_selector: Labels = setting(dict, "Run only on nodes with these labels.")
    tolerations: Items[Toleration] = setting((), "The pods' tolerations.")
    update_strategy: UpdateStrategy = setting(UpdateStrategy, "How the pods are replaced.")


class NodeDrainInput(Block):
    force: bool = setting(False, "Also evict pods that no controller owns.")
    ignore_daemonsets: bool = setting(True, "Go on although DaemonSet pods remain.")
    delete_local_data: bool = setting(False, "Also evict pods with emptyDir volumes.")
    grace_period: Annotated[int, Field(ge=-1), ZeroIsUnset] = setting(
        -1, "Seconds for a pod to stop; -1 for the pod's own."
    )
    timeout: Count = setting(120, "Seconds that a drain may take.")


class UpgradeStrategy(Block):
    max_unavailable_worker: Batch = setting("10%", "Workers that change at once: a number or a percentage.")
    max_unavailable_controlplane: Batch = setting("1", "Control-plane nodes that may be down at once.")
    drain: bool = setting(False, "Drain each node before changing it.")
    node_drain_input: NodeDrainInput = setting(NodeDrainInput, "How to drain.")
    pod_trial: bool = setting(True, "Prove changes and the pod network, and put back a change that fails.")

"""`pools`: settings that a group of nodes shares."""

from typing import Annotated, Self

from pydantic import model_validator

from kdeploy.config import syntax
from kdeploy.config.fields import Block, Flags, Items, KubernetesObject, Labels, Word, setting, spelled
from kdeploy.config.host_files import HostFile
from kdeploy.config.nodes import Node, Taint

POOL_LABEL = "kdeploy.io/pool"
HANDLER_LABEL = "runtime.kdeploy.io/"
RUNC_SHIM = "io.containerd.runc.v2"


class PoolKubelet(Block):
    config: KubernetesObject = setting(
        dict,
        "KubeletConfiguration fields for the pool's nodes. They are merged over `services.kubelet.config`.",
    )
    extra_args: Flags = setting(
        dict, "Kubelet flags for the pool's nodes. They are merged over `services.kubelet.extra_args`."
    )


class RuntimeHandler(Block):
    name: Annotated[str, spelled(syntax.dns_label)] = setting(
        ...,
        "The name of the runtime handler and of its RuntimeClass. Pods select it with `runtimeClassName`.",
    )
    binary: Annotated[str, spelled(syntax.host_path)] | None = setting(
        None,
        "The path on the hosts of a binary to use in place of runc, such as `/usr/bin/crun`. Give `binary` "
        "or `type`.",
    )
    type: Word = setting(
        RUNC_SHIM, "containerd's `runtime_type`. Set it for a runtime that has its own shim."
    )
    options: KubernetesObject = setting(dict, "containerd's `options` for this runtime.")

    @model_validator(mode="after")
    def _require_a_runtime(self) -> Self:
        if self.name == "runc":
            raise ValueError(
                "the name runc is reserved for the default runtime handler; choose another `name`"
            )
        if not self.binary and self.type == RUNC_SHIM:
            raise ValueError("needs a `binary` or a `type`")
        return self


class Pool(Block):
    labels: Labels = setting(
        dict,
        "Kubernetes labels for the pool's nodes. A node's own label with the same key overrides the pool's.",
    )
    taints: Items[Taint] = setting(
        (),
        "Kubernetes taints for the pool's nodes. A node's own taint with the same key and effect overrides "
        "the pool's.",
    )
    files: Items[HostFile] = setting(
        (),
        "Files to write to the pool's nodes. Each overrides a top-level entry of `files` that has the same path.",
    )
    kubelet: PoolKubelet = setting(PoolKubelet, "Kubelet settings for the pool's nodes.")
    runtime_handlers: Items[RuntimeHandler] = setting(
        (), "Extra container runtimes for pods on the pool's nodes. kdeploy creates a RuntimeClass for each."
    )

    def applied_to(self, node: Node) -> Node:
        """Return a copy of a node with this pool's labels and taints added. The node's own win."""
        own_taints = {(taint.key, taint.effect) for taint in node.taints}
        pool_labels = {POOL_LABEL: node.pool} | {
            HANDLER_LABEL + h.name: "true" for h in self.runtime_handlers
        }
        member = node.model_copy()
        member._settle(
            labels=self.labels | node.labels | pool_labels,
            taints=(*node.taints, *(t for t in self.taints if (t.key, t.effect) not in own_taints)),
        )
        return member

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
    config: KubernetesObject = setting(dict, "Merged over `services.kubelet.config`.")
    extra_args: Flags = setting(dict, "Merged over `services.kubelet.extra_args`.")


class RuntimeHandler(Block):
    name: Annotated[str, spelled(syntax.dns_label)] = setting(..., "The name of its RuntimeClass.")
    binary: Annotated[str, spelled(syntax.host_path)] | None = setting(
        None, "A program that stands in for runc, such as `/usr/bin/crun`."
    )
    type: Word = setting(RUNC_SHIM, "containerd's `runtime_type`, for a runtime with its own shim.")
    options: KubernetesObject = setting(dict, "containerd's `options` for it.")

    @model_validator(mode="after")
    def _require_a_runtime(self) -> Self:
        if self.name == "runc":
            raise ValueError("runc is the default handler; choose another `name`")
        if not self.binary and self.type == RUNC_SHIM:
            raise ValueError("needs a `binary` or a `type`")
        return self


class Pool(Block):
    labels: Labels = setting(dict, "Labels of its nodes. A node's own win.")
    taints: Items[Taint] = setting((), "Taints of its nodes. A node's own win.")
    files: Items[HostFile] = setting((), "Files for its nodes. They win over `files` of the same path.")
    kubelet: PoolKubelet = setting(PoolKubelet, "Settings of its kubelets.")
    runtime_handlers: Items[RuntimeHandler] = setting((), "More runtimes for its pods.")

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

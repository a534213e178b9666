"""A RuntimeClass for each of the pools' runtime handlers."""

from kdeploy.config.pools import HANDLER_LABEL
from kdeploy.desired.addons.declaration import AddonInputs, BuiltinAddon
from kdeploy.model.observed import Json


def _objects(inputs: AddonInputs) -> list[Json]:
    names = {
        handler.name for pool in inputs.cluster.config.pools.values() for handler in pool.runtime_handlers
    }
    return [
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": name},
            "handler": name,
            "scheduling": {"nodeSelector": {HANDLER_LABEL + name: "true"}},
        }
        for name in sorted(names)
    ]


ADDONS = [
    BuiltinAddon(
        name="runtime-classes",
        is_wanted=lambda config: any(pool.runtime_handlers for pool in config.pools.values()),
        objects=_objects,
        images=lambda _, __: [],
        keys=r"pools(\.[^.]+\.runtime_handlers)?",
    )
]

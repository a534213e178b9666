"""Every component. Plans, ports, image lists, status, logs and clean-up all follow from this list."""

from importlib import import_module

from kdeploy.config import ClusterConfig, Role
from kdeploy.desired.components.declaration import Component

# Each after those that it depends on, so that the first to fail is the cause and not a symptom.
_MODULES = (
    "etcd",
    "api_server",
    "controller_manager",
    "scheduler",
    "kube_vip",
    "api_proxy",
    "kubelet",
    "kube_proxy",
)
_DECLARED = (import_module(f"{__package__}.{name}").COMPONENT for name in _MODULES)
COMPONENTS: dict[str, Component] = {component.name: component for component in _DECLARED}


def components_of(config: ClusterConfig, roles: frozenset[Role]) -> list[Component]:
    """Return the components that a node with these roles runs, in the order of their start."""
    return [component for component in COMPONENTS.values() if component.runs_on(config, roles)]

"""All that kdeploy needs to know of a component."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from kdeploy.config import ClusterConfig, Role
from kdeploy.desired.inputs import NodeInputs, in_default_registry
from kdeploy.desired.model import Container, Port

API = "api"
"""As a need: the node is registered, and reaches an API server on its own loopback."""


class Restart(Enum):
    WITH_NODE = auto()
    """In its node's turn: etcd and control-plane nodes singly, then workers in batches."""
    ELECTED = auto()
    """One node at a time, after the API servers."""
    OWN_PLANNER = auto()


@dataclass(frozen=True)
class FlagTrial:
    """Runs the new image and flags in a throwaway container, before the old container stops."""

    exit_flag: str = "--version"
    program: str | None = None
    """Where it is in the image, unless the container's command starts with it."""
    far_enough: str | None = None
    """The text of a failure that comes only after the flags have been checked."""


@dataclass(frozen=True)
class Component:
    name: str
    image: str
    """A key of the catalogue's images, or an image's full name."""
    container: Callable[[NodeInputs, str], Container]
    """Its command, files and probe on one node, given its image."""
    runs_on: Callable[[ClusterConfig, frozenset[Role]], bool] = lambda _, __: True
    ports: Callable[[ClusterConfig], Sequence[Port]] = lambda _: ()
    needs: tuple[str, ...] = ()
    """What must be ready on its node first: `API`, set-ups, and components that are registered before it."""
    restart: Restart = Restart.WITH_NODE
    copies_for_no_outage: int = 0
    service: str | None = None
    """Its key under `services`, which remedies name."""
    flag_trial: FlagTrial | None = None
    pod_trial: bool = False
    """A change is put back unless a new pod then works on the node."""
    clean_up: tuple[str, ...] = ()
    """A command in its image that takes its traces out of the host's network, once it is no longer wanted."""

    def image_in(self, config: ClusterConfig, images: Mapping[str, str]) -> str:
        return images.get(self.image) or in_default_registry(config, self.image)


def scrapers(config: ClusterConfig) -> frozenset[Role]:
    """The callers of a metrics port."""
    return frozenset({Role.WORKER} if config.monitoring.control_plane else ())


def with_role(role: Role) -> Callable[[ClusterConfig, frozenset[Role]], bool]:
    return lambda _, roles: role in roles

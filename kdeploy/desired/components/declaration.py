"""All that kdeploy needs to know of a component."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from kdeploy.config import ClusterConfig, Role
from kdeploy.desired.inputs import NodeInputs, in_default_registry
from kdeploy.desired.model import Container, PodTest, Port

API = "api"
"""As a need: the node is registered, and reaches an API server on its own loopback."""


class Tier(Enum):
    """Where a component stands in the order of starts and upgrades."""

    DATASTORE = auto()
    """It needs a quorum, and everything else needs it."""
    API = auto()
    CONTROLLER = auto()
    """It elects a leader through its own node's API server."""
    NODE = auto()
    """It serves its node's pods."""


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
    """A container that kdeploy runs. What it does when it stops or starts is in `steps/behaviours`."""

    name: str
    image: str
    """A key of the catalogue's images, or an image's full name."""
    container: Callable[[NodeInputs, str], Container]
    """Its command, files and probe on one node, given its image."""
    runs_on: Callable[[ClusterConfig, frozenset[Role]], bool] = lambda _, __: True
    ports: Callable[[ClusterConfig], Sequence[Port]] = lambda _: ()
    needs: tuple[str, ...] = ()
    """What must be ready on its node first: `API`, set-ups, and components that are registered before it."""
    tier: Tier = Tier.NODE
    copies_for_no_outage: int = 0
    """With fewer copies than this, the API stops while one restarts."""
    serves_api: bool = False
    """It is what its node reaches the API through."""
    runs_pods: bool = False
    """It registers its node and runs its pods, so the node is cordoned or drained while it restarts."""
    service: str | None = None
    """Its key under `services`, which remedies name."""
    enabled_by: str | None = None
    """The key of cluster.yml without which it is removed, so that a misspelling of that key is refused."""
    flag_trial: FlagTrial | None = None
    pod_trial: PodTest | None = None
    """A change is rolled back unless a new pod then works on the node."""

    def image_in(self, config: ClusterConfig, images: Mapping[str, str]) -> str:
        """Return its image: the catalogue's, or else its own name in the default registry."""
        return images.get(self.image) or in_default_registry(config, self.image)


def scrapers(config: ClusterConfig) -> frozenset[Role]:
    """Return the roles that must reach a metrics port: workers, if `monitoring.control_plane` is on."""
    return frozenset({Role.WORKER} if config.monitoring.control_plane else ())


def with_role(role: Role) -> Callable[[ClusterConfig, frozenset[Role]], bool]:
    """Return a `runs_on` that picks the nodes with a role."""
    return lambda _, roles: role in roles

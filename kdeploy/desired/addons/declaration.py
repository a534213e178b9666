"""All that kdeploy needs to know of a built-in add-on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kdeploy.config import ClusterConfig
from kdeploy.desired.inputs import ClusterInputs
from kdeploy.desired.model import Port
from kdeploy.model.observed import HostSeen, Json, Unseen


@dataclass(frozen=True)
class AddonInputs:
    """What an add-on's objects are made from. `unseen` stands in for the hosts that do not answer."""

    cluster: ClusterInputs
    hosts: Mapping[str, HostSeen]
    unseen: Unseen


@dataclass(frozen=True)
class BuiltinAddon:
    """Declares a built-in add-on: when it is wanted, and its objects, images and ports."""

    name: str
    is_wanted: Callable[[ClusterConfig], bool]
    objects: Callable[[AddonInputs], list[Json]]
    images: Callable[[ClusterConfig, Mapping[str, str]], Sequence[str]]
    """As its pods name them, given the catalogue's images by key."""
    ports: Sequence[Port] = ()
    """What it listens on, on every host."""
    follows_nodes: Callable[[ClusterConfig], bool] = lambda _: False
    """Its objects depend on the node list, so removing a node applies it again."""
    keys: str | None = None
    """A pattern for the keys whose absence deletes its objects, so that a typo in one is refused."""
    is_urgent: bool = False
    """A new cluster waits longest for it, so its images are pulled before the others'."""
    is_fixed: bool = False
    """A live cluster can neither gain nor lose it, so there is never anything to prune."""
    leaves_nothing: bool = False
    """Once it is turned off, its Namespaces and CRDs go too, unless the user has objects of its kinds."""

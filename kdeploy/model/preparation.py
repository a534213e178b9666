"""What `prepare` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kdeploy.model.results import Result


@dataclass(frozen=True)
class Preparation(Result):
    """The steps of `prepare`, with their commands."""

    commands: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What ran, or would run, as root on each node that needed anything."""

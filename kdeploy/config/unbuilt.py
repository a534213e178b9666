"""Settings that the model reads but the engine does not honour yet. Delete a row once it does."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kdeploy.config.model import ClusterConfig
from kdeploy.config.problems import Kind, Problem, error


@dataclass(frozen=True)
class Unbuilt:
    key: str
    is_used: Callable[[ClusterConfig], object]
    default: str | None = None
    """The default, where the default itself is not built."""
    instead: str | None = None
    """The value to write instead. Without one, the key has to go."""


def _differs(path: str, *names: str) -> list[Unbuilt]:
    """A row for each attribute of a block, used when it is not the default."""

    def row(name: str) -> Unbuilt:
        def is_used(config: ClusterConfig) -> bool:
            block = getattr(config, path)
            return bool(getattr(block, name) != getattr(type(block)(), name))

        return Unbuilt(f"{path}.{name}", is_used)

    return [row(name) for name in names]


UNBUILT: tuple[Unbuilt, ...] = (
    Unbuilt("proxy", lambda c: c.proxy),
    *_differs("upgrade_strategy", "drain"),
)


def required_settings() -> dict[str, str]:
    """What a new file must say, by dotted key, to stay clear of defaults that are not built."""
    blank = ClusterConfig.model_validate({})
    return {row.key: row.instead for row in UNBUILT if row.instead and row.is_used(blank)}


def check_unbuilt(config: ClusterConfig) -> Iterator[Problem]:
    for row in UNBUILT:
        if row.is_used(config):
            subject = "this setting" if _is_written(config, row.key) else f"the default, {row.default},"
            remedy = f"write `{_as_yaml(row.key, row.instead)}`" if row.instead else "remove it"
            yield error(row.key, f"{subject} is not available in this release; {remedy}", Kind.UNBUILT)


def _is_written(config: ClusterConfig, key: str) -> bool:
    *parents, name = key.replace("-", "_").split(".")
    block = config
    for parent in parents:
        block = getattr(block, parent)
    return block.is_set(name)


def _as_yaml(key: str, value: str) -> str:
    first, _, rest = key.partition(".")
    return f"{first}: {{{_as_yaml(rest, value)}}}" if rest else f"{first}: {value}"

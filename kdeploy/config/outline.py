"""The model's keys as a tree, for suggestions."""

from collections.abc import Iterator
from functools import cache
from typing import get_args, get_origin

from kdeploy.config.composition import ClusterFile
from kdeploy.config.fields import Block
from kdeploy.config.problems import closest

_SYNONYMS = {
    "username": "user",
    "ssh_user": "user",
    "name": "hostname_override",
    "hostname": "hostname_override",
    "host": "address",
    "ip": "address",
    "type": "strategy",
    "version": "kubernetes_version",
    "kube-controller-manager": "kube-controller",
}


@cache
def blocks() -> dict[str, type[Block]]:
    """Return every block's class by its dotted key, with `*` for the entries of a list or a mapping."""
    return dict(_blocks_in(ClusterFile, ""))


def _blocks_in(annotation: object, key: str) -> Iterator[tuple[str, type[Block]]]:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Block):
        yield key, annotation
        for name, field in annotation.model_fields.items():
            yield from _blocks_in(field.annotation, f"{key}.{field.alias or name}".lstrip("."))
    for argument in get_args(annotation):
        yield from _blocks_in(argument, f"{key}.*" if get_origin(annotation) in (tuple, dict) else key)


@cache
def suggestion(parent: str, word: str) -> tuple[str, tuple[str, ...]]:
    """Return what the writer of an unknown key may have meant: as advice, and as dotted keys."""
    siblings = blocks()[parent].attributes() if parent in blocks() else {}
    if parent == "nodes.*" and word in ("services", *blocks()["services"].attributes()):
        return (
            "component settings cannot be set on a single node; for kubelet settings, define a pool under "
            "`pools` and set the node's `pool`",
            (),
        )
    owning_blocks = [key for key, block in blocks().items() if word in block.attributes()]
    guess = _SYNONYMS[word] if _SYNONYMS.get(word) in siblings else closest(word, siblings)
    if owning_blocks and not (guess and (guess == _SYNONYMS.get(word) or abs(len(guess) - len(word)) <= 1)):
        places = " or ".join(owner.replace(".*", "[]") or "the top level" for owner in owning_blocks[:3])
        return f"check its indentation: it belongs under {places}", tuple(
            _dotted_key(owner, word) for owner in owning_blocks
        )
    if guess:
        return f"did you mean `{guess}`?", (_dotted_key(parent, guess),)
    return "docs/reference/configuration.md lists the keys", ()


def _dotted_key(parent: str, word: str) -> str:
    return f"{parent}.{word}".lstrip(".")

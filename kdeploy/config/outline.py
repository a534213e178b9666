"""The model's keys as a tree, for suggestions."""

from collections.abc import Iterator
from functools import cache
from typing import get_args, get_origin

from kdeploy.config.fields import Block
from kdeploy.config.model import ClusterConfig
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
    """Every block by its dotted key, with `*` for a list's entries."""
    return dict(_blocks_in(ClusterConfig, ""))


def _blocks_in(annotation: object, key: str) -> Iterator[tuple[str, type[Block]]]:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Block):
        yield key, annotation
        for name, field in annotation.model_fields.items():
            yield from _blocks_in(field.annotation, f"{key}.{field.alias or name}".lstrip("."))
    for argument in get_args(annotation):
        yield from _blocks_in(argument, f"{key}.*" if get_origin(annotation) is tuple else key)


@cache
def suggestion(parent: str, word: str) -> str:
    """What the writer of an unknown key may have meant."""
    siblings = blocks()[parent].attributes() if parent in blocks() else {}
    if _SYNONYMS.get(word) in siblings:
        return f"did you mean `{_SYNONYMS[word]}`?"
    homes = [key or "the top level" for key, block in blocks().items() if word in block.attributes()]
    guess = closest(word, siblings)
    if homes and not (guess and abs(len(guess) - len(word)) <= 1):
        places = " or ".join(home.replace(".*", "[]") for home in homes[:3])
        return f"check its indentation: it belongs under {places}"
    return f"did you mean `{guess}`?" if guess else "docs/configuration.md lists the keys"

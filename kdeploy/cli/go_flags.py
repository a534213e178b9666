"""Reads flags as Go programs do, because RKE's scripts spell them so: `-config FILE` and `--s3=true`."""

import re
from collections.abc import Callable, Iterator
from typing import Any

_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_FALSE = ("0", "f", "F", "false", "False", "FALSE")
_MAY_BE_GOS = re.compile(rf"-[a-z][a-z0-9-]+(=.*)?|--?[a-z][a-z0-9-]*=({'|'.join(_TRUE + _FALSE)})", re.S)


def respelled(words: list[str], command_tree: Callable[[], Any]) -> list[str]:
    """Return the words with Go's spellings of flags replaced. The tree is built only if one may be among them."""
    return list(_respelled(iter(words), command_tree())) if any(map(_MAY_BE_GOS.fullmatch, words)) else words


def _respelled(words: Iterator[str], command: Any) -> Iterator[str]:
    options = _options(command)
    for word in words:
        name, equals, value = word.partition("=")
        if len(name) > 2 and f"-{name}" in options:
            name = f"-{name}"
        if not (option := options.get(name)):
            if inner := getattr(command, "commands", {}).get(word):
                command, options = inner, options | _options(inner)
            yield word
        elif not option.is_flag:
            yield name + equals + value
            if not equals and (following := next(words, None)) is not None:
                yield following
        elif not equals or value in _TRUE:
            yield name
        elif value in _FALSE:
            yield from (option.secondary_opts if name in option.opts else option.opts)[:1]
        else:
            yield word


def _options(command: Any) -> dict[str, Any]:
    """Return a command's options by each of their spellings."""
    return {
        name: option
        for option in command.params
        for name in (*option.opts, *option.secondary_opts)
        if name.startswith("-")
    }

"""Reads a cluster file and the files that it includes."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kdeploy.config import document, unresolved
from kdeploy.config.composition import INCLUDE, ClusterFile, Composition
from kdeploy.config.merging import merged
from kdeploy.config.nodes import MAX_NODES
from kdeploy.config.problems import Kind, Place, Problem, UnreadableConfigError, with_parents
from kdeploy.config.validation import explain
from kdeploy.config.written import Settings
from kdeploy.support.text_files import UnreadableError, read_text_file

MOST_FILES = 100


@dataclass(frozen=True)
class Layer:
    """One file of a configuration."""

    path: Path | None
    """None for the cluster file itself."""
    parsed: document.Document

    @property
    def settings(self) -> Settings:
        """Its keys, without those that the user keeps for anchors."""
        holders = self.parsed.anchor_holders() - ClusterFile.attributes().keys()
        return {k: v for k, v in (self.parsed.data or {}).items() if k not in holders and k[:2] != "x-"}

    def place_of(self, key: str) -> Place:
        return Place(self.path, self.parsed.line_of(key), key)


@dataclass
class Layers:
    """A cluster file's layers, the last of which is that file, and what they say together."""

    layers: list[Layer] = field(default_factory=list)
    settings: Settings = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    _setters: dict[str, int] = field(default_factory=dict)
    """For each dotted key that a layer has set as a whole, the position of the last such layer."""

    def add(self, layer: Layer) -> None:
        """Merge a layer over the others."""
        earlier = replace(self, _setters=dict(self._setters))

        def note(key: str) -> None:
            self._setters[key] = len(self.layers)
            if key in layer.parsed.empty_keys and _value_at(earlier.settings, key) is not None:
                source = earlier.place_of(key).file
                message = f"has no value, which removes what {source} sets; write `null` if you mean that"
                self.problems.append(
                    Problem("warning", key, None, message, Kind.ADVICE).at(layer.place_of(key))
                )

        own = {key: value for key, value in layer.settings.items() if key != INCLUDE}
        self.settings = merged(self.settings, own, note)
        self.problems += (replace(problem, file=layer.path) for problem in layer.parsed.problems)
        self.layers.append(layer)

    def layer_of(self, key: str) -> Layer:
        """Return the layer that a dotted key's value comes from. For a key that none has, it is the last."""
        parents = with_parents(key)
        return self.layers[max((self._setters[p] for p in parents if p in self._setters), default=-1)]

    def place_of(self, key: str) -> Place:
        return self.layer_of(key).place_of(key)


def read(text: str, folder: Path, path: Path | None = None) -> Layers:
    """Read a cluster file's text and all that it includes. Raises UnreadableConfigError.

    A file that is included twice counts the first time, so that it cannot undo what a layer between has changed.
    """
    layers, seen = Layers(), set[Path]()

    def add(layer: Layer, beside: Path, chain: tuple[Path, ...]) -> None:
        wanted = {INCLUDE: layer.settings.get(INCLUDE)}
        for index, name in enumerate(composition_of(wanted, layer.place_of).include):
            included, place = named_path(name, beside), layer.place_of(f"{INCLUDE}.{index}")
            real = Path(os.path.realpath(included))
            if real in chain:
                circle = " -> ".join(file.name for file in (*chain[chain.index(real) :], real))
                raise _refusal(
                    place, f"the files include each other: {circle}; remove one of these `include` entries"
                )
            if real in seen:
                continue
            seen.add(real)
            if len(seen) >= MOST_FILES:
                raise _refusal(
                    place, f"a configuration can have at most {MOST_FILES} files; merge some of them"
                )
            add(_included_layer(included, place), included.parent, (*chain, real))
        layers.add(layer)

    add(Layer(None, _parse(text, None)), folder, (Path(os.path.realpath(path)),) if path else ())
    return layers


def named_path(name: str, folder: Path) -> Path:
    """Return the path that a file in `folder` means, without `..` wherever that is the same file."""
    path = folder / os.path.expanduser(name)  # noqa: PTH111 - Path.expanduser raises for an unknown user
    short = os.path.normpath(path)
    return Path(short) if os.path.realpath(short) == os.path.realpath(path) else path


def composition_of(settings: Settings, place_of: Callable[[str], Place]) -> Composition:
    """Validate the keys that name other files. Even an unknown key is an error, as nodes may depend on it."""
    try:
        return Composition.model_validate(settings)
    except ValidationError as failure:
        problems = [replace(p, level="error", kind=Kind.INVALID) for p in explain(failure)]
        raise UnreadableConfigError([problem.at(place_of(problem.key)) for problem in problems]) from None


def _included_layer(path: Path, named_at: Place) -> Layer:
    try:
        text = read_text_file(path)
    except UnreadableError as failure:
        raise _refusal(named_at, f"{path} {failure}; a path is relative to the file that names it") from None
    return Layer(path, _parse(text, path))


def _parse(text: str, included: Path | None) -> document.Document:
    try:
        return _parse_settings(text, is_included=bool(included))
    except UnreadableError as failure:
        raise UnreadableConfigError.of(failure, included) from None


def _parse_settings(text: str, *, is_included: bool) -> document.Document:
    """Parse the text, and refuse one that is plainly not a cluster file."""
    # Counting keys is instant, where parsing that many nodes takes seconds.
    counts = (len(re.findall(rf"(?m)^[^#\n]*?\b{key}[\"']?:", text)) for key in ("address", "role"))
    if all(count > MAX_NODES + 1 for count in counts):
        raise UnreadableError(f"has more than {MAX_NODES:,} nodes, the most that Kubernetes supports")
    inventory_advice = "if it is an Ansible inventory, convert it with `kdeploy init --from-inventory`"
    if re.match(r"(?:[ \t]*(?:[#;].*)?\r?\n)*\[[\w:-]+\][ \t]*\r?\n", text):
        raise UnreadableError(f"is an INI file, not YAML; {inventory_advice}")
    parsed = document.parse(text)
    if is_included and not text.strip():
        raise UnreadableError(
            "is empty, perhaps because writing it failed; if it is meant to be empty, put a comment in it"
        )
    if is_included and not isinstance(parsed.data, dict | None):
        raise UnreadableError(
            "does not contain cluster.yml keys; if it is a machine list, name it under `nodes_from` "
            "instead of `include`",
            1,
        )
    if parsed.data is None:
        if is_included:
            return parsed
        raise UnreadableError("is empty; `kdeploy init` writes a file to start from")
    if not isinstance(parsed.data, dict) or ("all" in parsed.data and "nodes" not in parsed.data):
        raise UnreadableError(
            f"is not a kdeploy config file, which needs a `nodes:` list; {inventory_advice}", 1
        )
    unresolved.refuse_encrypted_file(parsed)
    return parsed


def _refusal(place: Place, message: str) -> UnreadableConfigError:
    return UnreadableConfigError([Problem("error", place.key, None, message).at(place)])


def _value_at(settings: Any, key: str) -> Any:
    for part in key.split("."):
        settings = settings.get(part) if isinstance(settings, dict) else None
    return settings

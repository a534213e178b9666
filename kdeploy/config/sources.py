"""Puts one configuration together from its layers, `node_defaults` and machine lists, and knows where each key is."""

import os
import re
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Self

from kdeploy.config import layers as layered
from kdeploy.config import local_paths, machine_lists
from kdeploy.config.composition import KEYS, NODE_DEFAULTS, NODES_FROM, MachineList
from kdeploy.config.layers import Layers
from kdeploy.config.machine_lists.rows import Row
from kdeploy.config.merging import with_defaults
from kdeploy.config.nodes import OWN_KEYS
from kdeploy.config.problems import Place, Problem, UnreadableConfigError, error
from kdeploy.config.written import Settings, name_of_entry
from kdeploy.support.text_files import UnreadableError, read_text_file

_NODE_KEY = re.compile(r"nodes\.(\d+)(?:\.(.+))?")


@dataclass
class Sources:
    """The files of one configuration."""

    folder: Path
    """That of the cluster file."""
    layers: Layers
    node_defaults: Settings
    """With paths as the cluster file would write them."""
    has_machine_lists: bool = False
    rows: list[Row] = field(default_factory=list)
    """The machines of all lists. They follow the entries of `nodes`."""
    settings: Settings = field(default_factory=dict)
    """All of it as one file in `folder` would say it."""
    anchored: set[str] = field(default_factory=set)
    """The relative paths in `settings` that other files have named."""
    problems: list[Problem] = field(default_factory=list)

    @classmethod
    def read(cls, text: str, folder: Path, path: Path | None = None) -> Self:
        """Read a cluster file's text and every file that it draws on. Raises UnreadableConfigError."""
        layers = layered.read(text, folder, path)
        own = {key: layers.settings.get(key) for key in (NODE_DEFAULTS, NODES_FROM)}
        composition = layered.composition_of(own, layers.place_of)
        sources = cls(folder, layers, {}, bool(composition.nodes_from), problems=list(layers.problems))
        defaults = sources._shareable(composition.node_defaults)
        for index, machine_list in enumerate(composition.nodes_from):
            sources._read_list(machine_list, layers.place_of(f"{NODES_FROM}.{index}"))
        settings = {key: value for key, value in layers.settings.items() if key not in KEYS}
        entries = settings.get("nodes") or []
        if isinstance(entries, list) and (defaults or sources.rows):
            rows = (row.entry for row in sources.rows)
            settings["nodes"] = [with_defaults(entry, defaults) for entry in (*entries, *rows)]
        sources.settings, sources.node_defaults = settings, defaults
        if len(layers.layers) > 1 or sources.rows:
            sources._anchor_paths()
        return sources

    @property
    def own_entries(self) -> list[object]:
        """The entries of `nodes`, as they are written."""
        entries = self.layers.settings.get("nodes")
        return entries if isinstance(entries, list) else []

    @property
    def file_of_entries(self) -> Path | None:
        """The included file that holds `nodes`. None stands for the cluster file itself."""
        return self.layers.layer_of("nodes").path

    def row_of(self, name: str) -> Row | None:
        """Return the row of a machine list that gives the node of this name, if one does."""
        return next((row for row in self.rows if name_of_entry(row.entry) == name), None)

    def place_of(self, key: str) -> Place:
        """Return where a dotted key of `settings` is written, or else its nearest parent."""
        if not (match := _NODE_KEY.fullmatch(key)):
            is_of_lists = key == "nodes" and self.rows and not self.own_entries
            return self.layers.place_of(NODES_FROM if is_of_lists else key)
        index, inner, own = int(match[1]), match[2] or "", self.own_entries
        if index >= len(own) + len(self.rows):
            return self.layers.place_of(key)
        row = self.rows[index - len(own)] if index >= len(own) else None
        if self._is_inherited(inner, row.entry if row else own[index]):
            return self.layers.place_of(f"{NODE_DEFAULTS}.{inner}")
        return row.place_of(inner) if row else self.layers.place_of(key)

    def locate(self, problem: Problem) -> Problem:
        """Return a problem of `settings` with its file and line."""
        place = self.place_of(problem.key)
        if place.key.startswith(f"{NODE_DEFAULTS}."):  # a typo there concerns every node
            problem = replace(
                problem, meant=tuple(_NODE_KEY.sub(r"nodes.*.\2", key) for key in problem.meant)
            )
        if place.file and problem.key.endswith("hostname_override") and not place.key.endswith("_override"):
            problem = replace(problem, message=problem.message.replace("hostname_override", place.key))
        return problem.at(place)

    def _is_inherited(self, inner: str, entry: object) -> bool:
        """Whether a node has this key of its own from `node_defaults`."""
        name, _, deeper = inner.partition(".")
        if name not in self.node_defaults or not isinstance(entry, dict):
            return False
        own = entry.get(name, "")
        return own == "" or (
            isinstance(own, dict) and bool(deeper) and deeper not in own and name == "labels"
        )

    def _shareable(self, defaults: Settings) -> Settings:
        """Return `node_defaults` without the keys that cannot be shared, and report those."""
        for name in defaults.keys() & OWN_KEYS:
            key = f"{NODE_DEFAULTS}.{name}"
            problem = error(key, "must be different for each node, so set it in each node's own entry")
            self.problems.append(problem.at(self.layers.place_of(key)))
        return {key: value for key, value in defaults.items() if key not in OWN_KEYS and value is not None}

    def _read_list(self, machine_list: MachineList, named_at: Place) -> None:
        path = layered.named_path(machine_list.path, named_at.file.parent if named_at.file else self.folder)
        try:
            machine_lists.refuse_workbook(path)
            text = read_text_file(path)
        except UnreadableError as failure:
            raise UnreadableConfigError([error(named_at.key, f"{path} {failure}").at(named_at)]) from None
        rows, problems = machine_lists.parse(text, path, machine_list)
        self.rows += rows
        self.problems += problems

    def _anchor_paths(self) -> None:
        """Rewrite each relative path that another file names, so that it starts from the cluster file's folder."""

        @cache
        def way_to(folder: Path) -> str:
            return os.path.relpath(os.path.realpath(folder), os.path.realpath(self.folder))

        def anchored(place: Place, path: str) -> str:
            if not place.file or path.strip().startswith(("~", "/", "-----")):
                return path
            self.anchored.add(text := os.path.normpath(Path(way_to(place.file.parent), path.strip())))
            return text

        def of_defaults(key: str, path: str) -> str:
            return anchored(self.layers.place_of(key.replace("nodes.0", NODE_DEFAULTS)), path)

        self.settings = local_paths.with_paths(
            self.settings, lambda k, path: anchored(self.place_of(k), path)
        )
        [self.node_defaults] = local_paths.with_paths({"nodes": [self.node_defaults]}, of_defaults)["nodes"]

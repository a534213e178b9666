"""Writes a new, short cluster file."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from kdeploy import catalogue
from kdeploy.config import syntax
from kdeploy.config.model import ClusterConfig
from kdeploy.config.nodes import Role
from kdeploy.config.problems import Problem
from kdeploy.config.reader import read_text
from kdeploy.support.errors import InputError
from kdeploy.support.output_files import OutputKind
from kdeploy.support.templating import render
from kdeploy.support.text_files import UnreadableError, read_text_file
from kdeploy.support.yaml_reader.values import load_as_text

ALL_ROLES = (Role.CONTROLPLANE.value, Role.ETCD.value, Role.WORKER.value)


@dataclass
class Draft:
    """A cluster file in the making: node entries, other settings by dotted key, and remarks on them."""

    nodes: list[dict[str, Any]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def parse_login(text: str) -> dict[str, Any]:
    """Read `[USER@]ADDRESS[:PORT]`."""
    user, _, place = text.strip().rpartition("@")
    try:
        address, port = syntax.split_port(place)
    except ValueError as failure:
        raise InputError(str(failure), remedy="Write a host as [USER@]ADDRESS[:PORT].") from None
    return {key: value for key, value in {"address": address, "port": port, "user": user}.items() if value}


def parse_roles(text: str) -> list[str]:
    """Read a list of roles, separated by commas or spaces. Empty text means all three."""
    roles = text.lower().replace(",", " ").split() or list(ALL_ROLES)
    if unknown := [role for role in roles if role not in ALL_ROLES]:
        raise InputError(f"{unknown[0]!r} is not a role", remedy=f"The roles are {', '.join(ALL_ROLES)}.")
    return roles


def parse_name(text: str) -> str:
    """Read a node's name, and return it in lower case."""
    name = text.strip().lower()
    if not syntax.is_dns_name(name) or len(name) > 63:
        raise InputError(
            f"{text!r} cannot be a node's name",
            remedy="Use at most 63 letters, digits, '-' and '.', with a letter or digit at each end.",
        )
    return name


def parse_node(text: str) -> dict[str, Any]:
    """Read `[USER@]ADDRESS[:PORT][=ROLE,...]`. Without roles, the node has all three."""
    login, _, roles = text.partition("=")
    entry = parse_login(login)
    if ":" in entry["address"]:
        remedy = (
            "Create the file with `kdeploy init --empty`, then set the node's `address`, "
            "`hostname_override` and `internal_address` in it."
        )
        raise InputError(f"{entry['address']} needs a name and an IPv4 internal_address", remedy=remedy)
    return entry | {"role": parse_roles(roles)}


def _is_cluster_file(path: Path) -> bool:
    """Whether a file is YAML with one of a cluster file's keys, or has the usual name, however broken it is."""
    if path.resolve().name == "cluster.yml":
        return True
    try:
        settings = load_as_text(read_text_file(path))
    except UnreadableError:
        return False
    return isinstance(settings, dict) and not settings.keys().isdisjoint(ClusterConfig.attributes())


CLUSTER_FILE = OutputKind("a kdeploy config file", _is_cluster_file)


def write(path: Path, text: str) -> None:
    """Write a cluster file that only its owner can read, creating its folder if need be."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        CLUSTER_FILE.write(path, text.encode())
    except OSError as failure:
        raise InputError(f"{path}: {failure.strerror}", remedy="Name another file with --config.") from None


def finish(draft: Draft, folder: Path) -> tuple[str, list[Problem]]:
    """Render and validate a draft, and return the file's text and its warnings.

    Raises InputError if it is invalid.
    """
    text = render_draft(draft)
    reading = read_text(text, folder=folder).noting_end_of_life()
    if reading.errors:
        lines = [f"{_describe_key(problem.key, draft)}: {problem.message}" for problem in reading.errors]
        raise InputError(
            "\n".join(["these settings do not make a valid cluster.yml:", *lines]),
            code="bad_config",
            remedy="Correct them and run the command again. Nothing was written.",
        )
    return text, reading.problems


def errors_of(draft: Draft, folder: Path) -> list[Problem]:
    """Return what is wrong with a draft so far."""
    return list(read_text(render_draft(draft), folder=folder).errors)


def _describe_key(key: str, draft: Draft) -> str:
    """Return a dotted key with the node's name in place of its position, as the file was never written."""
    first, _, rest = key.partition(".")
    index, _, rest = rest.partition(".")
    if first != "nodes" or not index:
        return key
    entry = draft.nodes[int(index)]
    return f"node {entry.get('hostname_override') or entry['address']}: {rest}"


def render_draft(draft: Draft) -> str:
    """Return a draft as the text of a cluster file, without validating it."""
    settings = nested(draft.settings)
    blocks = {key: to_yaml({key: settings[key]}) for key in ClusterConfig.attributes() if key in settings}
    return render(
        "config/cluster.yml.j2",
        nodes=to_yaml({"nodes": [entry | {"role": _on_one_line(entry["role"])} for entry in draft.nodes]}),
        blocks=blocks,
        notes=[" ".join(note.split()) for note in draft.notes],
        default_minor=catalogue.default_version().series,
    )


def nested(settings: dict[str, Any]) -> dict[str, Any]:
    """Turn settings by dotted key into nested mappings. The texts `true` and `false` become booleans."""
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        *parents, name = key.split(".")
        block = tree
        for parent in parents:
            block = block.setdefault(parent, {})
        block[name] = {"true": True, "false": False}.get(value, value) if isinstance(value, str) else value
    return tree


def _on_one_line(items: list[str]) -> CommentedSeq:
    sequence = CommentedSeq(items)
    sequence.fa.set_flow_style()
    return sequence


def to_yaml(data: dict[str, Any]) -> str:
    """Write data as block YAML, without aliases or a document header."""
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 4096
    # YAML 1.1 quotes `no` and `022`, so that other tools read the same text.
    yaml.version = (1, 1)
    yaml.representer.ignore_aliases = lambda _: True
    stream = io.StringIO()
    yaml.dump(data, stream)
    return stream.getvalue().partition("---\n")[2].rstrip("\n")

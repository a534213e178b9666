"""Looks into a chart's files, and into the archives of its subcharts."""

import io
import json
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Files = Mapping[str, bytes]
"""Contents by path."""

_ARCHIVE = re.compile(r"chart\.tgz|.*/charts/[^/]+\.tgz")
_DEFINITION = re.compile(r"""\{\{-?\s*define\s+"([^"]+)\"""")
_INCLUDED = re.compile(r"""\b(?:include|template)\s+"([^"]+)\"""")
_LOOKUP = re.compile(r"""\blookup\s+["$.(]""")
_STANDARD_SCHEMA = re.compile(r"https?://json-schema\.org/")


def unpacked(files: Files) -> Iterator[tuple[str, bytes]]:
    """Yield each file with its path. An archive's files come in its place."""
    for path, content in files.items():
        members = _members(path, content)
        yield from [(path, content)] if members is None else unpacked(members)


def edited(files: Files, edit: Callable[[str, bytes], bytes | None]) -> dict[str, bytes]:
    """Return the files with `edit` applied to each, also inside archives. None from it leaves a file out."""
    result = {}
    for path, content in files.items():
        if (members := _members(path, content)) is None:
            new = edit(path, content)
        else:
            new = content if (new_members := edited(members, edit)) == members else _pack(new_members)
        if new is not None:
            result[path] = new
    return result


def has_crds(files: Files) -> bool:
    """Return whether the chart or one of its subcharts may have a `crds/` folder."""
    return any("/crds/" in path and "/templates/" not in path for path, _ in unpacked(files))


def without_templates(files: Files) -> dict[str, bytes]:
    """Return a chart that renders to nothing but its `crds/`, and so needs no cluster."""
    return edited(files, lambda path, content: None if "/templates/" in path else content)


def without_remote_schemas(files: Files) -> dict[str, bytes]:
    """Return a chart whose schemas accept any value where they referred to a URL.

    Helm would download those from a control-plane host, which may have no way out.
    """

    def edit(path: str, content: bytes) -> bytes:
        if not path.endswith("/values.schema.json"):
            return content
        try:
            schema = json.loads(content)
        except ValueError:
            return content  # Helm reports it
        local = _without_remote_references(schema, set(_identifiers(schema)))
        return content if local == schema else json.dumps(local).encode()

    return edited(files, edit)


def templates(files: Files) -> list[tuple[str, str]]:
    """Return the path and the text of each template."""
    return [(path, text.decode(errors="replace")) for path, text in unpacked(files) if "/templates/" in path]


def may_fail_by_lookup(files: Files, error: str) -> bool:
    """Return whether Helm's error comes from a template that reads the cluster, itself or through a helper."""
    if "parse error" in error:
        return False
    named = {path.rpartition("/templates/")[2] for path in re.findall(r"\S+/templates/[\w./-]+", error)}
    helpers: dict[str, str] = {}
    unread: list[str] = []
    for path, text in templates(files):
        own, *definitions = _DEFINITION.split(text)
        helpers |= dict(zip(definitions[::2], definitions[1::2], strict=True))
        if path.rpartition("/templates/")[2] in named:
            unread.append(own if path.endswith(".tpl") else text)
    while unread:
        if _LOOKUP.search(text := unread.pop()):
            return True
        unread += [helpers.pop(name) for name in set(_INCLUDED.findall(text)) if name in helpers]
    return False


def _identifiers(schema: Any) -> Iterator[str]:
    """Yield the URLs by which a schema names its own parts. A reference to one of those needs no download."""
    if isinstance(schema, dict) and isinstance(schema.get("$id"), str):
        yield schema["$id"].partition("#")[0]
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _identifiers(part)


def _without_remote_references(schema: Any, own: set[str]) -> Any:
    def is_remote(key: str, value: Any) -> bool:
        if key not in ("$ref", "$schema") or not str(value).startswith(("http://", "https://")):
            return False
        return not _STANDARD_SCHEMA.match(value) and value.partition("#")[0] not in own

    if isinstance(schema, dict):
        return {k: _without_remote_references(v, own) for k, v in schema.items() if not is_remote(k, v)}
    return [_without_remote_references(item, own) for item in schema] if isinstance(schema, list) else schema


def _members(path: str, content: bytes) -> dict[str, bytes] | None:
    """Return the files in a chart's archive. Return None for any other file, or one that Helm will refuse."""
    if not _ARCHIVE.fullmatch(path):
        return None
    try:
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:gz") as archive:
            return {m.name: file.read() for m in archive if m.isfile() and (file := archive.extractfile(m))}
    except (tarfile.TarError, EOFError, OSError, zlib.error):
        return None


def _pack(files: Files) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()

"""Reads manifests as kubectl does: YAML 1.1 types, several documents, and Lists."""

import base64
import re
from collections.abc import Callable, Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from kdeploy.config.document import Unquoted, typed
from kdeploy.model.observed import Json
from kdeploy.support.errors import InputError

_HOOKS_FOR_LATER = {"pre-delete", "post-delete", "pre-rollback", "post-rollback"}
_MAX_VALUES = 2_000_000
_NULLS = ("", "~", "null", "Null", "NULL")
# A manifest exported from a cluster has these, and the API server refuses them in an apply.
_SERVER_SET = ("resourceVersion", "uid", "selfLink", "generation", "creationTimestamp", "managedFields")


def parse(text: str, origin: str, *, as_rendered: bool = False) -> list[Json]:
    """`as_rendered` is for Helm's output, which is only read and never applied."""
    return [body for _, body in with_lines(text, origin, _any_object if as_rendered else _objects)]


def with_lines(
    text: str, origin: str, found_in: Callable[[Any], Iterator[Json]] | None = None
) -> list[tuple[int, Json]]:
    """Errors name `origin` and the line, and quote nothing: a manifest may hold secrets."""
    objects: list[tuple[int, Json]] = []
    reader, line = _Reader(text), 0
    try:
        for node in YAML(typ="base", pure=True).compose_all(text):
            line = node.start_mark.line + 1
            objects += [(line, body) for body in (found_in or _objects)(reader.value(node))]
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise _unusable(origin, mark.line + 1 if mark else line, "this is not valid YAML") from None
    except RecursionError:
        raise _unusable(origin, line, "the document is nested too deeply") from None
    except ValueError as error:
        raise _unusable(origin, line, str(error)) from None
    return objects


def _unusable(origin: str, line: int, problem: str) -> InputError:
    return InputError(
        f"{origin}, line {max(line, 1)}: {problem}",
        code="bad_manifest",
        remedy="Correct the manifest, then run the command again. Nothing was changed.",
    )


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._count = text, 0

    def value(self, node: Node) -> Any:
        self._count += 1
        if self._count > _MAX_VALUES:
            raise ValueError(f"it has more than {_MAX_VALUES:,} values once aliases are expanded")
        if isinstance(node, SequenceNode):
            return [self.value(item) for item in node.value]
        if isinstance(node, MappingNode):
            return self._mapping(node)
        if getattr(node, "style", None) or self._text.startswith("!!str", node.start_mark.index):
            return str(node.value)
        return None if node.value in _NULLS else typed(Unquoted(node.value))

    def _mapping(self, node: MappingNode) -> Json:
        merged: Json = {}
        own: Json = {}
        for key, item in node.value:
            if not isinstance(key.value, str):
                raise ValueError(
                    "a key is a list or a mapping; templates such as {{ name }} are not expanded"
                )
            value = self.value(item)
            if key.value != "<<":
                own[key.value] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise ValueError("`<<` needs a mapping")
                merged = source | merged
        return merged | own


def _any_object(document: Any) -> Iterator[Json]:
    if isinstance(document, dict) and "kind" in document:
        yield document


def _objects(document: Any) -> Iterator[Json]:
    if document is None:
        return
    if not isinstance(document, dict):
        raise ValueError("this is not a Kubernetes object")
    if str(document.get("kind")).endswith("List") and isinstance(document.get("items", 0), list | None):
        for item in document["items"] or ():
            yield from _objects(item)
        return
    metadata = document.get("metadata")
    metadata = metadata if isinstance(metadata, dict) else {}
    required = {key: document.get(key) for key in ("apiVersion", "kind")}
    for key, value in (required | {"metadata.name": metadata.get("name")}).items():
        if not value or not isinstance(value, str):
            raise ValueError(f"the object needs `{key}`, as text")
    for key, kind in (("labels", dict), ("annotations", dict), ("namespace", str)):
        if not isinstance(metadata.get(key), kind | None):
            raise ValueError(f"`metadata.{key}` must be {'text' if kind is str else 'a mapping'}")
    metadata = {key: value for key, value in metadata.items() if value and key not in _SERVER_SET}
    hooks = set(re.findall(r"[\w-]+", str(metadata.get("annotations", {}).get("helm.sh/hook") or "")))
    if hooks and hooks <= _HOOKS_FOR_LATER:
        raise ValueError(
            f"this is a Helm {min(hooks)} hook, which would run at once; render with `helm template --no-hooks`"
        )
    yield _normalised(document | {"metadata": metadata})


def _normalised(body: Json) -> Json:
    """Without the fields that server-side apply could not keep hold of."""
    if body["kind"] == "ClusterRole" and body.get("aggregationRule"):
        body.pop("rules", None)
    if body["kind"] == "CustomResourceDefinition":
        body.pop("status", None)
        spec = body.get("spec")
        if not (isinstance(spec, dict) and isinstance(spec.get("names"), dict)):
            raise ValueError("a CustomResourceDefinition needs `spec.names`")
    if (body["apiVersion"], body["kind"]) == ("v1", "Secret"):
        plain, encoded = body.pop("stringData", None) or {}, body.get("data") or {}
        for values in (plain, encoded):
            if not isinstance(values, dict) or not all(isinstance(v, str | None) for v in values.values()):
                raise ValueError("a Secret's values must be text; put numbers and booleans in quotes")
        added = {key: base64.b64encode((value or "").encode()).decode() for key, value in plain.items()}
        if added:
            body["data"] = encoded | added
    return body

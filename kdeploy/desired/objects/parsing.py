"""Reads manifests as kubectl does: YAML 1.1 types, several documents, and Lists."""

import base64
import re
from collections.abc import Callable, Iterator
from typing import Any

from kdeploy.model.observed import Json
from kdeploy.support.errors import InputError
from kdeploy.support.text_files import UnreadableError
from kdeploy.support.yaml_reader import tree, values

_DELETE_AND_ROLLBACK_HOOKS = {"pre-delete", "post-delete", "pre-rollback", "post-rollback"}
# A manifest exported from a cluster has these, and the API server refuses them in an apply.
_SERVER_SET_METADATA = (
    "resourceVersion",
    "uid",
    "selfLink",
    "generation",
    "creationTimestamp",
    "managedFields",
)


def parse(text: str, origin: str, *, as_rendered: bool = False) -> list[Json]:
    """Parse a manifest into its objects. `origin` names it in errors.

    `as_rendered` skips validation. It is for Helm's output, which Helm has checked.
    """
    return [body for _, body in with_lines(text, origin, _any_object if as_rendered else _validated_objects)]


def with_lines(
    text: str, origin: str, found_in: Callable[[Any], Iterator[Json]] | None = None
) -> list[tuple[int, Json]]:
    """Read each object with its first line. Errors name `origin` and the line, and quote nothing that may be secret."""
    objects: list[tuple[int, Json]] = []
    line = 1
    try:
        for root in tree.documents(text, values.GENEROUS):
            line = root.line
            objects += [
                (line, body) for body in (found_in or _validated_objects)(values.as_kubectl_reads(root))
            ]
    except UnreadableError as error:
        raise _manifest_error(
            origin, error.line or line, re.sub("^(?=has |is )", "it ", str(error))
        ) from None
    except ValueError as error:
        raise _manifest_error(origin, line, str(error)) from None
    return objects


def _manifest_error(origin: str, line: int, problem: str) -> InputError:
    return InputError(
        f"{origin}, line {line}: {problem}",
        code="bad_manifest",
        remedy="Correct the manifest, then run the command again. Nothing was changed.",
    )


def _any_object(document: Any) -> Iterator[Json]:
    """Yield a document as it is, or each item of a List. What has no name, such as some hooks, is left out."""
    match document:
        case {"kind": str(kind), "items": list(items)} if kind.endswith("List"):
            for item in items:
                yield from _any_object(item)
        case {"apiVersion": str(), "kind": str(kind), "metadata": {"name": str()}}:
            if kind == "CustomResourceDefinition":
                _require_names(document)
            yield document


def _require_names(crd: Json) -> None:
    spec = crd.get("spec")
    if not (isinstance(spec, dict) and isinstance(spec.get("names"), dict)):
        raise ValueError("a CustomResourceDefinition needs `spec.names`")


def _validated_objects(document: Any) -> Iterator[Json]:
    """Validate a document, and yield its object, or each item of a List, ready to be applied."""
    if document is None:
        return
    if not isinstance(document, dict):
        raise ValueError("this is not a Kubernetes object")
    if str(document.get("kind")).endswith("List") and isinstance(document.get("items", 0), list | None):
        for item in document["items"] or ():
            yield from _validated_objects(item)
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
    metadata = {key: value for key, value in metadata.items() if value and key not in _SERVER_SET_METADATA}
    hooks = set(re.findall(r"[\w-]+", str(metadata.get("annotations", {}).get("helm.sh/hook") or "")))
    if hooks and hooks <= _DELETE_AND_ROLLBACK_HOOKS:
        raise ValueError(
            f"this is a Helm {min(hooks)} hook, which would run as soon as it is applied; "
            "render with `helm template --no-hooks`"
        )
    yield normalised(document | {"metadata": metadata})


def normalised(body: Json) -> Json:
    """Rewrite or drop the fields whose ownership server-side apply could not keep.

    Those are an aggregated ClusterRole's rules, a CRD's status and a Secret's `stringData`.
    """
    if body["kind"] == "ClusterRole" and body.get("aggregationRule"):
        body.pop("rules", None)
    if body["kind"] == "CustomResourceDefinition":
        body.pop("status", None)
        _require_names(body)
    if (body["apiVersion"], body["kind"]) == ("v1", "Secret"):
        plain, encoded = body.pop("stringData", None) or {}, body.get("data") or {}
        for entries in (plain, encoded):
            if not isinstance(entries, dict) or not all(isinstance(v, str | None) for v in entries.values()):
                raise ValueError("a Secret's values must be text; put numbers and booleans in quotes")
        added = {key: base64.b64encode((value or "").encode()).decode() for key, value in plain.items()}
        if added:
            body["data"] = encoded | added
    return body

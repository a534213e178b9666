"""What an object needs before it can be applied or can run, and what it gives to others.

Both are sets of `Need`. One thing goes before another if it provides what the other needs.
"""

from collections.abc import Collection, Iterator
from typing import Any

from kdeploy.desired.objects import kinds, placement
from kdeploy.model.objects import Json, Objects, Ref

Need = tuple[str, ...]
"""Its first word says what sort it is: `object`, `group`, `webhook` or `operator`, and so on."""

ANY_OPERATOR: Need = ("operator",)
"""Pods that may register kinds once they run."""

# Fields that name another object, and that object's kind. Most are found in pods and in claims.
_NAME_FIELDS = {
    "claimName": "PersistentVolumeClaim",
    "secretName": "Secret",
    "serviceAccountName": "ServiceAccount",
}
_CLUSTER_NAME_FIELDS = {
    "ingressClassName": "IngressClass",
    "priorityClassName": "PriorityClass",
    "runtimeClassName": "RuntimeClass",
    "storageClassName": "StorageClass",
}
# Fields that hold a mapping with such a `name`.
_REFERENCE_FIELDS = {
    "configMap": "ConfigMap",
    "configMapKeyRef": "ConfigMap",
    "configMapRef": "ConfigMap",
    "imagePullSecrets": "Secret",
    "secret": "Secret",
    "secretKeyRef": "Secret",
    "secretRef": "Secret",
    "service": "Service",
}
_NAMES_NOTHING = (kinds.CRD, "ConfigMap", "Secret", "Ingress")


def of_object(ref: Ref) -> Need:
    """Return the need for one object."""
    return "object", ref.kind, ref.namespace, ref.name


def needed_by(objects: Objects, unserved: Collection[Ref] = ()) -> set[Need]:
    """Return what these objects need from others. `unserved` are those whose kind the API lacks now."""
    found: set[Need] = set()
    for ref, body in objects.items():
        found |= {("object", "Namespace", "", ref.namespace), ("group", ref.group)}
        found |= {("webhook", ref.group, resource) for resource in (kinds.plural(ref.kind), "*")}
        if ref.kind not in _NAMES_NOTHING:
            found |= set(_references(body, ref.namespace)) - set(_secret_made_by(ref, body))
    found |= {ANY_OPERATOR for ref in unserved if ref in objects}
    return found


def provided_by(objects: Objects) -> set[Need]:
    """Return the needs that these objects meet."""
    found: set[Need] = set()
    for ref, body in objects.items():
        found |= {of_object(ref), *_secret_made_by(ref, body)}
        if ref.kind in (kinds.CRD, "APIService"):
            found.add(("group", ref.name.partition(".")[2]))
        for rule in (rule for webhook in _mappings(body, "webhooks") for rule in _mappings(webhook, "rules")):
            # A webhook for the core group, or for all groups, would also come before what its own pods need.
            groups = set(_texts(rule, "apiGroups")) - {"", "*"}
            found |= {("webhook", group, name) for group in groups for name in _texts(rule, "resources")}
    return found | ({ANY_OPERATOR} if may_register_kinds(objects.values()) else set())


def groups_run_by(objects: Objects) -> set[Need]:
    """Return the custom API groups that these objects' pods may work on, going by their roles.

    An object with a finalizer can be deleted only while those pods run.
    """
    groups = {
        group
        for role in placement.of_kind(objects.values(), "Role", "ClusterRole")
        for rule in _mappings(role, "rules")
        for group in _texts(rule, "apiGroups")
    }
    return {("group", group) for group in groups if kinds.is_custom(Ref(f"{group}/v1", "", "", ""))}


def may_register_kinds(objects: Collection[Json]) -> bool:
    """Return whether these objects include pods that are allowed to create CRDs."""

    def allows(rule: Json) -> bool:
        resources, verbs = set(_texts(rule, "resources")), set(_texts(rule, "verbs"))
        return bool(resources & {"customresourcedefinitions", "*"} and verbs & {"create", "*"})

    rules = (rule for role in placement.of_kind(objects, "ClusterRole") for rule in _mappings(role, "rules"))
    bound = (role for body in objects for role in _mappings(body, "roleRef"))
    has_rights = any(map(allows, rules)) or any(role.get("name") == "cluster-admin" for role in bound)
    return has_rights and bool(placement.of_kind(objects, *kinds.POD_CREATING))


def groundwork(objects: Collection[Json]) -> list[Json]:
    """Return those of the objects that bring a namespace or a kind: Namespaces, CRDs and an operator's pods."""
    operators = kinds.POD_CREATING if may_register_kinds(objects) else ()
    return placement.of_kind(objects, *kinds.FOUNDATIONS, *operators)


def _references(value: Any, namespace: str) -> Iterator[Need]:
    """Yield each object that a field anywhere in a value names."""
    if isinstance(value, list):
        for item in value:
            yield from _references(item, namespace)
    if not isinstance(value, dict):
        return
    for key, item in value.items():
        if key in _NAME_FIELDS and isinstance(item, str):
            yield "object", _NAME_FIELDS[key], namespace, item
        elif key in _CLUSTER_NAME_FIELDS and isinstance(item, str):
            yield "object", _CLUSTER_NAME_FIELDS[key], "", item
        elif key in _REFERENCE_FIELDS:
            for named in _mappings(value, key):
                yield (
                    "object",
                    _REFERENCE_FIELDS[key],
                    str(named.get("namespace", namespace)),
                    str(named.get("name")),
                )
        yield from _references(item, namespace)


def _secret_made_by(ref: Ref, body: Json) -> Iterator[Need]:
    """Yield the Secret that an operator makes of a Certificate, an ExternalSecret, a SealedSecret or the like."""
    match ref.kind, body.get("spec"):
        case ("Certificate", {"secretName": str(name)}) | (_, {"target": {"name": str(name)}}):
            yield "object", "Secret", ref.namespace, name
        case kind, dict() if kind.endswith("Secret"):
            yield "object", "Secret", ref.namespace, ref.name


def _mappings(parent: Json, key: str) -> list[Json]:
    """Return the mapping under a key, or the mappings in a list there. The API server judges anything else."""
    value = parent.get(key)
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def _texts(parent: Json, key: str) -> list[str]:
    """Return the texts in the list under a key."""
    value = parent.get(key)
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []

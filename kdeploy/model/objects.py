"""Names Kubernetes objects, and says how sets of them differ from the cluster."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Ref:
    """Identifies an object. Two refs that differ only in the version of their API group are equal."""

    version: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, body: Json, namespaced: bool) -> "Ref":
        """Make an object's ref. A namespaced object that names no namespace is in `default`."""
        namespace = body["metadata"].get("namespace", "default") if namespaced else ""
        return cls(body["apiVersion"], body["kind"], namespace, body["metadata"]["name"])

    @property
    def group(self) -> str:
        return self.version.rpartition("/")[0]

    def without_namespace(self) -> "Ref":
        return replace(self, namespace="")

    def stub(self) -> Json:
        """Return the smallest object that has this identity."""
        metadata = {"name": self.name, "namespace": self.namespace}
        return {"apiVersion": self.version, "kind": self.kind, "metadata": metadata}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ref) and (self.group, str(self)) == (other.group, str(other))

    def __hash__(self) -> int:
        return hash((self.group, str(self)))

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


Objects = Mapping[Ref, Json]


@dataclass(frozen=True)
class AddonChange:
    """How an add-on's objects differ from those in the cluster."""

    missing: Objects = field(default_factory=dict, repr=False)
    changed: Objects = field(default_factory=dict, repr=False)
    deleted: tuple[Ref, ...] = ()
    kept: tuple[Ref, ...] = ()
    """They have left the add-on, and are not deleted."""
    unserved: frozenset[Ref] = frozenset()
    """Those of `missing` whose kind the API does not serve yet."""
    new_images: frozenset[str] = frozenset()
    """Of a built-in add-on: the images that its workloads do not run yet."""

    def __bool__(self) -> bool:
        return bool(self.missing or self.changed or self.deleted or self.kept)

    def __str__(self) -> str:
        return summary(
            {
                "create": self.missing,
                "update": self.changed,
                "delete": self.deleted,
                "stop managing": self.kept,
            }
        )


def summary(by_verb: Mapping[str, Collection[Ref]]) -> str:
    """Say what happens to objects, as in `create Service a/b; delete Secret a/c`."""
    return "; ".join(f"{verb} {short_list(list(refs))}" for verb, refs in by_verb.items() if refs)


def short_list(refs: Sequence[Ref]) -> str:
    """Name the first four objects, and count the rest."""
    return ", ".join(map(str, refs[:4])) + (f" and {len(refs) - 4} more" if len(refs) > 4 else "")

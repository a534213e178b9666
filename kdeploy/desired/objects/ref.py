"""Names a Kubernetes object."""

from dataclasses import dataclass, replace

from kdeploy.model.observed import Json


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

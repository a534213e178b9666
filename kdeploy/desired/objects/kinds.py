"""What an object's kind means for the order of applying it."""

from collections.abc import Iterable, Sequence

from kdeploy.desired.objects import placement
from kdeploy.model.objects import Ref
from kdeploy.model.observed import Json

AT_ONCE = 4
CRD = "CustomResourceDefinition"
FOUNDATIONS = ("Namespace", CRD)
# Deleting one of these would take users' data, or their pods' addresses, with it.
NEVER_DELETED = (*FOUNDATIONS, "PersistentVolume", "PersistentVolumeClaim", "IPPool")
# These can refuse any other object.
GATEKEEPERS = (
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
)
POD_CREATING = (*placement.WORKLOADS, "Pod", "ReplicaSet", "Job", "CronJob")
# These put a pod in the path of API requests, so they would block whatever came after them.
_INTERCEPTORS = ("APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_GATEWAY_API = "gateway.networking.k8s.io"
_IMMUTABLE_REFUSALS = ("immutable", "cannot change", "may not change", "updates to statefulset spec")
_TRANSIENT_REFUSALS = (
    "error looking up service account",
    "is being terminated",
    'namespaces "kube-system" not found',
    'namespaces "traefik" not found',
)


def stage(ref: Ref) -> int:
    """Return an object's position in the order of applying.

    Namespaces and CRDs are first. Then come other built-in kinds, workloads, custom resources, and last
    webhooks and APIServices.
    """
    if ref.kind in FOUNDATIONS:
        return 0
    if ref.kind in _INTERCEPTORS:
        return 4
    return 3 if is_custom(ref) else 2 if ref.kind in POD_CREATING else 1


def defines(crd: Json, body: Json) -> bool:
    """Return whether a CRD defines this object's kind."""
    defined = (crd["spec"].get("group"), crd["spec"]["names"].get("kind"))
    return bool(defined == (body["apiVersion"].rpartition("/")[0], body["kind"]))


def defined_by(objects: Sequence[Json]) -> list[str]:
    """Return the APIs that the CRDs among these objects serve, as `group/version` and `group/version/Kind`.

    Those are the forms in which a chart asks for them.
    """
    specs = [crd["spec"] for crd in placement.of_kind(objects, CRD)]
    versions = (
        (f"{spec.get('group')}/{v.get('name')}", spec["names"].get("kind"))
        for spec in specs
        for v in spec.get("versions", ())
    )
    return [name for version, kind in versions for name in (version, f"{version}/{kind}")]


def scopes_of(objects: Iterable[Json]) -> dict[tuple[str, str], bool]:
    """Return whether each kind that the CRDs among these objects define is namespaced, by group and kind."""
    specs = (crd["spec"] for crd in placement.of_kind(objects, CRD))
    return {
        (spec.get("group"), spec["names"].get("kind")): spec.get("scope") == "Namespaced" for spec in specs
    }


def plural(kind: str) -> str:
    """Guess a kind's resource name, as in `ingresses`. That is right for the built-in kinds, and most others."""
    name = kind.lower()
    if name.endswith("y") and name[-2:-1] not in "aeiou":
        return f"{name[:-1]}ies"
    return name if name == "endpoints" else f"{name}es" if name.endswith("s") else f"{name}s"


def may_be_served_soon(ref: Ref, objects: Sequence[Json]) -> bool:
    """Return whether applying `objects` may make the API server serve this object's kind.

    Discovery lags behind a new CRD, and an operator may register its kinds once it runs.
    """
    if defined := [crd for crd in placement.of_kind(objects, CRD) if defines(crd, ref.stub())]:
        served = [v.get("name") for v in defined[0]["spec"].get("versions", ()) if v.get("served")]
        return ref.version.rpartition("/")[2] in served
    return is_custom(ref) and bool(placement.of_kind(objects, *POD_CREATING))


def is_ready_for_use(live: Json) -> bool:
    """Return whether a Namespace is active, or a CRD is established."""
    status = live.get("status", {})
    conditions = {entry["type"]: entry["status"] for entry in status.get("conditions") or ()}
    return status.get("phase") == "Active" or conditions.get("Established") == "True"


def is_immutable(refusal: str) -> bool:
    """Return whether the API server's error message says that a field of an existing object cannot change."""
    return any(text in refusal for text in _IMMUTABLE_REFUSALS)


def is_too_early(refusal: str) -> bool:
    """Return whether the API server's error message is one that passes by itself after a moment."""
    return any(text in refusal for text in _TRANSIENT_REFUSALS)


def deletes_itself(body: Json) -> bool:
    """Return whether the object is a Job that Kubernetes deletes once it has finished."""
    spec = body.get("spec") if (body["apiVersion"], body["kind"]) == ("batch/v1", "Job") else None
    return isinstance(spec, dict) and spec.get("ttlSecondsAfterFinished") is not None


def is_custom(ref: Ref) -> bool:
    """Return whether the object's API group comes from a CRD, and not from Kubernetes itself."""
    return "." in ref.group and (not ref.group.endswith(".k8s.io") or ref.group == _GATEWAY_API)

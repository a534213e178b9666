"""What an object's kind means for the order of applying it."""

from collections.abc import Sequence

from kdeploy.desired.objects import placement
from kdeploy.desired.objects.ref import Ref
from kdeploy.model.observed import Json

AT_ONCE = 4
CRD = "CustomResourceDefinition"
FOUNDATIONS = ("Namespace", CRD)
# These can refuse any other object.
GATEKEEPERS = (
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
)
_MAKES_PODS = (*placement.WORKLOADS, "Pod", "ReplicaSet", "Job", "CronJob")
# These put a pod in the path of API requests, so they would block whatever came after them.
_INTERCEPTORS = ("APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_GATEWAY_API = "gateway.networking.k8s.io"
_NOT_YET = (
    "error looking up service account",
    "is being terminated",
    'namespaces "kube-system" not found',
    'namespaces "traefik" not found',
)


def stage(ref: Ref) -> int:
    if ref.kind in FOUNDATIONS:
        return 0
    if ref.kind in _INTERCEPTORS:
        return 4
    return 3 if _is_custom(ref) else 2 if ref.kind in _MAKES_PODS else 1


def defines(crd: Json, body: Json) -> bool:
    defined = (crd["spec"].get("group"), crd["spec"]["names"].get("kind"))
    return bool(defined == (body["apiVersion"].rpartition("/")[0], body["kind"]))


def defined_by(objects: Sequence[Json]) -> list[str]:
    """What their CRDs serve, as a chart asks for it: `group/version` and `group/version/Kind`."""
    specs = [crd["spec"] for crd in placement.of_kind(objects, CRD)]
    versions = (
        (f"{s.get('group')}/{v.get('name')}", s["names"].get("kind"))
        for s in specs
        for v in s.get("versions", ())
    )
    return [name for version, kind in versions for name in (version, f"{version}/{kind}")]


def may_be_served_soon(ref: Ref, objects: Sequence[Json]) -> bool:
    """Discovery lags behind a new CRD, and an operator may register its kinds once it runs."""
    if defined := [crd for crd in placement.of_kind(objects, CRD) if defines(crd, ref.stub())]:
        served = [v.get("name") for v in defined[0]["spec"].get("versions", ()) if v.get("served")]
        return ref.version.rpartition("/")[2] in served
    return _is_custom(ref) and bool(placement.of_kind(objects, *_MAKES_PODS))


def is_too_early(refusal: str) -> bool:
    return any(text in refusal for text in _NOT_YET)


def deletes_itself(body: Json) -> bool:
    spec = body.get("spec") if (body["apiVersion"], body["kind"]) == ("batch/v1", "Job") else None
    return isinstance(spec, dict) and spec.get("ttlSecondsAfterFinished") is not None


def _is_custom(ref: Ref) -> bool:
    return "." in ref.group and (not ref.group.endswith(".k8s.io") or ref.group == _GATEWAY_API)

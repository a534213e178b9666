"""Asks the API server what it would refuse of an add-on or a release, before any of it is applied."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kdeploy.clients.kubernetes import BAD_APPLY, FIELD_MANAGER, ApiError, KubernetesClient, UnknownKindError
from kdeploy.desired.objects import kinds, placement
from kdeploy.model.objects import Objects, Ref
from kdeploy.model.observed import Json
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError

# Always there and all but empty, so it can stand in for a namespace that the add-on has yet to make.
_PLACEHOLDER_NAMESPACE = "kube-node-lease"
# Kinds that can change what the server admits.
_ADMISSION_KINDS = (*kinds.GATEKEEPERS, "LimitRange", "ResourceQuota")
_NAMED_IN_DENIALS = ("ServiceAccount", "PriorityClass", "RuntimeClass", "Secret", "ConfigMap")


class RejectedError(KdeployError):
    """The API server refused one of an add-on's objects."""

    default_code = "addon_rejected"

    def __init__(self, ref: Ref, error: ApiError) -> None:
        remedy = "Correct the manifest or the setting, then run the command again."
        if kinds.is_immutable(error.message):
            remedy = "That field cannot change. Rename or delete the object, then run the command again."
        # The server quotes a whole pod template that it will not change.
        self.cause = (
            error.message if len(error.message) < 700 else f"{error.message[:300]} ... {error.message[-300:]}"
        )
        super().__init__(f"{ref}: {self.cause}", remedy=remedy)
        self.ref = ref


@dataclass(frozen=True)
class Outlook:
    """What else the run does, which may cure a refusal."""

    known: Sequence[Json]
    """The objects that will be there, as far as they can bring a namespace or a kind."""
    applied: Collection[Ref]
    dropped: Collection[Ref]
    has_unknown_objects: bool = False

    def may_admit(self, denied: Ref, denial: str) -> bool:
        """Return whether the run changes the rules or the object's namespace, or makes what the denial names."""
        return bool(self.dropped) or any(
            ref.kind in _ADMISSION_KINDS
            or (ref.kind, ref.name) == ("Namespace", denied.namespace)
            or (ref.kind in _NAMED_IN_DENIALS and ref.name in denial)
            for ref in self.applied
        )


def refusals(
    api: KubernetesClient, todo: Objects, outlook: Outlook, manager: str = FIELD_MANAGER
) -> list[RejectedError]:
    """Apply the objects in `todo` as a dry run. Return the refusals that nothing else in the run can cure."""
    namespaces = {body["metadata"]["name"] for body in placement.of_kind(outlook.known, "Namespace")}
    new_crds = [c for c in placement.of_kind(outlook.known, kinds.CRD) if Ref.of(c, False) in outlook.applied]

    def refusal(ref: Ref, body: Json) -> ApiError | None:
        try:
            api.apply(body, dry_run=True, manager=manager)
        except UnknownKindError as error:
            is_coming = outlook.has_unknown_objects and kinds.is_custom(ref)
            return None if is_coming or kinds.may_be_served_soon(ref, outlook.known) else error
        except ApiError as error:
            if f'namespaces "{ref.namespace}" not found' not in error.message:
                return error if _is_final(ref, error, outlook) else None
            is_coming = ref.namespace in (*namespaces, "default") or ref.namespace.startswith("kube-")
            if not (is_coming or outlook.has_unknown_objects):
                return error
            if body["metadata"].get("namespace") != _PLACEHOLDER_NAMESPACE:
                return refusal(
                    ref, body | {"metadata": body["metadata"] | {"namespace": _PLACEHOLDER_NAMESPACE}}
                )
        except TransientError:
            pass  # such as a webhook that is down; the real apply waits for it
        return None

    refs = [ref for ref in todo if not any(kinds.defines(crd, ref.stub()) for crd in new_crds)]
    errors = parallel.each(lambda ref: refusal(ref, todo[ref]), refs, kinds.AT_ONCE)
    return [RejectedError(ref, error) for ref, error in zip(refs, errors, strict=True) if error]


def _is_final(ref: Ref, error: ApiError, outlook: Outlook) -> bool:
    """Return whether the real apply would be refused too."""
    if "denied" in error.message or error.status == 403:
        return not (outlook.may_admit(ref, error.message) or kinds.is_too_early(error.message))
    if "already allocated" in error.message and outlook.dropped:
        return False
    return error.status in (400, 422) or BAD_APPLY in error.message

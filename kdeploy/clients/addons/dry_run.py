"""Asks the API server what it would refuse of an add-on, before any of it is applied."""

from collections.abc import Mapping

from kdeploy.clients.kubernetes import BAD_APPLY, ApiError, KubernetesClient, UnknownKindError
from kdeploy.desired.objects import kinds, placement
from kdeploy.desired.objects.ref import Ref
from kdeploy.model.observed import Json
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError

# Always there and all but empty, so it can stand in for a namespace that the add-on has yet to make.
_PLACEHOLDER_NAMESPACE = "kube-node-lease"
# Kinds that can change what the server admits.
_ADMISSION_KINDS = (
    *kinds.GATEKEEPERS,
    *kinds.FOUNDATIONS,
    "LimitRange",
    "ResourceQuota",
    "ServiceAccount",
    "PriorityClass",
    "RuntimeClass",
)


class RejectedError(KdeployError):
    """The API server refused one of an add-on's objects."""

    default_code = "addon_rejected"

    def __init__(self, ref: Ref, error: ApiError) -> None:
        remedy = "Correct the manifest or the setting, then run the command again."
        if "immutable" in error.message:
            remedy = "That field cannot change. Rename or delete the object, then run the command again."
        # The server quotes a whole pod template that it will not change.
        cause = (
            error.message if len(error.message) < 700 else f"{error.message[:300]} ... {error.message[-300:]}"
        )
        super().__init__(f"{ref}: {cause}", remedy=remedy)
        self.ref = ref


def require_accepted(
    api: KubernetesClient, todo: Mapping[Ref, Json], dropped: list[Ref], known: list[Json]
) -> None:
    """Apply the objects in `todo` as a dry run, and raise RejectedError if the server refuses one.

    A refusal counts only if nothing else in the run can cure it. `known` has every object of the add-on.
    """
    namespaces = {body["metadata"]["name"] for body in placement.of_kind(known, "Namespace")}
    new_crds = placement.of_kind(todo.values(), kinds.CRD)
    may_be_admitted = bool(dropped) or any(ref.kind in _ADMISSION_KINDS for ref in todo)

    def dry_run(ref: Ref, body: Json) -> None:
        try:
            api.apply(body, dry_run=True)
        except UnknownKindError as error:
            if not kinds.may_be_served_soon(ref, known):
                raise RejectedError(ref, error) from None
        except ApiError as error:
            if f'namespaces "{ref.namespace}" not found' in error.message:
                if ref.namespace not in (*namespaces, "default") and not ref.namespace.startswith("kube-"):
                    raise RejectedError(ref, error) from None
                if body["metadata"].get("namespace") != _PLACEHOLDER_NAMESPACE:
                    dry_run(
                        ref, body | {"metadata": body["metadata"] | {"namespace": _PLACEHOLDER_NAMESPACE}}
                    )
                return
            is_denial = "denied" in error.message or error.status == 403
            is_malformed = not is_denial and (error.status in (400, 422) or BAD_APPLY in error.message)
            if is_malformed or (is_denial and not may_be_admitted and not kinds.is_too_early(error.message)):
                raise RejectedError(ref, error) from None
        except TransientError:
            return  # such as a webhook that is down; the real apply waits for it

    refs = [ref for ref in todo if not any(kinds.defines(crd, ref.stub()) for crd in new_crds)]
    parallel.each(lambda ref: dry_run(ref, todo[ref]), refs, kinds.AT_ONCE)

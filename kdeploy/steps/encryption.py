"""Steps that change how Secrets are stored."""

from functools import partial
from urllib.parse import quote

from kdeploy.clients.kubernetes import ApiError, Resource
from kdeploy.model.events import Notice
from kdeploy.plan.encryption import RecordEncryption, RewriteSecrets
from kdeploy.steps.context import Context
from kdeploy.steps.control import StoppedError
from kdeploy.support import parallel

_PAGE_SIZE = 250
_PARALLEL_WRITES = 5


def record_encryption(context: Context, _: str, action: RecordEncryption) -> None:
    """Save the next stage of encryption in the state."""
    context.writer.update(action.applied_to)


def rewrite_secrets(context: Context, _: str, action: RewriteSecrets) -> None:
    """Have the API server store every Secret again, with the current key.

    An empty patch cannot conflict, and the API server stores the Secret again if its stored form is outdated.
    """
    control = context.control

    def rewrite(path: str) -> None:
        if control.stopping.is_set():
            raise StoppedError
        try:
            control.obtain("the API to store a Secret", lambda: context.api.patch(path, {}))
        except ApiError as error:
            if error.status != 404:
                error.message = f"cannot rewrite {path}: {error.message}"
                raise

    for resource in action.resources:
        paths = control.obtain(f"the API to list the {resource}", partial(_object_paths, context, resource))
        parallel.each(rewrite, paths, _PARALLEL_WRITES)
        control.emit(Notice(f"{resource.capitalize()} rewritten: {len(paths)}"))


def _object_paths(context: Context, resource: str) -> list[str]:
    """List the API path of every object of a resource.

    All are listed before any is rewritten, since a list's continuation token expires within minutes.
    """
    plural, _, group = resource.partition(".")
    served = (
        context.api.get(f"/apis/{quote(group)}") if group else {"preferredVersion": {"groupVersion": "v1"}}
    )
    if not served:
        return []
    version, paths, token = served["preferredVersion"]["groupVersion"], [], ""
    kind = Resource(version, quote(plural), namespaced=True)
    while True:
        page = context.api.get(f"{kind.path()}?limit={_PAGE_SIZE}&continue={quote(token, safe='')}")
        if page is None:
            raise ApiError(404, f"the API does not list {resource}")
        listed = (item["metadata"] for item in page["items"])
        paths += [f"{kind.path(item.get('namespace'))}/{quote(item['name'], safe='')}" for item in listed]
        if not (token := page["metadata"].get("continue")):
            return paths

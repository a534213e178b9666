"""Steps that change how Secrets are stored."""

from urllib.parse import quote

from kdeploy.clients.kubernetes import ApiError
from kdeploy.model.events import Notice
from kdeploy.plan.encryption import RecordEncryption, RewriteSecrets
from kdeploy.steps.context import Context
from kdeploy.steps.control import StoppedError
from kdeploy.support import parallel

_PAGE = 250
_WRITERS = 5


def record_encryption(context: Context, _: str, action: RecordEncryption) -> None:
    context.writer.update(lambda state: state.encrypting(action.mode, action.keys))


def rewrite_secrets(context: Context, _: str, __: RewriteSecrets) -> None:
    """An empty patch cannot conflict, and the API server stores the Secret again if its stored form is outdated."""
    control = context.control

    def rewrite(secret: tuple[str, str]) -> None:
        if control.stopping.is_set():
            raise StoppedError
        path = "/api/v1/namespaces/{}/secrets/{}".format(*secret)
        try:
            control.obtain("the API to store a Secret", lambda: context.api.patch(path, {}))
        except ApiError as error:
            if error.status != 404:
                error.message = f"cannot rewrite the Secret {'/'.join(secret)}: {error.message}"
                raise

    secrets = control.obtain("the API to list the Secrets", lambda: _names(context))
    parallel.each(rewrite, secrets, _WRITERS)
    control.emit(Notice(f"Secrets rewritten: {len(secrets)}"))


def _names(context: Context) -> list[tuple[str, str]]:
    """All names first, since a list's continuation expires within minutes."""
    names, token = [], ""
    while True:
        page = context.api.get(f"/api/v1/secrets?limit={_PAGE}&continue={quote(token, safe='')}")
        if page is None:
            raise ApiError(404, "it does not list Secrets")
        names += [(item["metadata"]["namespace"], item["metadata"]["name"]) for item in page["items"]]
        if not (token := page["metadata"].get("continue")):
            return names

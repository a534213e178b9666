"""Gives token Secrets a token from the present key."""

from http import HTTPStatus

from kdeploy.clients.kubernetes import ApiError
from kdeploy.observe.tokens import holds_old_token, token_secrets
from kdeploy.steps.context import Context


def empty_old_ones(context: Context) -> None:
    """Take out each token that a replaced key has signed. The controller manager then writes a new one."""
    api = context.api
    for secret in token_secrets(api) if context.state.retired_token_keys else ():
        if holds_old_token(secret, context.state) and not secret.get("immutable"):
            path = "/api/v1/namespaces/{namespace}/secrets/{name}".format_map(secret["metadata"])
            try:
                api.patch(path, {"data": {"token": None}})
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise

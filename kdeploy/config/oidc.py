"""`authentication.oidc`: logins with an OpenID Connect provider."""

from typing import Annotated

from pydantic import AfterValidator

from kdeploy.config.fields import Block, Content, TextMap, Url, Word, setting
from kdeploy.config.placeholders import fingerprints_in


def _issuer(url: str) -> str:
    if not url.startswith("https://") or any(sign in url for sign in "@?#"):
        raise ValueError("must be an https URL without a login, a query or a fragment")
    return url


def _certificates(text: str) -> str:
    from cryptography import x509  # slow to import, and few files need it

    if fingerprints_in(text):
        return text
    try:
        x509.load_pem_x509_certificates(text.encode())
    except ValueError:
        raise ValueError("must be certificates as PEM; for a file, write {file: PATH}") from None
    return text


class Oidc(Block):
    issuer_url: Annotated[Url, AfterValidator(_issuer)] = setting(..., "The provider, as its tokens name it.")
    client_id: Word = setting(..., "The audience that tokens must have.")
    ca_cert: Annotated[Content, AfterValidator(_certificates)] | None = setting(
        None, "The authority of the provider's certificate, as PEM. Unset: the public ones."
    )
    username_claim: Word = setting("sub", "The claim with the user's name.")
    username_prefix: Word | None = setting(
        None, "Put before that name; `-` for none. Unset: `issuer_url` and `#`, but none for `email`."
    )
    groups_claim: Word = setting("groups", "The claim with the user's groups.")
    groups_prefix: Word | None = setting(None, "Put before each group.")
    required_claims: TextMap = setting(dict, "Claims that a token must have, with their values.")

"""`authentication.oidc`: logins with an OpenID Connect provider."""

from typing import Annotated

from pydantic import AfterValidator

from kdeploy.config.fields import Block, Content, TextMap, Url, Word, setting
from kdeploy.config.placeholders import fingerprints_in


def _issuer(url: str) -> str:
    if not url.startswith("https://") or any(sign in url for sign in "@?#"):
        raise ValueError("must be an https URL without credentials, a query or a fragment")
    return url


def _certificates(text: str) -> str:
    from cryptography import x509  # slow to import, and few files need it

    if fingerprints_in(text):
        return text
    try:
        x509.load_pem_x509_certificates(text.encode())
    except ValueError:
        raise ValueError(
            "must be certificates in PEM format; to read them from a file, write {file: PATH}"
        ) from None
    return text


class Oidc(Block):
    issuer_url: Annotated[Url, AfterValidator(_issuer)] = setting(
        ..., "The HTTPS URL of the OIDC provider, exactly as it appears in the `iss` claim of its tokens."
    )
    client_id: Word = setting(..., "The client ID that tokens must be issued for (their `aud` claim).")
    ca_cert: Annotated[Content, AfterValidator(_certificates)] | None = setting(
        None,
        "The CA certificate with which to verify the provider, in PEM format. If unset, the public CAs are "
        "trusted.",
    )
    username_claim: Word = setting("sub", "The token claim that holds the user name.")
    username_prefix: Word | None = setting(
        None,
        "A prefix for user names, or `-` for none. If unset, the prefix is `issuer_url` followed by `#`, "
        "except that the claim `email` gets no prefix.",
    )
    groups_claim: Word = setting("groups", "The token claim that holds the user's groups.")
    groups_prefix: Word | None = setting(None, "A prefix for group names, such as `oidc:`.")
    required_claims: TextMap = setting(dict, "Claims that every token must have, as `claim: value`.")

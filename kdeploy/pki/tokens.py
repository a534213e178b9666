"""Tells which key has signed a service-account token, and whose token it is. Nothing is verified."""

import base64
import hashlib
import json
from dataclasses import dataclass

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from kdeploy.pki.certificates import load_key


@dataclass(frozen=True)
class TokenClaims:
    key_id: str | None
    """None in tokens from before Kubernetes 1.17."""
    namespace: str
    pod_uid: str | None
    """The pod for which a kubelet has asked for it."""
    expires: float | None


def key_id(private_pem: str) -> str:
    """Return the `kid` that Kubernetes writes into the tokens which this key signs."""
    der = load_key(private_pem).public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return base64.urlsafe_b64encode(hashlib.sha256(der).digest()).decode().rstrip("=")


def claims_of(token: str) -> TokenClaims | None:
    """Read a token, with or without its signature. Return None for any text but a service account's token."""
    try:
        header, payload = (json.loads(base64.urlsafe_b64decode(f"{part}==")) for part in token.split(".")[:2])
        system, kind, namespace, _ = payload["sub"].split(":")
        pod = payload.get("kubernetes.io", {}).get("pod", {})
        claims = TokenClaims(header.get("kid"), namespace, pod.get("uid"), payload.get("exp"))
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return claims if (system, kind) == ("system", "serviceaccount") else None

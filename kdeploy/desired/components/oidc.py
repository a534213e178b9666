"""The API server's AuthenticationConfiguration for `authentication.oidc`."""

from kdeploy.catalogue import Version
from kdeploy.config.oidc import Oidc
from kdeploy.desired.certificates import KUBELET_CLIENT
from kdeploy.model.observed import Json
from kdeploy.support.errors import InputError

FILE = "authentication.json"
# With flags, whoever could name a group at the provider could become system:masters.
_RULES = {
    "user.groups.all(name, !name.startsWith('system:'))": "a group must not start with system:",
    f"!user.username.matches('^(system:|kdeploy:|{KUBELET_CLIENT}$)')": "that name is a component's",
}


def configuration(oidc: Oidc, version: Version) -> Json:
    """Return the AuthenticationConfiguration for an OIDC provider. It needs Kubernetes 1.30 or later."""
    if version.minor < 30:
        raise InputError(
            "`authentication.oidc` needs Kubernetes 1.30 or later",
            remedy="Upgrade Kubernetes first, or set the `oidc-*` flags under `services.kube-api.extra_args`.",
        )
    prefix = oidc.username_prefix or ("-" if oidc.username_claim == "email" else f"{oidc.issuer_url}#")
    issuer = {"url": oidc.issuer_url, "audiences": [oidc.client_id]}
    provider = {
        "issuer": issuer | ({"certificateAuthority": oidc.ca_cert} if oidc.ca_cert else {}),
        "claimValidationRules": [{"claim": c, "requiredValue": v} for c, v in oidc.required_claims.items()],
        "claimMappings": {
            "username": {"claim": oidc.username_claim, "prefix": "" if prefix == "-" else prefix},
            "groups": {"claim": oidc.groups_claim, "prefix": oidc.groups_prefix or ""},
        },
        "userValidationRules": [{"expression": rule, "message": text} for rule, text in _RULES.items()],
    }
    return {
        "apiVersion": f"apiserver.config.k8s.io/{'v1' if version.minor >= 34 else 'v1beta1'}",
        "kind": "AuthenticationConfiguration",
        "jwt": [provider],
    }

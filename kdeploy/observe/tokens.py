"""Finds the service-account tokens that a replaced key has signed: on hosts, and in token Secrets."""

import base64
from dataclasses import dataclass
from typing import NamedTuple

from kdeploy.clients.host import Host
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.clients.scripts import ask_as_root
from kdeploy.model.observed import Json
from kdeploy.observe.rollout import has_ended
from kdeploy.pki.tokens import TokenClaims, claims_of
from kdeploy.state.model import State
from kdeploy.support.script_output import ScriptOutput

CNI_FOLDER = "/etc/cni/net.d"


class TokenFile(NamedTuple):
    unsigned_token: str
    path: str


@dataclass(frozen=True)
class TokensOutput(ScriptOutput):
    TEMPLATE = "host/tokens.sh.j2"

    of_pods: tuple[TokenFile, ...]
    of_network: tuple[TokenFile, ...]


@dataclass(frozen=True)
class OldTokens:
    """What on a host still depends on a replaced key."""

    pods: tuple[str, ...]
    network_files: dict[str, str]
    """By path, the namespace of the token's service account."""


def old_tokens(host: Host, api: KubernetesClient, node: str, state: State) -> OldTokens:
    """Read a host's tokens. Those that have expired, or whose pods have ended, do not count."""
    found = ask_as_root(host, TokensOutput, repeatable=True, cni_folder=CNI_FOLDER)
    pods = {
        pod["metadata"]["uid"]: name_of(pod)
        for pod in api.items(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{node}")
        if not (has_ended(pod) or "deletionTimestamp" in pod["metadata"])
    }
    now = api.server_time.timestamp()

    def old(files: tuple[TokenFile, ...]) -> dict[str, TokenClaims]:
        read = ((file.path, claims_of(file.unsigned_token)) for file in files)
        return {path: c for path, c in read if c and _is_old(c, state) and (c.expires or now) >= now}

    # A projected volume can also hold a copy of some other token, which no kubelet renews.
    uids = {c.pod_uid for path, c in old(found.of_pods).items() if f"/{c.pod_uid}/" in path}
    return OldTokens(
        tuple(sorted(name for uid, name in pods.items() if uid in uids)),
        {path: claims.namespace for path, claims in old(found.of_network).items()},
    )


def token_secrets(api: KubernetesClient) -> list[Json]:
    """List the Secrets that the controller manager fills with a token which never expires."""
    return api.items("/api/v1/secrets?fieldSelector=type%3Dkubernetes.io%2Fservice-account-token")


def holds_old_token(secret: Json, state: State) -> bool:
    """Whether a replaced key has signed a token Secret's token."""
    claims = claims_of(base64.b64decode(secret.get("data", {}).get("token", "")).decode(errors="replace"))
    return bool(claims and _is_old(claims, state))


def name_of(body: Json) -> str:
    """Return `NAMESPACE/NAME`."""
    return f"{body['metadata']['namespace']}/{body['metadata']['name']}"


def _is_old(claims: TokenClaims, state: State) -> bool:
    return bool(state.retired_token_keys) and claims.key_id in (None, *state.retired_token_keys)

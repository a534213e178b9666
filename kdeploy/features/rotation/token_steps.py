"""The steps that give everything a token from the new key."""

import time
from pathlib import PurePosixPath

from kdeploy.desired.objects import placement
from kdeploy.features.rotation.planner import (
    AwaitTokenReads,
    RenewNetworkToken,
    RenewPodTokens,
    RenewTokenSecrets,
)
from kdeploy.model.observed import Json
from kdeploy.observe import rollout, tokens
from kdeploy.steps import health, network_trial, token_secrets
from kdeploy.steps.context import Context
from kdeploy.steps.dispatch import Performers
from kdeploy.support.errors import KdeployError, some

# Kubernetes' client libraries keep a token that they have read for up to this long.
_TOKEN_CACHE_SECONDS = 60


def old_tokens_on(context: Context, node: str) -> tokens.OldTokens:
    """Return what on a node still depends on a replaced key."""
    return tokens.old_tokens(context.host(node), context.api, node, context.state)


def _renew_token_secrets(context: Context, _: str, __: RenewTokenSecrets) -> None:
    def check() -> str | None:
        token_secrets.empty_old_ones(context)
        changeable = (secret for secret in tokens.token_secrets(context.api) if not secret.get("immutable"))
        waiting = [
            tokens.name_of(secret)
            for secret in changeable
            if not secret.get("data", {}).get("token") or tokens.holds_old_token(secret, context.state)
        ]
        return f"no new token yet in {some(waiting)}" if waiting else None

    context.control.wait("the controller manager to write new tokens", check)


def _renew_pod_tokens(context: Context, node: str, action: RenewPodTokens) -> None:
    kubelet, behaviour = action.kubelet, context.behaviours[action.kubelet.name]
    # One call, so that a killed run leaves nothing stopped.
    context.host(node).docker.call(
        lambda client: client.restart(kubelet.name, timeout=behaviour.stop_seconds)
    )
    health.wait_working(context, node, kubelet, insist=True)

    def check() -> str | None:
        pods = old_tokens_on(context, node).pods
        return f"no new token yet in {some(pods)}" if pods else None

    context.control.wait("the kubelet to renew its pods' tokens", check, node, limit="node")


def _renew_network_token(context: Context, node: str, _: RenewNetworkToken) -> None:
    """Replace the pods that may have written a node's old kubeconfig. It may be a plugin of the user's own."""
    api = context.api
    for namespace in sorted(set(old_tokens_on(context, node).network_files.values())):
        for listed in api.items(f"/apis/apps/v1/namespaces/{namespace}/daemonsets"):
            daemon_set = listed | {"apiVersion": "apps/v1", "kind": "DaemonSet"}
            if _writes_cni_config(daemon_set) and rollout.pods_of(api, daemon_set, node):
                network_trial.replace_pod(context, daemon_set, node)

    def check() -> str | None:
        files = old_tokens_on(context, node).network_files
        return f"{some(sorted(files))} still has the old token" if files else None

    try:
        context.control.wait("the network plugin to write a new token", check, node, limit="trial")
    except KdeployError as error:
        if error.code == "timeout":
            error.code = "old_token"
            error.remedy = (
                "Make the program that wrote this file write it again, or delete the file if nothing uses it. "
                "Then run the command again."
            )
        raise


def _writes_cni_config(daemon_set: Json) -> bool:
    """Whether its pods mount the folder of CNI configurations, a part of it, or its parent."""
    parent = PurePosixPath(tokens.CNI_FOLDER).parent
    return any(path.is_relative_to(parent) for path in placement.host_paths(daemon_set))


def _await_token_reads(context: Context, _: str, __: AwaitTokenReads) -> None:
    """Wait out the clients' caches. Nothing shows which token a program has in memory."""
    end = time.monotonic() + _TOKEN_CACHE_SECONDS

    def check() -> str | None:
        left = end - time.monotonic()
        return f"{left:.0f} s are left" if left > 0 else None

    context.control.wait("clients to read their new tokens", check, seconds=2 * _TOKEN_CACHE_SECONDS)


PERFORMERS: Performers = {
    RenewTokenSecrets: _renew_token_secrets,
    RenewPodTokens: _renew_pod_tokens,
    RenewNetworkToken: _renew_network_token,
    AwaitTokenReads: _await_token_reads,
}

"""Says beforehand what stops working when every key is replaced, and which keys are not kdeploy's to replace."""

from collections.abc import Iterator, Sequence

from kdeploy.config import ClusterConfig
from kdeploy.features.rotation.new_keys import outside_authorities
from kdeploy.model.observed import Json
from kdeploy.observe.tokens import name_of
from kdeploy.state.model import State

_OWN_TOKEN_KEY_FLAGS = ("service-account-key-file", "service-account-signing-key-file")


def what_stops(token_secrets: Sequence[Json]) -> Iterator[str]:
    """Yield a sentence for each kind of access that ends."""
    yield "every kubeconfig and client certificate stops working, including those from Kubernetes' CSR API"
    yield "every service-account token that was handed out stops working, such as one from `kubectl create token`"
    yield "an application that reads its pod's token only once loses API access until it restarts"
    yield "anything that keeps a copy of the cluster's CA or token key, such as Vault, needs the new one"
    if renewed := [name_of(secret) for secret in token_secrets if not secret.get("immutable")]:
        yield (
            "these Secrets get new tokens, and their users lose API access until they read them again: "
            + ", ".join(renewed)
        )
    if immutable := [name_of(secret) for secret in token_secrets if secret.get("immutable")]:
        yield f"these Secrets are immutable, so create them again afterwards: {', '.join(immutable)}"


def what_stays(config: ClusterConfig, state: State) -> Iterator[str]:
    """Yield each key or login that hosts hold, and that only the user can replace."""
    services = config.services
    yield from (f"the {name} CA, which is an external CA" for name in outside_authorities(state))
    if state.encryption == "custom":
        yield "the keys in `secrets_encryption_config.custom_config`"
    flags = (*services.kube_api.extra_args, *services.kube_api.extra_args_array)
    yield from (f"the key that you set with `{flag}`" for flag in _OWN_TOKEN_KEY_FLAGS if flag in flags)
    if services.etcd.external_urls:
        yield "the certificate for your external etcd"
    if (bucket := services.etcd.backup_config.s3backupconfig) and bucket.access_key:
        yield "the access key for S3"
    if any(registry.password for registry in config.private_registries):
        yield "the passwords of your registries"

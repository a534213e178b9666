"""The API servers' EncryptionConfiguration."""

from kdeploy.config import ClusterConfig
from kdeploy.model.observed import Json
from kdeploy.state.model import ENCRYPTION, State
from kdeploy.support.errors import InputError

FILE = "encryption.json"
_KIND = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
_PLAIN: list[Json] = [{"identity": {}}]


def configuration(config: ClusterConfig, state: State) -> Json | None:
    """Return the API servers' EncryptionConfiguration, or None if encryption is off.

    It follows the state, which takes a change in the cluster file one stage at a time.
    """
    if state.encryption_config:
        return state.encryption_config
    if state.encryption == "off":
        return None
    if state.encryption == "custom":
        custom = config.services.kube_api.secrets_encryption_config.custom_config
        return _KIND | (custom or {})
    keys: dict[str, list[Json]] = {}
    for key in state.encryption_keys:
        keys.setdefault(key.provider, []).append({"name": key.name, "secret": key.secret})
    providers: list[Json] = [{provider: {"keys": listed}} for provider, listed in keys.items()]
    providers.insert(0 if state.encryption == "reading" else len(providers), _PLAIN[0])
    return _KIND | {"resources": [{"resources": ["secrets"], "providers": providers}]}


def united(writing: Json | None, other: Json | None) -> Json:
    """Merge two configurations into one that writes as the first does and reads what either has written.

    None stands for no encryption.
    """
    first, second = providers_by_resource(writing), providers_by_resource(other)
    entries = []
    for resource in {**first, **second}:
        writing_providers = first.get(resource, _PLAIN)
        added = [provider for provider in second.get(resource, _PLAIN) if provider not in writing_providers]
        entries.append({"resources": [resource], "providers": [*writing_providers, *added]})
    return _KIND | {"resources": entries}


def providers_by_resource(document: Json | None) -> dict[str, list[Json]]:
    """Return a configuration's providers for each resource. Raises InputError for a wildcard."""
    found: dict[str, list[Json]] = {}
    for entry in (document or {}).get("resources") or ():
        for resource in entry.get("resources") or ():
            if "*" in resource:
                raise InputError(
                    f"a live cluster cannot switch to or from a `custom_config` that has the wildcard {resource}",
                    code="not_built",
                    remedy=f"List each resource under `{ENCRYPTION}`. You can add wildcards after the "
                    "switch has finished.",
                )
            found.setdefault(resource, []).extend(entry.get("providers") or ())
    return found

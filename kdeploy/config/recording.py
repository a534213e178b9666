"""Takes the secrets out of a cluster file's settings, so that the state can record the rest."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from pydantic import SecretStr

from kdeploy.config.fields import reference_key
from kdeploy.config.nodes import SshCredentials
from kdeploy.config.placeholders import fingerprint, placeholder
from kdeploy.config.secret_keys import Slot, Treatment, rewritten
from kdeploy.config.written import Settings, Written, host_files, node_name
from kdeploy.support.yaml_reader.tree import Unquoted
from kdeploy.support.yaml_reader.values import typed

NOT_RECORDED = "(not recorded)"
"""Stands in for an SSH key, certificate or passphrase that was written in place."""

_PERSONAL = {name for name in SshCredentials.model_fields if name.startswith("ssh_")} | {"user"}
_ONLY_STEER_A_RUN = {
    "timeouts",
    "addon_job_timeout",
    "concurrency",
    "share_images",
    "upgrade_strategy",
    "ignore_docker_version",
}


@dataclass(frozen=True)
class Recording:
    """What a revision says of a configuration. It holds no secret."""

    settings: Settings
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    """Of each referenced value by its key, and of each manifest and chart by its name."""

    def shared_settings(self) -> Settings:
        """Return the settings without those that are personal, or that only steer a run."""
        shared = _without(self.settings, _PERSONAL | _ONLY_STEER_A_RUN)
        shared["nodes"] = [_without(entry, _PERSONAL) for entry in shared.get("nodes") or ()]
        if isinstance(shared.get("bastion_host"), dict):
            shared["bastion_host"] = _without(shared["bastion_host"], _PERSONAL)
        return shared

    def digest(self) -> str:
        """Return a hash that is equal for two recordings if `up` would make the same cluster of them."""
        shared = self.shared_settings()
        shared["nodes"].sort(key=node_name)  # sorting a spreadsheet changes nothing
        # Both forms count: 1.30 is not 1.3, and "true" is not true.
        text = json.dumps([shared, typed(shared), self.fingerprints], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def record(written: Written, cluster_id: str) -> tuple[Recording, dict[str, str]]:
    """Return the settings without their secrets, and the secrets that were written in place, by fingerprint."""
    fingerprints: dict[str, str] = {}
    secrets: dict[str, str] = {}

    def withhold(slot: Slot) -> Any:
        if slot.treatment is Treatment.SSH_KEY:
            return slot.value if isinstance(slot.value, dict) else NOT_RECORDED
        if slot.treatment is Treatment.REFERENCE:
            text = written.referenced[reference_key(slot.value, exact=slot.is_file_content)]
            fingerprints[slot.key] = fingerprint(text, cluster_id)
            return slot.value
        text = slot.value.get_secret_value() if isinstance(slot.value, SecretStr) else slot.value
        secrets[mark := fingerprint(text, cluster_id)] = text
        return _stand_in(slot, text, placeholder(mark))

    settings = rewritten(written.settings, withhold)
    for original, recorded in zip(host_files(written.settings), host_files(settings), strict=True):
        # The model infers this from the content, which a placeholder hides.
        if "PRIVATE KEY" in original["content"] and original.get("secret") in (None, ""):
            recorded["secret"] = Unquoted("true")
    return Recording(settings, fingerprints), secrets


def masked(settings: Settings) -> Settings:
    """Return the settings with a placeholder, which no command accepts, for each secret that is written in place."""

    def mask(slot: Slot) -> Any:
        if isinstance(slot.value, dict):
            return slot.value
        text = slot.value.get_secret_value() if isinstance(slot.value, SecretStr) else slot.value
        return _stand_in(slot, text, placeholder("0" * 16))

    return rewritten(settings, mask)


def _stand_in(slot: Slot, text: str, mark: str) -> str:
    """Return text that holds the placeholder, and still has the form that its key requires."""
    if slot.path[0] == "services" and slot.path[2] == "extra_env":
        return f"{text.partition('=')[0]}={mark}"
    if not slot.takes_reference and text.strip().startswith(("http://", "https://")):
        try:
            url = urlsplit(text.strip())
        except ValueError:
            return mark
        if (
            slot.path[0] == "addons_include"
            or slot.path[1:2] == ("manifest",)
            or slot.path[2:] == ("repository",)
        ):
            return f"{url.scheme}://{mark}@{url.netloc.rpartition('@')[2]}{url.path}"
        if "external_urls" in slot.path:
            return f"{url.scheme}://{mark}"
    return mark


def _without(mapping: Settings, keys: set[str]) -> Settings:
    return {key: value for key, value in mapping.items() if key not in keys}

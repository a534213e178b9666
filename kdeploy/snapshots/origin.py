"""What a snapshot says of the cluster that it was taken from."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from kdeploy.errors import RefusedError
from kdeploy.snapshots.archive import Contents
from kdeploy.state import codec
from kdeploy.state.model import EncryptionKey, State

_USE_LOCAL = "If the state file still has the keys of that time, pass --use-local-state."


@dataclass(frozen=True)
class Origin:
    kubernetes: str = ""
    """Empty where the snapshot does not say."""
    state: State | None = None
    state_file: bytes = field(default=b"", repr=False)
    service_account_key: str | None = field(default=None, repr=False)
    """None for a snapshot without any state, or whose state is not to be used."""
    encryption_keys: tuple[EncryptionKey, ...] = ()

    @property
    def encryption(self) -> str:
        if self.state:
            return self.state.encryption
        return "on" if self.encryption_keys else "off"

    @property
    def minor(self) -> int | None:
        match = re.match(r"v?1\.(\d+)", self.kubernetes)
        return int(match[1]) if match else None


def read(contents: Contents, label: str, passphrase: str | None, *, use_state: bool) -> Origin:
    version = contents.manifest.kubernetes if contents.manifest else ""
    if use_state and contents.state:
        try:
            _, state = codec.decode(contents.state, f"the state in {label}", passphrase)
        except RefusedError as error:
            needs = "Set the passphrase of that time. " if error.code == "state_passphrase" else ""
            error.remedy = error.remedy if error.code == "state_too_new" else needs + _USE_LOCAL
            raise
        version = version or state.kubernetes_version
        return Origin(version, state, contents.state, state.service_account_key, state.encryption_keys)
    if use_state and contents.rke_state:
        try:
            return _of_rke(json.loads(contents.rke_state))
        except (ValueError, LookupError, TypeError, AttributeError, YAMLError):
            message = f"RKE's state in {label} cannot be read"
            raise RefusedError(message, code="snapshot_damaged", remedy=_USE_LOCAL) from None
    return Origin(version)


def _of_rke(document: dict[str, Any]) -> Origin:
    state = document.get("currentState") or document["desiredState"]
    bundle = state["certificatesBundle"]
    # Very old clusters sign their tokens with the API server's key.
    signer = bundle.get("kube-service-account-token") or bundle["kube-apiserver"]
    encryption = YAML(typ="safe").load(state.get("encryptionConfig") or "{}")
    keys = [
        EncryptionKey(name=key["name"], secret=key["secret"], provider=kind)
        for resource in encryption.get("resources", ())
        for provider in resource["providers"]
        for kind in ("aescbc", "secretbox")
        for key in (provider.get(kind) or {}).get("keys", ())
    ]
    version = state.get("rkeConfig", {}).get("kubernetesVersion", "")
    return Origin(version, service_account_key=signer["keyPEM"], encryption_keys=tuple(keys))

"""What a snapshot says of the cluster that it was taken from."""

import re
from dataclasses import dataclass, field

from kdeploy.clients.snapshots.archive import Contents
from kdeploy.state import codec, rke_file
from kdeploy.state.model import EncryptionKey, State
from kdeploy.support.errors import InputError, RefusedError

_USE_LOCAL = "If your state file still has the keys from when the snapshot was taken, pass --use-local-state."


@dataclass(frozen=True)
class Origin:
    kubernetes: str = ""
    """Empty where the snapshot does not say."""
    state: State | None = None
    state_file: bytes = field(default=b"", repr=False)
    service_account_key: str | None = field(default=None, repr=False)
    """None for a snapshot without any state, or whose state is not to be used."""
    encryption_keys: tuple[EncryptionKey, ...] = ()
    rke_addons: tuple[str, ...] = ()
    """In one of RKE's snapshots, the blocks of cluster.yml that it deployed an add-on for."""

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
    """Read a snapshot's version and, with `use_state`, the keys in its state or in RKE's."""
    version = contents.manifest.kubernetes if contents.manifest else ""
    if use_state and contents.state:
        try:
            _, state = codec.decode(contents.state, f"the state in {label}", passphrase)
        except RefusedError as error:
            needs = (
                "Set KDEPLOY_STATE_PASSPHRASE to the passphrase that was in use when the snapshot was taken. "
                if error.code == "state_passphrase"
                else ""
            )
            error.remedy = error.remedy if error.code == "state_too_new" else needs + _USE_LOCAL
            raise
        version = version or state.kubernetes_version
        return Origin(version, state, contents.state, state.service_account_key, state.encryption_keys)
    if use_state and contents.rke_state:
        try:
            rke = rke_file.parse(contents.rke_state, label)
        except InputError:
            message = f"RKE's state in {label} cannot be read"
            raise RefusedError(message, code="snapshot_damaged", remedy=_USE_LOCAL) from None
        return Origin(
            rke.version,
            service_account_key=rke.service_account_key,
            encryption_keys=rke.encryption.keys,
            rke_addons=rke.addon_blocks,
        )
    return Origin(version)

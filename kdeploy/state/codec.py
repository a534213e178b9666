"""The state file's format: a readable header, then the state, plain or encrypted."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from pydantic_core import to_json

from kdeploy.state.model import Header, State
from kdeploy.support.errors import RefusedError

FORMAT = 3
CIPHER = "scrypt-aes-256-gcm"
RECOVER = "Run `kdeploy state recover` to fetch a copy of the state file from the control-plane hosts."


def encode(header: Header, state: State, passphrase: str | None) -> bytes:
    """Return the content of a state file in today's format."""
    document = header.but(format=FORMAT).model_dump(mode="json")
    if passphrase is None:
        document["state"] = state.model_dump(mode="json")
    else:
        document["encrypted"] = _encrypt(state.model_dump_json().encode(), _bound(header), passphrase)
    # Python's own encoder is ten times slower once it indents.
    return to_json(document | {"checksum": _checksum(document)}, indent=2) + b"\n"


def with_passphrase(content: bytes, passphrase: str) -> bytes:
    """Return the same file, encrypted. One that is not a whole state is encrypted byte for byte."""
    if _is_sealed(content):
        return content
    try:
        return encode(*decode(content, "", None), passphrase)
    except RefusedError:
        return json.dumps({"encrypted": _encrypt(content, b"", passphrase)}, indent=2).encode() + b"\n"


def without_passphrase(content: bytes, candidates: Iterable[str | None]) -> bytes | None:
    """Return the same file in plain text, or None if no candidate opens it."""
    if not _is_sealed(content):
        return content
    for passphrase in filter(None, candidates):
        with suppress(RefusedError):
            return encode(*decode(content, "", passphrase), None)
        with suppress(RefusedError, ValueError, KeyError, TypeError):
            return unseal(content, passphrase)
    return None


def _is_sealed(content: bytes) -> bool:
    return bool(re.search(rb'"encrypted"\s*:', content))


def unseal(content: bytes, passphrase: str) -> bytes:
    """Return the content of a file that `with_passphrase` has encrypted byte for byte."""
    return _decrypt(b"", json.loads(content)["encrypted"], "the sealed file", passphrase)


def is_encrypted(content: bytes, source: str) -> bool:
    return "encrypted" in _split(content, source)[1]


def decode(content: bytes, source: str, passphrase: str | None) -> tuple[Header, State]:
    """Read a state file of any format up to today's. `source` names it in errors."""
    header, document = _split(content, source)
    checksum = document.pop("checksum", None)
    if (checksum or header.format > 1) and checksum != _checksum(document):
        raise unreadable(source, "has been damaged or edited: it does not match its checksum")
    try:
        if "encrypted" in document:
            stored = json.loads(_decrypt(_bound(header), document["encrypted"], source, passphrase))
        else:
            stored = document["state"]
        return header, State.model_validate(_migrated(dict(stored), header.format))
    except (ValueError, KeyError, TypeError) as error:
        raise unreadable(source) from error


def _migrated(stored: dict[str, Any], written_format: int) -> dict[str, Any]:
    """Bring the state of an earlier format to today's."""
    if written_format < 2:
        stored.setdefault("etcd_series", "3.5")  # the only one that its release installed
    if written_format < 3:
        stored.pop("publishes_ingress", None)
    return stored


def _split(content: bytes, source: str) -> tuple[Header, dict[str, Any]]:
    """Return a state file's header, and the whole document."""
    try:
        document = json.loads(content)
        if document["format"] > FORMAT:
            raise RefusedError(
                f"{source} has format {document['format']}, and this kdeploy reads up to format {FORMAT}",
                code="state_too_new",
                remedy="Upgrade kdeploy to the release that wrote it, or a later one.",
            )
        return Header.model_validate({key: document[key] for key in Header.model_fields}), document
    except (ValueError, KeyError, TypeError) as error:
        raise unreadable(source) from error


def _encrypt(plain: bytes, bound: bytes, passphrase: str) -> dict[str, str]:
    salt, nonce = _salt(), os.urandom(12)
    parts = {
        "salt": salt,
        "nonce": nonce,
        "data": AESGCM(derived_keys(passphrase, salt)[0]).encrypt(nonce, plain, bound),
    }
    return {"cipher": CIPHER} | {name: base64.b64encode(part).decode() for name, part in parts.items()}


def _decrypt(bound: bytes, sealed: dict[str, str], source: str, passphrase: str | None) -> bytes:
    remedy = (
        "Set KDEPLOY_STATE_PASSPHRASE to the passphrase, or KDEPLOY_STATE_PASSPHRASE_FILE to the path of a "
        "file that contains it."
    )
    if passphrase is None:
        raise RefusedError(f"{source} is encrypted", code="state_passphrase", remedy=remedy)
    salt, nonce, data = (base64.b64decode(sealed[part]) for part in ("salt", "nonce", "data"))
    try:
        return AESGCM(derived_keys(passphrase, salt)[0]).decrypt(nonce, data, bound)
    except InvalidTag:
        message = f"the passphrase does not decrypt {source}: it is wrong, or the file was altered"
        raise RefusedError(message, code="state_passphrase", remedy=remedy) from None


def salt_of(content: bytes) -> bytes | None:
    """Return the salt with which a state file is encrypted, or None for a plain one."""
    sealed = _is_sealed(content) and json.loads(content).get("encrypted")
    return base64.b64decode(sealed["salt"]) if sealed else None


def renew_salt() -> None:
    """Have later saves use another salt, and so other keys from the same passphrase."""
    _salt.cache_clear()


@lru_cache(maxsize=4)
def derived_keys(passphrase: str, salt: bytes) -> tuple[bytes, bytes]:
    """Return two independent keys for a passphrase: one for the state, and one for snapshots."""
    keys = Scrypt(salt, length=64, n=2**16, r=8, p=1).derive(passphrase.encode())
    return keys[:32], keys[32:]


def _checksum(document: dict[str, Any]) -> str:
    """Hash the document's values, so that other line ends or indentation do no harm."""
    return hashlib.sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _bound(header: Header) -> bytes:
    """Return the part of the header that the encryption authenticates."""
    return f"{header.cluster_id} {header.generation} {header.revisions[0]}".encode()


@lru_cache(maxsize=1)
def _salt() -> bytes:
    """Return one salt for the whole process, so that the slow derivation runs once however often the state is saved."""
    return os.urandom(16)


def unreadable(source: str, how: str = "is damaged, or is not a state file") -> RefusedError:
    return RefusedError(f"{source} {how}", code="state_unreadable", remedy=RECOVER)

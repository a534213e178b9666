"""The secrets that revisions had in place. Only the operator's machine keeps them, in the state's history folder."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

from kdeploy.state import codec
from kdeploy.state.store import SECRETS_SUFFIX, Store
from kdeploy.support.atomic import write_private
from kdeploy.support.yaml_reader.tree import Unquoted


def read(store: Store, cluster_id: str) -> dict[str, str]:
    """Return the kept secrets by fingerprint. A file that is absent or cannot be opened has none."""
    try:
        content = codec.without_passphrase(_path(store, cluster_id).read_bytes(), [store.passphrase])
        return {
            mark: Unquoted(entry["text"]) if entry["unquoted"] else str(entry["text"])
            for mark, entry in json.loads(content or b"{}").items()
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def keep(store: Store, cluster_id: str, secrets: Mapping[str, str], in_use: Collection[str]) -> None:
    """Add these secrets to the file, and drop those whose fingerprint no revision has any more."""
    path, before = _path(store, cluster_id), read(store, cluster_id)
    after = {mark: text for mark, text in {**before, **secrets}.items() if mark in in_use}
    if after == before:
        return
    if not after:
        path.unlink()
        return
    entries = {mark: {"text": text, "unquoted": isinstance(text, Unquoted)} for mark, text in after.items()}
    content = json.dumps(entries, indent=2).encode() + b"\n"
    store.history.mkdir(mode=0o700, exist_ok=True)
    write_private(path, codec.with_passphrase(content, store.passphrase) if store.passphrase else content)


def _path(store: Store, cluster_id: str) -> Path:
    return store.history / f"{cluster_id}{SECRETS_SUFFIX}"

"""Writes a revision out as a cluster file, and compares two configurations."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kdeploy.config.recalling import recorded_fingerprint
from kdeploy.config.recording import NOT_RECORDED, Recording
from kdeploy.config.secret_keys import Slot, Treatment, rewritten
from kdeploy.config.written import Settings, node_name
from kdeploy.config.yaml_writer import as_yaml
from kdeploy.engine.applied_config import AppliedConfig

_NAMING_KEYS = {"files": "path", "charts": "name", "private_registries": "url"}


@dataclass(frozen=True)
class RevisionFile:
    text: str
    warnings: tuple[str, ...]
    """What `up` would not get back from this text on this machine."""


def as_cluster_file(applied: AppliedConfig) -> RevisionFile:
    """Write `applied.revision` as a file for `up`, with each secret that this machine can supply."""
    number, finder = applied.revision.number, applied.finder
    recording, warnings = applied.recording_of(number), []

    def supply(slot: Slot) -> Any:
        wanted = recorded_fingerprint(recording, slot)
        if slot.treatment is Treatment.REFERENCE:
            now = finder.follow(slot)
            if now is None or not finder.has_fingerprint(now, wanted):
                [(kind, name)] = slot.value.items()
                how = "is not on this machine" if now is None else f"has changed since revision {number}"
                warnings.append(f"{slot.key}: the {'variable' if kind == 'env' else 'file'} {name} {how}")
            return slot.value
        if slot.treatment is Treatment.SSH_KEY and slot.value != NOT_RECORDED:
            return slot.value
        found = finder.find(slot, wanted) if wanted else finder.present_value(slot, recording.settings)
        if found is not None:
            return found
        cause = "this machine does not have that secret" if wanted else "SSH keys are not recorded"
        if not slot.takes_reference:
            warnings.append(f"{slot.key}: {cause}; replace the placeholder with the real value")
            return slot.value
        variable = "KDEPLOY_" + re.sub(r"[^A-Z0-9]+", "_", slot.key.upper())
        warnings.append(f"{slot.key}: {cause}; set {variable}, or write the value in the file")
        return {"env": variable}

    text = as_yaml(rewritten(recording.settings, supply))
    warnings += (
        f"the {name} is no longer what revision {number} applied" for name in applied.changed_sources()
    )
    return RevisionFile(text, tuple(warnings))


def by_name(settings: Settings) -> Settings:
    """Key the entries of lists by their names, so that one new entry does not shift the others in a comparison."""
    named = dict(settings)
    named["nodes"] = {node_name(entry): entry for entry in settings.get("nodes") or ()}
    for key, naming_key in _NAMING_KEYS.items():
        entries = settings.get(key) or ()
        names = [str(entry.get(naming_key, "")) for entry in entries]
        distinct = len(set(names)) == len(names)
        named[key] = {name if distinct else f"{name} {i}": entries[i] for i, name in enumerate(names)}
    return {key: value for key, value in named.items() if value != {}}


def flattened(recording: Recording) -> dict[str, str]:
    """Return every value that `up` acts on, by its dotted key. A list of words is taken as a set."""
    marks = {f"content of {key}": mark for key, mark in recording.fingerprints.items()}
    return dict(_leaves(by_name(recording.shared_settings()), "")) | marks


def _leaves(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{key}.{item if isinstance(item, str) else index}")
    elif value is not None:
        yield key, value

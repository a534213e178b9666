"""Finds the values that a recording leaves out, and builds its configuration again."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from pydantic import SecretStr, ValidationInfo

from kdeploy.config.fields import reference_key, referenced_text
from kdeploy.config.host_files import file_content
from kdeploy.config.model import ClusterConfig
from kdeploy.config.placeholders import fingerprint, fingerprints_in, placeholder
from kdeploy.config.recording import NOT_RECORDED, Recording, record
from kdeploy.config.secret_keys import Slot, Treatment, rewritten, slots
from kdeploy.config.validation import salvage
from kdeploy.config.written import Settings, Written, host_files
from kdeploy.support.errors import RefusedError


@dataclass(frozen=True)
class ValueFinder:
    """Looks for a recorded secret or referenced value, and accepts only one that has the recorded fingerprint."""

    cluster_id: str
    folder: Path
    """That of the cluster file, for relative paths."""
    present: Written
    """The cluster file as it is now."""
    kept: Mapping[str, str]
    """The secrets that earlier runs on this machine have kept, by fingerprint."""

    def find(self, slot: Slot, wanted: str) -> str | None:
        """Return the value from its reference, from the kept secrets or from anywhere in the present file."""
        likely = self.follow(slot) if slot.treatment is Treatment.REFERENCE else self.kept.get(wanted)
        if likely is not None and self.has_fingerprint(likely, wanted):
            return likely
        others = (self.kept.get(wanted), *self._present_values)
        return next(
            (text for text in others if text is not None and self.has_fingerprint(text, wanted)), None
        )

    def has_fingerprint(self, text: str, wanted: str | None) -> bool:
        return fingerprint(text, self.cluster_id) == wanted

    def follow(self, slot: Slot) -> str | None:
        """Return what a reference holds now, or None if this machine lacks it."""
        known = self.present.referenced.get(reference_key(slot.value, exact=slot.is_file_content))
        if known is not None:
            return known
        info = cast(ValidationInfo, SimpleNamespace(context={"folder": self.folder}))
        with suppress(ValueError):
            return (file_content if slot.is_file_content else referenced_text)(slot.value, info)
        return None

    def present_value(self, slot: Slot, settings: Settings) -> str | None:
        """Return what the present file has for a slot of `settings`, whatever its fingerprint."""
        place = _place(settings, slot)
        for other in slots(self.present.settings):
            if _place(self.present.settings, other) == place:
                return self.follow(other) if isinstance(other.value, dict) else _revealed(other.value)
        return self.follow(slot) if isinstance(slot.value, dict) else None

    @cached_property
    def _present_values(self) -> list[str]:
        in_place = record(self.present, self.cluster_id)[1].values()
        return [text for text in (*in_place, *self.present.referenced.values()) if not fingerprints_in(text)]


@dataclass(frozen=True)
class Recalled:
    config: ClusterConfig
    """It holds a placeholder for each value that could not be found."""
    missing: Mapping[str, str]
    """The fingerprint of each such value, by its key."""


def recall(recording: Recording, finder: ValueFinder, *, or_present: bool = False) -> Recalled:
    """Build the recorded configuration. With `or_present`, today's value stands in for one that is gone."""
    missing: dict[str, str] = {}

    def supply(slot: Slot) -> Any:
        if slot.treatment is Treatment.SSH_KEY:
            found = None if slot.value == NOT_RECORDED else finder.follow(slot)
            return found and SecretStr(found)
        if not (wanted := recorded_fingerprint(recording, slot)):
            return slot.value
        found = finder.find(slot, wanted)
        if found is None and or_present:
            found = finder.present_value(slot, recording.settings)
        if found is None and slot.path[-1] == "ssh_proxy_command":
            return None
        if found is None:
            missing[slot.key] = wanted
        if slot.treatment is Treatment.REFERENCE:
            return SecretStr(placeholder(wanted) if found is None else str(found))
        return slot.value if found is None else found

    settings = rewritten(recording.settings, supply)
    for recorded, supplied in zip(host_files(recording.settings), host_files(settings), strict=True):
        # The model infers this from how the content was written, which `supply` has changed.
        if isinstance(recorded["content"], dict) and recorded.get("secret") in (None, ""):
            supplied["secret"] = True
    result = salvage(settings, finder.folder)
    # The state has the version, and a later kdeploy need not know an earlier revision's.
    refused = [p for p in result.problems if p.level == "error" and p.key != "kubernetes_version"]
    if refused or not result.config:
        raise RefusedError(
            "this kdeploy does not accept the applied configuration: "
            + "; ".join(f"{problem.key} {problem.message}" for problem in refused),
            code="applied_config_invalid",
            remedy="Fix that key in cluster.yml, run `kdeploy up`, and then run this command again.",
        )
    return Recalled(result.config, missing)


def recorded_fingerprint(recording: Recording, slot: Slot) -> str | None:
    """Return the fingerprint of the value that a slot of the recording stands for."""
    if slot.treatment is Treatment.REFERENCE:
        return recording.fingerprints.get(slot.key)
    return next(iter(fingerprints_in(slot.value)), None) if slot.treatment is Treatment.SECRET else None


def _place(settings: Settings, slot: Slot) -> list[object]:
    """Return a slot's path with each list's entry named, since entries may have moved."""
    place: list[object] = []
    value: Any = settings
    for part in slot.path:
        value = value[part]
        if not isinstance(part, int):
            place.append(part)
        elif isinstance(value, dict):
            place.append(next((value[k] for k in ("path", "name", "url", "address") if k in value), part))
        else:
            place.append(str(value).partition("=")[0] if "extra_env" in slot.path else part)
    return place


def _revealed(value: str | SecretStr) -> str:
    return value.get_secret_value() if isinstance(value, SecretStr) else value

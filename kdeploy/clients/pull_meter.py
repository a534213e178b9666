"""Adds up the bytes of one image's pull from the lines that Docker streams for each layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_QUEUED = ("Pulling fs layer", "Waiting")
_ARRIVED = ("Verifying Checksum", "Download complete", "Extracting", "Pull complete", "Already exists")


@dataclass
class _Layer:
    received: int = 0
    size: int | None = None
    has_arrived: bool = False


class PullMeter:
    """Counts compressed bytes. A layer that the host already has counts for nothing."""

    def __init__(self) -> None:
        self._layers: dict[str, _Layer] = {}

    def read(self, line: Mapping[str, Any]) -> None:
        """Take in one line of Docker's answer to a pull."""
        status, detail = line.get("status"), line.get("progressDetail") or {}
        if "id" not in line or status not in (*_QUEUED, "Downloading", *_ARRIVED):
            return
        layer = self._layers.setdefault(line["id"], _Layer())
        # With the containerd image store, `Extracting` counts seconds, and has no total.
        if status in ("Downloading", "Extracting") and detail.get("total", 0) > 0:
            layer.size = detail["total"]
        if status == "Downloading":
            layer.received = detail.get("current", 0)
        elif status in _ARRIVED:
            layer.has_arrived = True
            layer.received = layer.size = layer.size or layer.received

    @property
    def received(self) -> int:
        """The bytes that have arrived."""
        return sum(layer.received for layer in self._layers.values())

    @property
    def total(self) -> int | None:
        """The bytes to download, or None while a layer has not begun and so has not told its size."""
        sizes = [layer.size for layer in self._layers.values()]
        return None if not sizes or None in sizes else sum(filter(None, sizes))

    @property
    def is_unpacking(self) -> bool:
        """Whether all that had to be downloaded has arrived."""
        return self.received > 0 and all(layer.has_arrived for layer in self._layers.values())

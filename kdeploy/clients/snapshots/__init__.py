"""Snapshot files: their format (see docs/reference/snapshot-format.md), and the places where they are kept."""

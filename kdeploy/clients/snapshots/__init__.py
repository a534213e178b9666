"""Snapshot files: their format (see docs/guides/backups.md), and the places where they are kept."""

"""Snapshot files: their format (see docs/backups.md), and the places where they are kept."""

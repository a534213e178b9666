"""The state file: its content, its format on disk and its local lock."""

"""Builds a cluster on lab hosts the way RKE1 leaves one. It shares no code with the takeover that it tests."""

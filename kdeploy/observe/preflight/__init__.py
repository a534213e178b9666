"""Preflight checks: whether a host is fit to become a node."""

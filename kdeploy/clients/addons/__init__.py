"""Compares add-ons with the cluster, and applies them."""

"""Reads and patches Kubernetes manifests."""

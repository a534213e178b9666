"""Certificates and keys. Start at `rotate.rotate_certificates`."""

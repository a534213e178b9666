"""Reads images from registries and their mirrors."""

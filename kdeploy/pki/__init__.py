"""Authorities, certificates and kubeconfigs."""

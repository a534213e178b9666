"""Kubeconfigs for people: written to a file, printed, or merged into kubectl's own."""

"""Seeing what is wrong."""

from kdeploy.api.base import ClusterBase


class Diagnostics(ClusterBase):
    pass

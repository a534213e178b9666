"""Certificates and encryption keys."""

from kdeploy.api.base import ClusterBase


class Keys(ClusterBase):
    pass

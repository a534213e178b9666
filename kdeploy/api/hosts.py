"""Checking and preparing hosts, their images, and a tunnel to the API."""

from kdeploy.api.base import ClusterBase


class Hosts(ClusterBase):
    pass

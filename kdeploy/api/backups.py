"""etcd snapshots."""

from kdeploy.api.base import ClusterBase


class Backups(ClusterBase):
    pass

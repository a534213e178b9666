"""Snapshots, and getting etcd back. Start at `snapshots.save`, `restore.restore` or `recover_etcd.recover`."""

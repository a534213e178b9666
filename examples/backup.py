"""A daily backup job: takes an etcd snapshot, and downloads a copy to DIRECTORY.

The snapshot is named after the weekday, so it replaces the one from a week ago.

Usage: python examples/backup.py cluster.yml DIRECTORY    (with KDEPLOY_STATE_PASSPHRASE, the copy is encrypted)
"""

import sys
from datetime import date
from pathlib import Path

from kdeploy import Cluster, Event, Notice


def show_warnings(event: Event) -> None:
    if isinstance(event, Notice) and event.warning:
        print(event.message, file=sys.stderr)


path, directory = sys.argv[1:]
Path(directory).mkdir(mode=0o700, parents=True, exist_ok=True)
# If another kdeploy run holds the cluster's lock, wait up to 15 minutes instead of failing.
cluster = Cluster(path, lock_timeout=900, on_event=show_warnings)
print(cluster.save_snapshot(f"daily-{date.today():%a}".lower(), download=directory, replace=True).file)

"""A daily job: takes a snapshot named after the weekday, which replaces last week's, and keeps a copy here.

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
# Waiting for the lock lets the job run while someone changes the cluster.
cluster = Cluster(path, lock_timeout=900, on_event=show_warnings)
print(cluster.save_snapshot(f"daily-{date.today():%a}".lower(), download=directory, replace=True).file)

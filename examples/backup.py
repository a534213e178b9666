"""A daily job: takes a snapshot of etcd and the state, and keeps a verified copy on this machine.

Snapshots are named after the weekday, so each replaces the one of a week before, here, on the hosts and in S3.
With KDEPLOY_STATE_PASSPHRASE set, the copy is encrypted.
"""

import argparse
import sys
from datetime import date
from pathlib import Path

from kdeploy import Cluster, Event, KdeployError, Notice


def show_warnings(event: Event) -> None:
    if isinstance(event, Notice) and event.warning:
        print(f"{event.node or 'cluster'}: {event.message}", file=sys.stderr)


def back_up(config: Path, directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Waiting for the lock lets the job run while someone changes the cluster.
    cluster = Cluster(config, on_event=show_warnings, lock_timeout=900)
    snapshot = cluster.save_snapshot(f"daily-{date.today():%a}".lower(), download=directory, replace=True)
    print(snapshot.file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="where the copies go")
    parser.add_argument("--config", type=Path, default="cluster.yml", help="the cluster file")
    arguments = parser.parse_args()
    try:
        back_up(arguments.config, arguments.directory)
    except (KdeployError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, KdeployError) else 1)

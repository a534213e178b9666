"""Times the reading of machine lists of 500 and 5,000 rows. Needs no root and no lab."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from kdeploy import Cluster
from kdeploy.cli.reporting import table

SIZES = (500, 5000)
ROUNDS = 5
Machines = list[dict[str, Any]]


def machines(count: int) -> Machines:
    roles = ("controlplane etcd", "worker")
    return [
        {
            "name": f"n{i}",
            "address": f"10.0.{i // 250}.{i % 250 + 1}",
            "role": roles[i >= 3],
            "pool": "racked",
        }
        | {"label:rack": f"r{i // 40}"}
        for i in range(count)
    ]


def as_csv(rows: Machines) -> str:
    return "".join(",".join(cells) + "\n" for cells in (rows[0], *(row.values() for row in rows)))


def as_terraform_output(rows: Machines) -> str:
    kind = ["tuple", [["object", dict.fromkeys(row, "string")] for row in rows]]
    return json.dumps({"nodes": {"sensitive": False, "type": kind, "value": rows}}, indent=2)


FORMATS: dict[str, Callable[[Machines], str]] = {
    "machines.csv": as_csv,
    "machines.yml": yaml.safe_dump,
    "terraform.json": as_terraform_output,
}


def median_seconds(work: Callable[[], object]) -> float:
    work()  # the first run imports, and builds the model's validators
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(folder: Path, name: str, count: int) -> tuple[float, float]:
    """Return the seconds for `kdeploy validate`, and for its reading alone."""
    (folder / name).write_text(FORMATS[name](machines(count)))
    path = folder / "cluster.yml"
    settings = {"nodes_from": name, "node_defaults": {"user": "ops"}, "pools": {"racked": {}}}
    ranges = {"services": {"kube-controller": {"cluster_cidr": "10.128.0.0/9"}}}
    path.write_text(yaml.safe_dump(settings | ranges))
    command = [sys.executable, "-m", "kdeploy", "validate", "--config", str(path)]
    assert len(Cluster(path).validate().require(path).nodes) == count
    whole = median_seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    return whole, median_seconds(Cluster(path).validate)


def main() -> None:
    rows = [("LIST", "TIMED", *(f"{size} ROWS, S" for size in SIZES), "RATIO")]
    with tempfile.TemporaryDirectory() as folder:
        for name in FORMATS:
            results = [measure(Path(folder), name, size) for size in SIZES]
            for timed, small, large in zip(("validate", "reading alone"), *results, strict=True):
                rows.append((name, timed, f"{small:.3f}", f"{large:.3f}", f"{large / small:.1f}"))
    print(table(rows))


if __name__ == "__main__":
    main()

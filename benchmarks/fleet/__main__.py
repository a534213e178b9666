"""Times the real `kdeploy up` against simulated hosts at a round trip of 50 ms. Needs Linux, but no root."""

import argparse
import compileall
import json
import signal
import sys
from dataclasses import asdict
from pathlib import Path

import kdeploy
from benchmarks.fleet.measure import ROUND_TRIP, SimulationError, simulation
from benchmarks.fleet.protocol import Json
from benchmarks.fleet.world import CONTROL_PLANE_HOSTS
from kdeploy.cli.reporting import table

# Each with the number of hosts that have been added by its end.
CASES = {"first": 0, "converged": 0, "add_worker": 1, "add_worker_with_limit": 2}
_MOST_HOSTS = 5000
_COLUMNS = {
    "hosts": "HOSTS",
    "case": "CASE",
    "seconds": "WALL S",
    "cpu_seconds": "CPU S",
    "peak_mb": "PEAK MB",
    "simulator_cpu_seconds": "SIMULATOR CPU S",
    "steps": "STEPS",
    "workers_at_once": "AT ONCE",
    "changed_hosts": "HOSTS CHANGED",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/run --fleet", description=__doc__)
    parser.add_argument("--hosts", type=int, action="append", metavar="N", help="100 and 1000; repeat it")
    parser.add_argument("--concurrency", type=int, metavar="N", help="in place of kdeploy's default")
    parser.add_argument("--bastion", action="store_true", help="reach every host through one")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    arguments = parser.parse_args()
    arguments.hosts = sorted(set(arguments.hosts or (100, 1000)))
    if not all(CONTROL_PLANE_HOSTS < size <= _MOST_HOSTS for size in arguments.hosts):
        parser.error(f"--hosts must be from {CONTROL_PLANE_HOSTS + 1} to {_MOST_HOSTS}")
    if arguments.concurrency is not None and arguments.concurrency < 1:
        parser.error("--concurrency must be at least 1")
    return arguments


def measure(arguments: argparse.Namespace) -> Json:
    compileall.compile_dir(Path(kdeploy.__file__).parent, quiet=2)
    runs: list[Json] = []
    for size in arguments.hosts:
        with simulation(size + 2, bastion=arguments.bastion, concurrency=arguments.concurrency) as fleet:
            for case, added in CASES.items():
                run = fleet.up(size + added, only_last=case.endswith("with_limit"))
                print(f"{size} simulated hosts, {case}: {run.seconds} s", file=sys.stderr)
                runs.append(
                    {"hosts": size, "case": case, **asdict(run), "changed_hosts": len(run.changed_hosts)}
                )
    pairs = zip(runs[: len(CASES)], runs[-len(CASES) :], strict=True)
    return {
        "simulated": True,
        "round_trip_ms": round(ROUND_TRIP * 1000),
        "bastion": arguments.bastion,
        "runs": runs,
        "growth": {
            small["case"]: round(large["seconds"] / small["seconds"], 1)
            for small, large in pairs
            if small is not large
        },
    }


def as_text(document: Json) -> str:
    runs, way = document["runs"], ", through a bastion" if document["bastion"] else ""
    lines = [
        f"Simulated hosts at a round trip of {document['round_trip_ms']} ms{way}",
        table([list(_COLUMNS.values()), *([str(run[key]) for key in _COLUMNS] for run in runs)]),
    ]
    if growth := ", ".join(f"{case} {times} times" for case, times in document["growth"].items()):
        lines.append(f"Wall time from {runs[0]['hosts']} to {runs[-1]['hosts']} hosts: {growth}")
    return "\n".join(lines)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options = parse_arguments()
    try:
        figures = measure(options)
    except (SimulationError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    print(json.dumps(figures, indent=2) if options.json else as_text(figures))

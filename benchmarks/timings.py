"""Times the whole `kdeploy up` command on lab hosts that already hold their images. Run as root."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kdeploy.config.editing import remove_nodes
from kdeploy.lab import Lab, Layout


def timed_up(lab: Lab) -> float:
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "kdeploy", "up", "--config", lab.config_path], check=True)
    return time.monotonic() - start


def one_round(directory: Path) -> dict[str, float]:
    lab = Lab(directory)
    try:
        lab.up(Layout(nodes=3, workers=1), None, preload=True)
        with_worker = lab.config_path.read_text()
        remove_nodes(lab.config_path, {"n4"})
        seconds = {"three all-role nodes": timed_up(lab)}
        seconds["nothing to do"] = statistics.median(timed_up(lab) for _ in range(3))
        lab.config_path.write_text(with_worker)
        seconds["add a worker"] = timed_up(lab)
        return seconds
    finally:
        lab.down()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as directory:
        rounds = [one_round(Path(directory)) for _ in range(parser.parse_args().rounds)]
    for case in rounds[0]:
        times = [seconds[case] for seconds in rounds]
        print(f"{case}: median {statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")


if __name__ == "__main__":
    main()

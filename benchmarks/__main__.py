"""Times kdeploy beside kubeadm and RKE on lab hosts. All cases but `startup` need root."""

import argparse
import json
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import kdeploy
from benchmarks import baseline, scenarios, summary
from benchmarks.meter import Run
from benchmarks.scenarios import Tool

TOOLS = ("kdeploy", "kubeadm", "rke")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--case", action="append", choices=scenarios.CASES, help="only this; repeat it")
    parser.add_argument("--tool", choices=TOOLS, help="only this one")
    parser.add_argument("--baseline", metavar="COMMIT", help="also time the kdeploy of this commit")
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="5 by default; 0 only reports")
    parser.add_argument("--rke", type=Path, metavar="PROGRAM", help="compare with RKE too")
    parser.add_argument(
        "--images", type=Path, metavar="DIR", help="upstream's images, for RKE or fresh_default"
    )
    parser.add_argument(
        "--record",
        type=Path,
        metavar="FILE",
        help="add each run to this file, and report on all that it holds",
    )
    arguments = parser.parse_args()
    if arguments.rounds < (0 if arguments.record else 1):
        parser.error("--rounds must be at least 1, or 0 with --record")
    needs_rke = arguments.tool == "rke" or set(arguments.case or ()) & set(scenarios.RKE_CASES)
    if (needs_rke or arguments.rke) and not (arguments.rke and arguments.images):
        parser.error("RKE's cases need both --rke and --images")
    if "fresh_default" in (arguments.case or ()) and not arguments.images:
        parser.error("fresh_default needs --images, with the default add-ons' images and manifests")
    return arguments


def recorded(path: Path) -> list[Run]:
    path.touch()
    try:
        return [Run(**json.loads(line)) for line in path.read_text().splitlines()]
    except (ValueError, TypeError):
        raise kdeploy.InputError(f"{path} is no record of runs", remedy="Name another file.") from None


def measure(
    cases: set[str], tools: list[Tool], rounds: int, images: Path | None, rke: scenarios.RkeSupply | None
) -> Iterator[Run]:
    baseline.write_bytecode(baseline.CHECKOUT)
    for _ in range(rounds):
        for scenario in scenarios.BESIDE_KUBEADM:
            for tool in (tool for tool in tools if tool.name != "rke"):
                yield from scenario(tool, cases)
        if images:
            for tool in (tool for tool in tools if tool.name != "rke"):
                yield from scenarios.default_cluster(tool, cases, images.resolve())
        if rke:
            for tool in (tool for tool in tools if tool.name != "kubeadm"):
                yield from scenarios.beside_rke(tool, cases, rke)


def main() -> None:
    arguments = parse_arguments()
    # Ending through an exception is what takes the lab down.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    runs = recorded(arguments.record) if arguments.record else []
    names = (arguments.tool,) if arguments.tool else TOOLS
    tools = [Tool(name, baseline.CHECKOUT if name == "kdeploy" else None) for name in names]
    rke = scenarios.RkeSupply(arguments.rke, arguments.images) if arguments.rke else None
    with ExitStack() as cleanup:
        if arguments.baseline:
            tools.append(Tool("baseline", cleanup.enter_context(baseline.unpacked(arguments.baseline))))
        cases = set(arguments.case or scenarios.CASES)
        if arguments.rounds and "fresh_default" in cases and not arguments.images:
            print("fresh_default is left out, as it needs --images", file=sys.stderr)
        for run in measure(cases, tools, arguments.rounds, arguments.images, rke):
            print(run, file=sys.stderr)
            runs.append(run)
            if arguments.record:
                with arguments.record.open("a") as file:
                    print(json.dumps(asdict(run)), file=file)
    document = summary.summarise(runs)
    print(json.dumps(document, indent=2) if arguments.json else summary.as_text(document))


if __name__ == "__main__":
    try:
        main()
    except (kdeploy.KdeployError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

"""From single runs to medians and ratios."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from benchmarks.meter import Run
from kdeploy.cli.reporting import table

# Each ratio: what kdeploy's median for the case of that name is divided by, and the target.
RATIOS = {
    "fresh_ha": ("fresh_ha", "kubeadm", 0.5),
    "fresh_workers": ("fresh_workers", "kubeadm", 0.7),
    "add_worker": ("add_worker", "kubeadm", 1.0),
    "noop": ("fresh_ha", "kdeploy", 0.07),
}


def summarise(runs: Sequence[Run]) -> dict[str, Any]:
    grouped: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        grouped[run.case, run.tool].append(run)
    cases: dict[str, dict[str, Any]] = defaultdict(dict)
    for (case, tool), group in grouped.items():
        quiet = [run for run in group if not run.disturbed]
        seconds = [run.seconds for run in quiet or group]
        cases[case][tool] = {"median": statistics.median(seconds), "seconds": seconds, "disturbed": not quiet}

    def ratio(name: str, base_case: str, base_tool: str) -> float | None:
        if (name, "kdeploy") not in grouped or (base_case, base_tool) not in grouped:
            return None
        return float(round(cases[name]["kdeploy"]["median"] / cases[base_case][base_tool]["median"], 3))

    return {
        "ratios": {name: ratio(name, case, tool) for name, (case, tool, _) in RATIOS.items()},
        "targets": {name: target for name, (_, _, target) in RATIOS.items()},
        "cases": dict(cases),
        "runs": [asdict(run) for run in runs],
    }


def as_text(document: dict[str, Any]) -> str:
    rows = [("CASE", "KDEPLOY", "KUBEADM", "RATIO", "TARGET")]
    for case, tools in document["cases"].items():
        ratio, target = document["ratios"].get(case), document["targets"].get(case)
        verdict = (
            ("", "")
            if ratio is None
            else (f"{ratio:.3f}", f"{target}: {'met' if ratio <= target else 'missed'}")
        )
        rows.append((case, _figure(tools.get("kdeploy")), _figure(tools.get("kubeadm")), *verdict))
    return table(rows)


def _figure(found: dict[str, Any] | None) -> str:
    if not found:
        return ""
    seconds, kind = found["seconds"], "disturbed " * found["disturbed"]
    return f"{found['median']:.2f} s ({min(seconds):.2f} to {max(seconds):.2f}, {kind}runs: {len(seconds)})"

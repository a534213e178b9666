"""From single runs to medians and ratios."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from benchmarks.meter import Run
from benchmarks.scenarios import RKE_CASES
from kdeploy.cli.reporting import table

# Each ratio: what kdeploy's median for the case of that name is divided by, and the target.
RATIOS: dict[str, tuple[str, str, float | None]] = {
    "fresh_default": ("fresh_default", "kubeadm", 0.5),
    "fresh_uplink": ("fresh_uplink", "kubeadm", 0.4),
    "upgrade_ha": ("upgrade_ha", "kubeadm", 0.14),
    "fresh_cold": ("fresh_cold", "kubeadm", 0.55),
    "fresh_ha": ("fresh_ha", "kubeadm", 0.5),
    "fresh_workers": ("fresh_workers", "kubeadm", None),
    "add_worker": ("add_worker", "kubeadm", None),
    "add_worker_from_bare": ("add_worker_from_bare", "kubeadm", None),
    "noop": ("fresh_ha", "kdeploy", None),
    **{case: (case, "rke", None) for case in RKE_CASES},
}


def summarise(runs: Sequence[Run]) -> dict[str, Any]:
    """Return the medians and ratios. Disturbed runs count only where a case has no others."""
    grouped: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        grouped[run.case, run.tool].append(run)
    cases: dict[str, dict[str, Any]] = defaultdict(dict)
    for (case, tool), group in grouped.items():
        quiet = [run for run in group if not run.disturbed]
        seconds = [run.seconds for run in quiet or group]
        cases[case][tool] = {"median": statistics.median(seconds), "seconds": seconds, "disturbed": not quiet}
        for name in ("cpu_seconds", "uplink_bytes"):
            if counts := [getattr(run, name) for run in quiet or group if getattr(run, name)]:
                medians = {key: round(statistics.median(c[key] for c in counts), 2) for key in counts[0]}
                cases[case][tool][name] = medians

    def ratio(name: str, base_case: str, base_tool: str) -> float | None:
        if (name, "kdeploy") not in grouped or (base_case, base_tool) not in grouped:
            return None
        return float(round(cases[name]["kdeploy"]["median"] / cases[base_case][base_tool]["median"], 3))

    return {
        "ratios": {name: ratio(name, case, tool) for name, (case, tool, _) in RATIOS.items()},
        "ratios_to_baseline": {
            case: ratio(case, case, "baseline") for case, tools in cases.items() if "baseline" in tools
        },
        "targets": {name: target for name, (_, _, target) in RATIOS.items()},
        "cases": dict(cases),
        "runs": [asdict(run) for run in runs],
    }


def as_text(document: dict[str, Any]) -> str:
    rows: list[tuple[str, ...]] = [("CASE", "KDEPLOY", "KUBEADM OR RKE", "RATIO", "TARGET")]
    for case, tools in document["cases"].items():
        ratio, target = document["ratios"].get(case), document["targets"].get(case)
        verdict = f"{target}: {'met' if ratio <= target else 'missed'}" if ratio and target else ""
        peer = _figure(tools.get("kubeadm") or tools.get("rke"))
        rows.append((case, _figure(tools.get("kdeploy")), peer, f"{ratio:.3f}" if ratio else "", verdict))
    return "\n\n".join(
        table(part) for part in (rows, _uplink(document), _beside_baseline(document)) if len(part) > 1
    )


def _uplink(document: dict[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("OVER THE UPLINK", "MB", "COPIES OF EACH IMAGE")]
    for tool, found in document["cases"].get("fresh_uplink", {}).items():
        crossed, one_copy = found["uplink_bytes"]["crossed"], found["uplink_bytes"]["one_copy"]
        rows.append((tool, f"{crossed / 1e6:.0f}", f"{crossed / one_copy:.2f}"))
    return rows


def _beside_baseline(document: dict[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("CASE", "KDEPLOY", "BASELINE", "RATIO")]
    for case, ratio in document["ratios_to_baseline"].items():
        figures = (_figure(document["cases"][case].get(tool)) for tool in ("kdeploy", "baseline"))
        rows.append((case, *figures, f"{ratio:.3f}" if ratio else ""))
    return rows


def _figure(found: dict[str, Any] | None) -> str:
    if not found:
        return ""
    seconds, kind = found["seconds"], "disturbed " * found["disturbed"]
    return f"{found['median']:.2f} s ({min(seconds):.2f} to {max(seconds):.2f}, {kind}runs: {len(seconds)})"

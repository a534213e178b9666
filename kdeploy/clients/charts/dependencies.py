"""Gets the subcharts that a chart's folder lacks, in the versions that its Chart.lock names.

It does what `helm dependency build` does, and writes nothing into the folder.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kdeploy.clients.charts import sources
from kdeploy.config import ClusterConfig
from kdeploy.config.charts import OCI, Chart
from kdeploy.support.errors import InputError
from kdeploy.support.text_files import UnreadableError, read_text_file
from kdeploy.support.yaml_reader.values import load_as_text

_LOCAL = "file://"
_EXACT_VERSION = re.compile(r"v?\d+\.\d+\.\d+(?:[-+][\w.+-]*)?")


@dataclass(frozen=True)
class _Dependency:
    name: str
    repository: str
    version: str


def files_for(config: ClusterConfig, chart: Chart) -> dict[str, bytes]:
    """Return the files of the missing subcharts, by their path in the chart's package."""
    files: dict[str, bytes] = {}
    for path, source in _missing(chart):
        if isinstance(source, Path):
            files |= sources.files_in(source, path)
        else:
            files[f"{path}.tgz"] = sources.archive_of(config, source)
    return files


def downloads(config: ClusterConfig) -> list[Chart]:
    """Return every chart and subchart that comes from a repository or a registry."""
    subcharts = (source for chart in config.charts for _, source in _missing(chart))
    return [chart for chart in (*config.charts, *subcharts) if isinstance(chart, Chart) and chart.is_remote]


def _missing(chart: Chart) -> Iterator[tuple[str, Chart | Path]]:
    """Yield each subchart that a folder lacks: its path in the package, and where it comes from."""
    folder = chart.path
    if not (folder and folder.is_dir()):
        return
    for wanted in _listed(chart, folder / "Chart.yaml"):
        if not wanted.repository or _is_in(folder / "charts", wanted.name):
            continue
        locked = _locked(chart, folder / "Chart.lock", wanted)
        path = f"chart/charts/{locked.name}-{locked.version}"
        if not locked.repository.startswith(_LOCAL):
            yield path, _as_chart(chart, locked)
        elif ((source := folder / locked.repository.removeprefix(_LOCAL)) / "Chart.yaml").is_file():
            yield path, source
        else:
            raise sources.chart_error(chart, f"there is no chart at {source}", "Correct it in Chart.yaml.")


def _is_in(folder: Path, name: str) -> bool:
    """Return whether a `charts/` folder has this subchart, as an archive or as a folder of any name."""
    archive = re.compile(rf"{re.escape(name)}(-v?\d.*)?\.tgz")
    return any(archive.fullmatch(path.name) for path in folder.glob("*.tgz")) or any(
        _read(path).get("name") == name for path in folder.glob("*/Chart.yaml")
    )


def _locked(chart: Chart, lock: Path, wanted: _Dependency) -> _Dependency:
    """Return the entry of Chart.lock for a dependency."""
    for entry in _listed(chart, lock) if lock.exists() else ():
        fits = entry.version == wanted.version or not _EXACT_VERSION.fullmatch(wanted.version)
        # Chart.yaml may call a repository by a name that only its author's Helm knows.
        is_same_source = entry.repository == wanted.repository or "://" not in wanted.repository
        if entry.name == wanted.name and fits and is_same_source:
            return entry
    cause = f"the dependency {wanted.name} {wanted.version} is neither in the chart's `charts` folder nor in Chart.lock"
    raise sources.chart_error(chart, cause, f"Run `helm dependency update` in {lock.parent}.")


def _as_chart(parent: Chart, locked: _Dependency) -> Chart:
    """Describe a subchart as an entry of `charts` would, so that it is downloaded and cached in the same way."""
    is_oci = locked.repository.startswith(OCI)
    return Chart.model_construct(
        name=f"{parent.name}'s subchart {locked.name}",
        chart=f"{locked.repository.rstrip('/')}/{locked.name}" if is_oci else locked.name,
        repository=None if is_oci else locked.repository,
        version=locked.version,
    )


def _listed(chart: Chart, path: Path) -> list[_Dependency]:
    """Read the `dependencies` of a Chart.yaml or a Chart.lock."""
    try:
        return [
            _Dependency(entry["name"], entry.get("repository") or "", entry.get("version") or "")
            for entry in _read(path).get("dependencies") or ()
        ]
    except (KeyError, TypeError, AttributeError):
        raise sources.chart_error(chart, f"{path} has a dependency with no name", "Correct it.") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        fields = load_as_text(read_text_file(path))
    except UnreadableError as error:
        remedy = "Correct that file. Nothing was changed."
        raise InputError(f"{path} {error}", code="bad_chart", remedy=remedy) from None
    return fields if isinstance(fields, dict) else {}

"""Makes releases of the cluster file's `charts`: each with its chart, its dependencies and its values."""

from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from kdeploy.clients.charts import dependencies, sources
from kdeploy.config import ClusterConfig
from kdeploy.config.charts import Chart
from kdeploy.config.secret_keys import secrets_among_values
from kdeploy.desired.model import merged
from kdeploy.model.charts import HelmRelease
from kdeploy.model.objects import Json
from kdeploy.support import parallel
from kdeploy.support.errors import InputError
from kdeploy.support.text_files import UnreadableError, read_text_file
from kdeploy.support.yaml_reader import tree
from kdeploy.support.yaml_reader.values import GENEROUS, as_kubectl_reads


def load(config: ClusterConfig) -> tuple[HelmRelease, ...]:
    """Fetch every chart, and return the releases in the cluster file's order, with the network plugin first."""

    def release(chart: Chart) -> HelmRelease:
        secrets: list[str] = []
        from_files = tuple(document for path in chart.values_files for document in _read_values(chart, path))
        values: Json = reduce(merged, (*from_files, _reveal_secrets(chart.values, secrets)), {})
        package = sources.load_package(config, chart)
        return HelmRelease(
            chart.namespace,
            chart.name,
            replace(package, files={**package.files, **dependencies.files_for(config, chart)}),
            values,
            tuple(dict.fromkeys((*secrets, *secrets_among_values(values)))),
            chart.timeout or config.timeouts.addons,
            is_network=chart.name == config.network.chart,
            namespace_labels=chart.namespace_labels,
            file_values=from_files,
        )

    return tuple(sorted(parallel.each(release, config.charts, 4), key=lambda found: not found.is_network))


def _read_values(chart: Chart, path: Path) -> list[Json]:
    """Read each document of a values file. Nothing in it is a reference."""
    documents = []
    try:
        for root in tree.documents(read_text_file(path), GENEROUS):
            if not isinstance(values := as_kubectl_reads(root), dict | None):
                raise UnreadableError("must be a mapping of keys to values", root.line)
            documents.append(values or {})
    except UnreadableError as error:
        place = f"{path}, line {error.line}," if error.line else path
        raise InputError(
            f"the values of {chart.name}: {place} {error}",
            code="bad_chart",
            remedy="Correct that file, or its path in `values_files`. Nothing was changed.",
        ) from None
    return documents


def _reveal_secrets(value: Any, secrets: list[str]) -> Any:
    """Return the values with each secret as plain text, and append those texts to `secrets`."""
    if isinstance(value, SecretStr):
        secrets.append(value.get_secret_value())
        return secrets[-1]
    if isinstance(value, dict):
        return {key: _reveal_secrets(item, secrets) for key, item in value.items()}
    return [_reveal_secrets(item, secrets) for item in value] if isinstance(value, list) else value

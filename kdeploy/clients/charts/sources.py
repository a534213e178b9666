"""Gets charts on the operator's machine: from a folder, an archive, a repository or an OCI registry."""

import hashlib
import io
import json
import tarfile
import zlib
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import urljoin, urlsplit

from kdeploy.clients.registry import sources
from kdeploy.config import ClusterConfig
from kdeploy.config.charts import OCI, Chart
from kdeploy.desired.objects import manifests
from kdeploy.desired.setups.runtime import authorities
from kdeploy.model.charts import Package
from kdeploy.support.errors import InputError, KdeployError, TransientError, some
from kdeploy.support.image_reference import ImageReference
from kdeploy.support.text_files import UnreadableError
from kdeploy.support.yaml_reader.values import load_as_text

if TYPE_CHECKING:
    from kdeploy.clients.registry.client import Repository

_CHART_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
_MAX_INDEX_BYTES = 200 * 10**6


def cache_name(chart: Chart) -> str:
    """Return a chart's file name in the download cache.

    A published version does not change, so it is downloaded once.
    """
    source = json.dumps([manifests.shown_url(chart.repository or ""), chart.chart, chart.version])
    return f"chart-{hashlib.sha256(source.encode()).hexdigest()}.tgz"


def archive_of(config: ClusterConfig, chart: Chart) -> bytes:
    """Return a remote chart's archive from the cache, or download, verify and cache it."""
    cached = manifests.cached(cache_name(chart))
    if cached and chart.sha256 in (None, hashlib.sha256(cached).hexdigest()):
        return cached
    content = _download_from_repository(chart) if chart.repository else _download_from_registry(config, chart)
    _from_archive(chart, content)
    with suppress(OSError):
        manifests.store(cache_name(chart), content)
    return content


def load_package(config: ClusterConfig, chart: Chart) -> Package:
    """Load a chart from wherever it is, and check that it has the configured version."""
    try:
        if not chart.path:
            package = _from_archive(chart, archive_of(config, chart))
        elif chart.path.is_dir():
            package = _from_folder(chart, chart.path)
        else:
            package = _from_archive(chart, chart.path.read_bytes())
    except OSError as error:
        raise chart_error(
            chart,
            f"{error.filename}: {error.strerror}",
            "Correct `chart`. If it is a chart's name and not a path, also set `repository`.",
        ) from None
    if chart.version and chart.version.removeprefix("v") != package.version.removeprefix("v"):
        raise chart_error(
            chart, f"its version is {package.version}, not {chart.version}", "Correct `version`."
        )
    return package


def _from_folder(chart: Chart, folder: Path) -> Package:
    if chart.sha256:
        raise chart_error(chart, f"{folder} is a folder, which has no checksum", "Remove `sha256`.")
    description = (folder / "Chart.yaml").read_bytes()
    return _build_package(chart, description, dict(files_in(folder, "chart")))


def files_in(folder: Path, name: str) -> list[tuple[str, bytes]]:
    """Return each file below a folder, with its path under `name`. Symlinks are followed, as Helm does."""
    files = []
    for path in sorted(folder.iterdir()):
        if path.is_dir() and path.name != ".git":
            files += files_in(path, f"{name}/{path.name}")
        elif path.is_file():
            files.append((f"{name}/{path.name}", path.read_bytes()))
    return files


def _from_archive(chart: Chart, content: bytes) -> Package:
    """Verify a chart archive's checksum, and return it as a package."""
    manifests.verified(content, chart.sha256, f"the chart of {chart.name}")
    try:
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:gz") as archive:
            member = next(entry for entry in archive if entry.name.partition("/")[2] == "Chart.yaml")
            description = (archive.extractfile(member) or io.BytesIO()).read()
    except (tarfile.TarError, StopIteration, EOFError, OSError, zlib.error):
        raise chart_error(
            chart,
            "it is not a chart's archive",
            "Set `chart` to a folder, or to an archive that `helm package` has made.",
        ) from None
    return _build_package(chart, description, {"chart.tgz": content})


def _build_package(chart: Chart, description: bytes, files: dict[str, bytes]) -> Package:
    """Build a package with the name and version from its Chart.yaml."""
    try:
        fields = load_as_text(description)
        return Package(str(fields["name"]), str(fields["version"]), files)
    except (UnreadableError, KeyError, TypeError):
        raise chart_error(
            chart, "its Chart.yaml does not give a name and a version", "Correct that file."
        ) from None


def _download_from_repository(chart: Chart) -> bytes:
    """Download a chart from a Helm repository, by way of its index."""
    base = f"{str(chart.repository).rstrip('/')}/"
    login = (chart.user or "", chart.password.get_secret_value()) if chart.password else None
    index = manifests.download(f"{base}index.yaml", login=login, limit=_MAX_INDEX_BYTES)
    try:
        offered = {
            str(e["version"]).removeprefix("v"): e for e in load_as_text(index)["entries"][chart.chart]
        }
        if not (entry := offered.get(str(chart.version).removeprefix("v"))):
            cause = f"its repository has no version {chart.version}, only {some(list(offered))}"
            raise chart_error(chart, cause, "Correct `version`.")
        url = urljoin(base, entry["urls"][0])
    except (UnreadableError, KeyError, TypeError, IndexError):
        raise chart_error(
            chart, f"its repository lists no chart {chart.chart}", "Correct `chart` or `repository`."
        ) from None
    if url.startswith(OCI):
        raise chart_error(
            chart, f"its repository points to {url}", "Set `chart` to that URL, without its tag."
        )
    # The login is the repository's, and an index may point to any server.
    content = manifests.download(url, login=login if urlsplit(url)[:2] == urlsplit(base)[:2] else None)
    return manifests.verified(content, entry.get("digest") or None, manifests.shown_url(url))


def _download_from_registry(config: ClusterConfig, chart: Chart) -> bytes:
    """Download a chart from an OCI registry, trying its mirrors first."""
    from kdeploy.clients.registry.client import Repository  # which loads requests

    # A tag cannot hold a plus, so Helm writes an underscore.
    reference = replace(
        ImageReference.parse(chart.chart.removeprefix(OCI)), tag=str(chart.version).replace("+", "_")
    )
    login_for, failures = partial(sources.login, config), []
    for source in sources.sources(config, reference):
        login, ca_certificate = sources.login(config, source), authorities(config).get(source.registry)
        try:
            repository = Repository(source, login, ca_certificate, config.timeouts.pull, login_for)
            with closing(repository):
                return _chart_layer(chart, repository)
        except KdeployError as error:
            failures.append(error)
    failure = sources.every_source_failed(failures)
    if not isinstance(failure, TransientError) and "HTTP 404" in failure.message:
        raise chart_error(
            chart, f"its registry has no version {chart.version}", "Correct `chart` or `version`."
        )
    raise failure


def _chart_layer(chart: Chart, repository: "Repository") -> bytes:
    """Download the layer of an OCI artifact that holds the chart."""
    try:
        [layer] = (
            layer
            for layer in json.loads(repository.manifest())["layers"]
            if layer["mediaType"] == _CHART_LAYER
        )
        digest, size = layer["digest"], layer["size"]
    except (ValueError, KeyError, TypeError):
        raise chart_error(chart, f"{repository.image} is not a chart", "Correct `chart`.") from None
    with TemporaryDirectory() as folder:
        repository.download(digest, size, Path(folder, "chart"))
        return Path(folder, "chart").read_bytes()


def chart_error(chart: Chart, cause: str, remedy: str) -> InputError:
    return InputError(
        f"the chart of {chart.name}: {cause}", code="bad_chart", remedy=f"{remedy} Nothing was changed."
    )

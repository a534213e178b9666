"""`images list`, `save` and `load`."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from kdeploy import catalogue
from kdeploy.clients.charts import dependencies, sources
from kdeploy.clients.charts import releases as chart_releases
from kdeploy.config import ClusterConfig, Node, Role
from kdeploy.desired.addons.builtin import addon_images
from kdeploy.desired.inputs import images_for
from kdeploy.desired.node import docker_images
from kdeploy.desired.objects import manifests
from kdeploy.desired.setups.runtime import system_pod_images
from kdeploy.engine.execution import run_plan
from kdeploy.engine.root_access import install_helpers, start_helpers
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading
from kdeploy.features.airgap.chart_images import rendered_images
from kdeploy.features.airgap.download import Downloader
from kdeploy.model.bundle import CATALOGUE, CHECKSUM, Bundle, BundledImage, Catalogue, pack
from kdeploy.model.events import Notice
from kdeploy.model.observed import HostSeen
from kdeploy.model.results import Result
from kdeploy.plan import images, versions
from kdeploy.plan.graph import Graph, Plan
from kdeploy.state.store import Store
from kdeploy.steps.context import HostContext
from kdeploy.steps.control import Control
from kdeploy.support import parallel
from kdeploy.support.errors import InputError, KdeployError
from kdeploy.support.image_reference import ImageReference, is_listed
from kdeploy.support.output_files import OutputKind, tar_starts_with
from kdeploy.support.tar_stream import Archive

_PARALLEL_DOWNLOADS = 4
_BUNDLE_FILE = OutputKind("an image bundle", lambda path: tar_starts_with(path, CATALOGUE, CHECKSUM))


def _versions_to_run(options: RunOptions) -> tuple[catalogue.Version, list[str]]:
    """Return the Kubernetes version that `up` would run, and the etcd images that it may need on the way."""
    store, config = Store(options.files.state, options.passphrase), options.config
    store.load()
    state = store.state
    running = catalogue.resolve(state.kubernetes_version) if state else catalogue.default_version()
    version = versions.wanted(config.kubernetes_version, running)
    pinned = catalogue.etcd_series(version)
    current = state.etcd_series if state else pinned
    etcd = (images_for(config, version, series)["etcd"] for series in (current, max(current, pinned)))
    return version, [] if config.services.etcd.external_urls else list(dict.fromkeys(etcd))


def open_bundle(path: Path) -> Bundle:
    """Open a bundle, and copy its manifests and charts to the cache, where `up` looks before it downloads."""
    bundle = Bundle(path)
    for content in bundle.manifests():
        manifests.remember(content)
    for name, content in bundle.charts().items():
        manifests.store(name, content)
    return bundle


def needed(options: RunOptions) -> dict[str, bool]:
    """Return every image that a node of any role may need, and for each whether pods run it."""
    config, (version, etcd) = options.config, _versions_to_run(options)
    references = images_for(config, version)
    for_docker = [r for role in Role for r in _for_docker(config, references, etcd, frozenset({role}))]
    for_pods = [*system_pod_images(config, references, frozenset(Role)), *addon_images(config, version)]
    for_pods += [image for chart in config.charts for image in chart.images]
    return dict.fromkeys(for_docker, False) | {str(ImageReference.parse(r)): True for r in for_pods}


def save(options: RunOptions, path: Path, platforms: Sequence[str], extra: Sequence[str]) -> str:
    """Download the needed images, manifests and charts into a bundle, and return its SHA-256."""
    wanted = _loadable(needed(options)) | {_parse_reference(text): True for text in extra}
    _BUNDLE_FILE.check(path)
    if not (options.config.kubernetes_version or options.files.state.exists()):
        Control(options.config, options.listener).warn(
            f"this bundle is for a new cluster with Kubernetes {catalogue.default_version()}; for an existing "
            "cluster, set `kubernetes_version`, or run this command where the cluster's state file is"
        )
    with TemporaryDirectory(
        dir=path.resolve().parent, prefix=f".{path.name}.", ignore_cleanup_errors=True
    ) as folder:
        downloader, draft = Downloader(options.config, platforms, Path(folder)), Path(folder, "bundle")
        wanted |= dict.fromkeys(_chart_images(options, Path(folder)), True)
        contents = _download(options, downloader, wanted)
        checksum = _write(
            pack(contents, {digest: downloader.path(digest) for digest in contents.digests}), draft
        )
        _BUNDLE_FILE.check(path)
        draft.replace(path.resolve())
    return checksum


def load(options: RunOptions) -> Result:
    """Give each host the images that its roles need and it lacks."""
    with reading(options, "images load") as session:
        pool, nodes = session.pool, options.config.nodes
        install_helpers(pool, start_helpers(pool, nodes))
        sightings = pool.observe(nodes)
        reached = [
            (node, seen) for node, seen in zip(nodes, sightings, strict=True) if isinstance(seen, HostSeen)
        ]
        plan = _plan_loads(session, reached)
        context = HostContext(
            session.config, session.control, {node.name: pool.host(node) for node in nodes}, (), pool.images
        )
        return run_plan(context, plan).require(
            *(seen for seen in sightings if isinstance(seen, KdeployError))
        )


def _plan_loads(session: Session, reached: Sequence[tuple[Node, HostSeen]]) -> Plan:
    config, bundle, (version, etcd) = session.config, session.bundle, _versions_to_run(session)
    assert bundle
    graph, references, absent = Graph(), images_for(config, version), set()
    for node, seen in reached:
        through_docker = [r for r in system_pod_images(config, references, node.roles) if "@" not in r]
        wanted = [*_for_docker(config, references, etcd, node.roles), *through_docker]
        absent |= {image for image in wanted if image not in bundle and not is_listed(image, seen.images)}
        images.load(graph, node.name, seen, wanted, bundle, isolated=True)
        images.load_for_pods(
            graph, node.name, seen, through_docker, bundle, session.pool.paths, isolated=True
        )
    if absent:
        session.control.warn(f"these images are not in {bundle.path}: {', '.join(sorted(absent))}")
    return graph.finish()


def _for_docker(
    config: ClusterConfig, references: dict[str, str], etcd: list[str], roles: frozenset[Role]
) -> list[str]:
    """Return the images that Docker needs on a node with these roles."""
    others = [image for image in docker_images(config, references, roles) if image != references["etcd"]]
    return others + (etcd if Role.ETCD in roles else [])


def _loadable(wanted: dict[str, bool]) -> dict[str, bool]:
    """Return `wanted`, after refusing any image for Docker that is pinned by digest."""
    if pinned := [r for r, for_pods in wanted.items() if not for_pods and ImageReference.parse(r).digest]:
        raise InputError(
            "these images are pinned by digest, and Docker cannot find an image from a bundle by its digest: "
            f"{', '.join(pinned)}",
            remedy="Under `system_images`, give each of them a tag and no digest.",
        )
    return wanted


def _chart_images(options: RunOptions, blobs: Path) -> list[str]:
    """Return the images that the charts name once they are rendered."""
    if not (config := options.config).charts:
        return []
    version, retry = _versions_to_run(options)[0], Control(config, options.listener).retry
    releases, image = retry(lambda: chart_releases.load(config)), images_for(config, version)["helm"]
    return retry(lambda: rendered_images(config, releases, image, str(version), blobs))


def _download(options: RunOptions, downloader: Downloader, wanted: dict[str, bool]) -> Catalogue:
    """Download the images, manifests and charts, and return the bundle's catalogue."""
    control = Control(options.config, options.listener)

    def fetch(reference: str) -> BundledImage:
        image = control.retry(lambda: downloader.fetch(reference, for_pods=wanted[reference]))
        control.emit(Notice(f"fetched {reference}"))
        return image

    texts = tuple(downloader.keep(content) for content in manifests.needed(options.config).values())
    fetched = dict(zip(wanted, parallel.each(fetch, wanted, _PARALLEL_DOWNLOADS), strict=True))
    charts = {
        sources.cache_name(chart): downloader.keep(sources.archive_of(options.config, chart))
        for chart in dependencies.downloads(options.config)
    }
    return Catalogue(
        kubernetes_version=str(_versions_to_run(options)[0]), images=fetched, manifests=texts, charts=charts
    )


def _write(archive: Archive, path: Path) -> str:
    """Write an archive to disk, and return its SHA-256."""
    checksum = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in archive.chunks():
            checksum.update(chunk)
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
    return checksum.hexdigest()


def _parse_reference(text: str) -> str:
    """Validate an image's name from the command line, and return it in full."""
    if not re.fullmatch(r"[a-z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?", text, re.ASCII):
        raise InputError(f"{text!r} is not an image's name", remedy="Write it as `registry/path:tag`.")
    return str(ImageReference.parse(text))

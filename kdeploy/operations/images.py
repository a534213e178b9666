"""`images list`, `save` and `load`."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from kdeploy import catalogue, parallel
from kdeploy.addons import manifests
from kdeploy.addons.builtin import addon_images
from kdeploy.config import Node, Role
from kdeploy.desired.inputs import images_for
from kdeploy.desired.runtime import system_pod_images
from kdeploy.errors import InputError, KdeployError
from kdeploy.events import Notice
from kdeploy.image_reference import ImageReference
from kdeploy.observed import HostSeen
from kdeploy.operations import bundled
from kdeploy.operations.session import Workspace, reading
from kdeploy.plan import versions
from kdeploy.plan.graph import Graph, Step
from kdeploy.registry.bundle import Bundle, BundledImage, Catalogue, pack
from kdeploy.registry.download import Downloader
from kdeploy.results import Result
from kdeploy.runner.control import Control
from kdeploy.runner.graph_run import GraphRun, combine
from kdeploy.state.store import Store
from kdeploy.steps.bundles import LoadImages, LoadPodImages, load

_DOWNLOADS = 4
_EVERY_NODE = ("helper", "kubelet", "kube_proxy", "cni_plugins")
_CONTROL_PLANE = ("kube_apiserver", "kube_controller_manager", "kube_scheduler")


def _release_of(workspace: Workspace) -> tuple[catalogue.Version, list[str]]:
    """The version that `up` would run, and the etcd images that it may need on the way."""
    store, config = Store(workspace.files.state, workspace.passphrase), workspace.config
    store.load()
    state = store.state
    running = catalogue.resolve(state.kubernetes_version) if state else catalogue.default_version()
    version = versions.wanted(config.kubernetes_version, running)
    pinned = catalogue.etcd_series(version)
    current = state.etcd_series if state else pinned
    etcd = (images_for(config, version, series)["etcd"] for series in (current, max(current, pinned)))
    return version, [] if config.services.etcd.external_urls else list(dict.fromkeys(etcd))


def needed(workspace: Workspace) -> dict[str, bool]:
    """Every image, for any role that a node may get, and whether pods run it."""
    config, (version, etcd) = workspace.config, _release_of(workspace)
    references = images_for(config, version)
    for_docker = [*(references[key] for key in (*_EVERY_NODE, *_CONTROL_PLANE, "api_proxy")), *etcd]
    for_pods = [*system_pod_images(config, references, frozenset(Role)), *addon_images(config, version)]
    return dict.fromkeys(for_docker, False) | {str(ImageReference.parse(r)): True for r in for_pods}


def save(workspace: Workspace, path: Path, platforms: Sequence[str], extra: Sequence[str]) -> str:
    """Returns the file's SHA-256."""
    config, version = workspace.config, _release_of(workspace)[0]
    control = Control(config, workspace.listener)
    wanted = needed(workspace)
    if pinned := [r for r, for_pods in wanted.items() if not for_pods and ImageReference.parse(r).digest]:
        raise InputError(
            f"Docker cannot find a loaded image by its digest: {', '.join(pinned)}",
            remedy="Name it by its tag alone under `system_images`.",
        )
    wanted |= {_reference(text): True for text in extra}
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path} is not a place for a file", remedy="Name a file in a folder that exists.")
    if path.exists():
        _require_bundle(path)

    with TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.", ignore_cleanup_errors=True) as folder:
        downloader = Downloader(config, platforms, Path(folder))

        def fetch(reference: str) -> BundledImage:
            image = control.retry(lambda: downloader.fetch(reference, for_pods=wanted[reference]))
            control.emit(Notice(f"fetched {reference}"))
            return image

        texts = tuple(downloader.keep(content) for content in manifests.needed(config).values())
        images = dict(zip(wanted, parallel.each(fetch, wanted, _DOWNLOADS), strict=True))
        digests = {*texts, *(image.root for image in images.values())}
        for variant in (variant for image in images.values() for variant in image.variants.values()):
            digests |= {variant.manifest, variant.config, *variant.layers}
        contents = Catalogue(kubernetes_version=str(version), images=images, manifests=texts)
        draft, checksum = Path(folder, "bundle"), hashlib.sha256()
        with draft.open("wb") as file:
            for chunk in pack(
                contents, {digest: downloader.path(digest) for digest in sorted(digests)}
            ).chunks():
                checksum.update(chunk)
                file.write(chunk)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    return checksum.hexdigest()


def open_bundle(path: Path) -> Bundle:
    """Its add-on manifests go into the cache, where `up` looks before it downloads."""
    bundle = Bundle(path)
    for content in bundle.manifests():
        manifests.remember(content)
    return bundle


def send(workspace: Workspace) -> Result:
    """Gives each host what its roles need and it lacks."""
    config, bundle = workspace.config, workspace.bundle
    assert bundle
    version, etcd = _release_of(workspace)
    references = images_for(config, version)
    with reading(workspace, "images load") as session:
        fleet, nodes = session.fleet, config.nodes
        fleet.install_helper(fleet.connect(nodes))
        hosts = {node.name: fleet.host(node) for node in nodes}
        graph, errors, absent = Graph(), [], set()
        for node, seen in zip(nodes, fleet.observe(nodes), strict=True):
            if not isinstance(seen, HostSeen):
                errors.append(seen)
                continue
            through_docker = [r for r in system_pod_images(config, references, node.roles) if "@" not in r]
            lacking = [
                r for r in (*for_roles(node, references, etcd), *through_docker) if r not in seen.images
            ]
            absent |= {reference for reference in lacking if reference not in bundle}
            if held := [reference for reference in lacking if reference in bundle]:
                action = bundled.docker_load(bundle, seen, held)
                graph.add(node.name, action, bundled.short_names(held), isolated=True)
            if pods := bundled.pod_load(session, bundle, hosts[node.name], seen, through_docker):
                graph.add(node.name, pods, bundled.short_names(pods.references), isolated=True)
        if absent:
            session.control.warn(f"not in {bundle.path}: {', '.join(sorted(absent))}")

        def perform(step: Step) -> None:
            assert step.node and isinstance(step.action, LoadImages | LoadPodImages)
            load(hosts[step.node], step.action, config.timeouts.pull)

        outcome = GraphRun(graph.finish(), perform, session.control, config.concurrency, ()).run()
        result = Result(outcome.steps)
        if errors := [*errors, *outcome.errors]:
            failed = tuple(sorted({error.node for error in errors if error.node}))
            raise replace(result, failed_nodes=failed).failing(combine(errors))
        return result


def for_roles(node: Node, references: dict[str, str], etcd: Sequence[str]) -> list[str]:
    """What a node's Docker runs."""
    keys = [*_EVERY_NODE, *(_CONTROL_PLANE if Role.CONTROLPLANE in node.roles else ["api_proxy"])]
    return [*(references[key] for key in keys), *(etcd if Role.ETCD in node.roles else ())]


def _reference(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?", text, re.ASCII):
        raise InputError(f"{text!r} is not an image's name", remedy="Write it as `registry/path:tag`.")
    return str(ImageReference.parse(text))


def _require_bundle(path: Path) -> None:
    try:
        Bundle(path)
    except KdeployError:
        raise InputError(
            f"{path} exists and is no bundle", remedy="Name another file, or delete it."
        ) from None

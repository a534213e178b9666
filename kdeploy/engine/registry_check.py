"""The `registry` check: each host's Docker tries the registries of the images that the host lacks."""

from collections.abc import Iterator, Sequence

from kdeploy.clients.registry import sources
from kdeploy.desired.addons.builtin import addon_images
from kdeploy.desired.inputs import images_for
from kdeploy.desired.node import docker_images
from kdeploy.desired.setups.runtime import authorities, system_pod_images
from kdeploy.engine.session import Session
from kdeploy.model.bundle import runtime_name
from kdeploy.model.findings import REGISTRY, Finding
from kdeploy.observe.preflight.fitness import DockerSeen
from kdeploy.observe.preflight.subject import Subject
from kdeploy.support import parallel
from kdeploy.support.image_reference import ImageReference, is_listed

_REMEDY = (
    "Give the host network access to the registry, or set `proxy`, `private_registries` or `registry_mirrors`. "
    "For an air-gapped (offline) install, run `kdeploy images load` first, or use `kdeploy up --bundle`."
)
_FROM_THE_CLUSTER = (
    "The host can take the cluster's own images from the control plane, but not the images of your pods."
)


def unreachable_registries(session: Session, subjects: Sequence[Subject]) -> list[Finding]:
    """Return a finding for each registry that a host needs and cannot reach."""
    if not subjects:
        return []
    config, version, state = session.config, subjects[0].version, session.store.state
    references = images_for(config, version, state.etcd_series if state else None)
    addons = addon_images(config, version)

    def judge(subject: Subject) -> list[Finding]:
        pods = system_pod_images(config, references, subject.node.roles)
        for_docker = [*docker_images(config, references, subject.node.roles), *pods]
        # What the pod runtime holds already, and whether it has a proxy of its own, cannot be seen from here.
        for_pods = [] if subject.host.is_ours or subject.lacks_proxy else addons
        return list(_findings(session, subject, [*for_docker, *for_pods]))

    return [finding for found in parallel.each(judge, subjects, config.concurrency) for finding in found]


def _findings(session: Session, subject: Subject, needed: Sequence[str]) -> Iterator[Finding]:
    """Try the registries of those `needed` images that one host lacks, and yield each failure."""
    if not isinstance(docker := subject.host.docker, DockerSeen):
        return
    waiting, bundle = subject.facts.waiting_images, session.bundle or ()
    lacking = [
        r for r in needed if not (is_listed(r, docker.images) or runtime_name(r) in waiting or r in bundle)
    ]
    by_registry = {image.registry: image for image in map(ImageReference.parse, lacking)}
    host, trusted_later = session.pool.host(subject.node), authorities(session.config)

    def obstacle(image: ImageReference) -> str | None:
        cause = None
        for source in sources.sources(session.config, image):
            cause = host.docker.registry_obstacle(source)
            if not cause or ("x509" in cause and source.registry in trusted_later):
                return None
        return cause

    for registry, cause in zip(by_registry, parallel.each(obstacle, by_registry.values()), strict=True):
        if not cause:
            continue
        message = f"it cannot reach {registry}: {cause}"
        from_there = (r for r in lacking if ImageReference.parse(r).registry == registry)
        if all(session.pool.images.is_in_cluster(host, reference) for reference in from_there):
            yield Finding(REGISTRY, subject.node.name, "warning", message, _FROM_THE_CLUSTER)
        else:
            remedy = (
                "Add the registry's CA certificate as `ca_cert` under `private_registries`."
                if "x509" in cause
                else _REMEDY
            )
            yield Finding(REGISTRY, subject.node.name, "error", message, remedy)

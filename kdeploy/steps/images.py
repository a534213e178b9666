"""Brings images to a host: from a registry, or from a bundle to its two stores."""

import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from shlex import quote
from weakref import WeakKeyDictionary

from kdeploy.clients import transfer
from kdeploy.clients.host import Host
from kdeploy.clients.registry import sources
from kdeploy.config import ClusterConfig
from kdeploy.desired.model import digest
from kdeploy.desired.setups import runtime
from kdeploy.desired.setups.runtime import DOCKER_AUTHORITIES, DOCKER_AUTHORITY, authorities
from kdeploy.model.bundle import Bundle, architecture_of, runtime_name
from kdeploy.model.events import Listener
from kdeploy.plan.actions import LoadImages, LoadPodImages, PullImages
from kdeploy.steps.context import Context, HostContext
from kdeploy.steps.control import StoppedError
from kdeploy.steps.pull_reporter import PullReporter
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.image_reference import ImageReference
from kdeploy.support.tar_stream import Archive, Member

# One unpacks while the next downloads. More could take the SSH session that renewing the lock needs.
_PULLS_AT_ONCE = 2
_UNTRUSTED_TOKEN_SERVICE = re.compile(r"failed to (?:authorize|fetch \w+ token).*(?:x509|failed to verify)")


@dataclass
class _RegistryHistory:
    """What this run has learnt about registries, as one host sees them."""

    bundle: Bundle | None = None
    trusted: set[str] = field(default_factory=set)
    troubled: set[str] = field(default_factory=set)
    refusals: dict[ImageReference, KdeployError] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


_history_by_host: WeakKeyDictionary[Host, _RegistryHistory] = WeakKeyDictionary()


def pull_images(context: Context, node: str, action: PullImages) -> None:
    """Pull images into a host's Docker, a few at a time."""

    def pull(reference: str) -> None:
        if context.control.stopping.is_set():
            raise StoppedError
        fetch(context.host(node), reference, context.config, context.control.emit)

    parallel.each(pull, action.references, _PULLS_AT_ONCE)


def prefer_bundle(host: Host, bundle: Bundle) -> None:
    """Make `fetch` load a host's images from a bundle, and pull only what the bundle lacks."""
    _history_by_host.setdefault(host, _RegistryHistory()).bundle = bundle


def fetch_if_missing(host: Host, reference: str, config: ClusterConfig, listener: Listener) -> None:
    """Fetch an image unless the host's Docker has it."""
    if not host.docker.has_image(reference):
        fetch(host, reference, config, listener)


def fetch(host: Host, reference: str, config: ClusterConfig, listener: Listener) -> None:
    """Bring an image to a host's Docker: from the bundle, or else from each mirror and then the registry.

    A source that has failed, other than by lacking an image, is tried last. `listener` hears how each pull goes.
    """
    image, history = ImageReference.parse(reference), _history_by_host.setdefault(host, _RegistryHistory())
    if history.bundle and reference in history.bundle:
        machine = host.ssh.run("uname -m", timeout=host.timeout).stdout.decode().strip()
        archive = history.bundle.for_docker([reference], architecture_of(machine))
        transfer.load_images(host, archive.chunks(), config.timeouts.pull)
        return
    # Docker finds a digest only under the name that it was pulled by.
    candidates = [image] if image.digest else sources.sources(config, image)
    failures = []
    for source in sorted(candidates, key=lambda source: _location(source, image) in history.troubled):
        if not (failure := history.refusals.get(source) or _pull(host, source, config, history, listener)):
            if source != image:
                _retag(host, source, image)
            return
        failures.append(failure)
        if not isinstance(failure, TransientError):
            history.refusals[source] = failure
        if not any(sign in failure.message.lower() for sign in ("not found", "manifest unknown")):
            history.troubled.add(_location(source, image))
    raise sources.every_source_failed(failures)


def _location(source: ImageReference, image: ImageReference) -> str:
    """Return a source's registry and path prefix, which its images share."""
    return source.name.removesuffix(image.repository)


def _pull(
    host: Host, source: ImageReference, config: ClusterConfig, history: _RegistryHistory, listener: Listener
) -> KdeployError | None:
    """Install a source's CA and pull from it. Return the registry's failure, and raise the host's own."""
    with history.lock:
        ca_certificate = authorities(config).get(source.registry)
        if ca_certificate and source.registry not in history.trusted:
            file = Member.of(f"{source.registry}/{DOCKER_AUTHORITY}", ca_certificate.encode())
            transfer.unpack(host, DOCKER_AUTHORITIES, Archive([file]).chunks(), host.timeout)
            history.trusted.add(source.registry)
    try:
        with PullReporter(host.name, str(source), listener) as reporter:
            _pull_with_login(host, source, config, ca_certificate, reporter)
    except KdeployError as error:
        if error.code != "image_pull":
            raise
        if "x509" in error.message:
            error.remedy = "Give the registry's authority as `ca_cert` under `private_registries`."
        return error
    return None


def _pull_with_login(
    host: Host,
    source: ImageReference,
    config: ClusterConfig,
    ca_certificate: str | None,
    reporter: PullReporter,
) -> None:
    """Pull, and if Docker distrusts the registry's token service despite `ca_cert`, fetch the token for it."""

    def pull(credentials: dict[str, str]) -> None:
        auth = credentials | {"serveraddress": source.registry} if credentials else None
        host.docker.pull(
            str(source), auth=auth, idle_timeout=config.timeouts.pull, on_progress=reporter.update
        )

    login = sources.login(config, source)
    try:
        pull({"username": login[0], "password": login[1]} if login else {})
    except KdeployError as error:
        if not (ca_certificate and _UNTRUSTED_TOKEN_SERVICE.search(error.message)):
            raise
        from kdeploy.clients.registry.host_tokens import fetch_token  # `requests` is slow to import

        pull({"registrytoken": fetch_token(host, source, login, ca_certificate)})


def _retag(host: Host, source: ImageReference, image: ImageReference) -> None:
    """Give an image that came from a mirror its original name."""
    host.docker.call(lambda client: client.tag(str(source), image.name, image.tag, force=True))
    host.docker.call(lambda client: client.remove_image(str(source), noprune=True))


def load_images(context: HostContext, node: str, action: LoadImages) -> None:
    """Load an archive of images into a host's Docker."""
    transfer.load_images(context.host(node), action.archive.chunks(), context.config.timeouts.pull)


def load_pod_images(context: HostContext, node: str, action: LoadPodImages) -> None:
    """Copy an archive of images to a host, and import it if the pod runtime is there to take it."""
    host, timeout = context.host(node), context.config.timeouts.pull
    names = "".join(f"{runtime_name(reference)}\n" for reference in action.references)
    images = Member(f"{digest(names)}.tar", action.archive.size, action.archive.chunks)
    # The list goes last, so an archive without one did not arrive whole.
    upload = Archive([images, Member.of(f"{digest(names)}.names", names.encode())])
    transfer.unpack(host, runtime.waiting_images(action.paths), upload.chunks(), timeout)
    if action.import_now:
        host.root.run(runtime.import_waiting_images(action.paths), timeout=timeout)


def offer_to_pods(host: Host | None, image: str) -> None:
    """Copy an image from Docker to the pod runtime, so that a pod can use it where no registry is in reach.

    A failure is ignored, because the runtime then pulls the image, and the pod's events tell if it cannot.
    """
    if host:
        with suppress(KdeployError):
            host.root.run(
                f"{runtime.CTR} images list --quiet | grep -qxF {quote(image)} "
                f"|| docker save {quote(image)} | {runtime.CTR} images import -"
            )

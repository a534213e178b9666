"""Has a host pull an image: from each mirror, and then from the registry itself."""

import re
import threading
from dataclasses import dataclass, field
from shlex import quote

from kdeploy.clients import transfer
from kdeploy.clients.host import Host
from kdeploy.clients.registry import sources
from kdeploy.config import ClusterConfig
from kdeploy.desired.setups.runtime import DOCKER_AUTHORITIES, DOCKER_AUTHORITY, authorities, pull_script
from kdeploy.model.events import Listener
from kdeploy.steps.pull_reporter import PullReporter
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.image_reference import ImageReference
from kdeploy.support.tar_stream import Archive, Member

_UNTRUSTED_TOKEN_SERVICE = re.compile(r"failed to (?:authorize|fetch \w+ token).*(?:x509|failed to verify)")


@dataclass
class _History:
    """What this run has learnt about registries, as one host sees them."""

    trusted: set[str] = field(default_factory=set)
    troubled: set[str] = field(default_factory=set)
    refusals: dict[ImageReference, KdeployError] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


class RegistryPuller:
    """Pulls images for the hosts of one run. `listener` hears how each pull goes."""

    def __init__(self, config: ClusterConfig, listener: Listener) -> None:
        self._config, self._listener = config, listener
        self._histories: dict[Host, _History] = {}

    def pull(self, host: Host, reference: str) -> None:
        """Pull an image into Docker. A source that has failed, other than by lacking an image, is tried last."""
        image, history = ImageReference.parse(reference), self._histories.setdefault(host, _History())
        # Docker finds a digest only under the name that it was pulled by.
        candidates = [image] if image.digest else sources.sources(self._config, image)
        failures = []
        for source in sorted(candidates, key=lambda source: _location(source, image) in history.troubled):
            if not (failure := history.refusals.get(source) or self._try(host, source, history)):
                if source != image:
                    _retag(host, source, image)
                return
            failures.append(failure)
            if not isinstance(failure, TransientError):
                history.refusals[source] = failure
            if not any(sign in failure.message.lower() for sign in ("not found", "manifest unknown")):
                history.troubled.add(_location(source, image))
        raise sources.every_source_failed(failures)

    def needs_login(self, reference: str) -> bool:
        """Whether cluster.yml has a login for an image's registry, or for one of its mirrors."""
        places = sources.sources(self._config, ImageReference.parse(reference))
        return any(sources.login(self._config, source) for source in places)

    def pull_for_pods(self, host: Host, reference: str) -> None:
        """Pull an image that needs no login into a host's pod runtime, which keeps its layers compressed."""
        seconds = self._config.timeouts.pull
        command = f"{host.root.in_helper()} timeout {seconds:.0f} sh -c {quote(pull_script(reference))}"
        with PullReporter(host.name, reference, self._listener):
            host.ssh.fence()
            result = host.ssh.run(command, timeout=seconds + host.timeout)
            if result.status:
                cause = result.stderr.strip().rpartition("\n")[2][-300:] or f"it took over {seconds:.0f} s"
                raise KdeployError(f"cannot pull {reference}: {cause}", code="image_pull", node=host.name)

    def _try(self, host: Host, source: ImageReference, history: _History) -> KdeployError | None:
        """Install a source's CA and pull from it. Return the registry's failure, and raise the host's own."""
        with history.lock:
            ca_certificate = authorities(self._config).get(source.registry)
            if ca_certificate and source.registry not in history.trusted:
                file = Member.of(f"{source.registry}/{DOCKER_AUTHORITY}", ca_certificate.encode())
                transfer.unpack(host, DOCKER_AUTHORITIES, Archive([file]).chunks(), host.timeout)
                history.trusted.add(source.registry)
        try:
            with PullReporter(host.name, str(source), self._listener) as reporter:
                _pull_with_login(host, source, self._config, ca_certificate, reporter)
        except KdeployError as error:
            if error.code != "image_pull":
                raise
            if "x509" in error.message:
                error.remedy = "Set the registry's CA certificate as `ca_cert` under `private_registries`."
            return error
        return None


def _location(source: ImageReference, image: ImageReference) -> str:
    """Return a source's registry and path prefix, which its images share."""
    return source.name.removesuffix(image.repository)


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

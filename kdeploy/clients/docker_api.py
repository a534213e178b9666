"""One host's Docker daemon through the docker SDK, with each way of failing told apart."""

import html
import http.client
import logging
import re
from collections.abc import Callable
from typing import Any, TypeVar

import docker
import requests
import urllib3
from docker import errors as sdk_errors
from docker.utils import version_lt

from kdeploy.clients.docker_errors import DockerConflictError, DockerNotFoundError
from kdeploy.clients.pull_meter import PullMeter
from kdeploy.clients.ssh import SshConnection, StreamClosedError, StreamTimeoutError
from kdeploy.clients.ssh.dial_stdio import DialStdioAdapter, RelayEndedError
from kdeploy.clients.ssh.sdk_internals import TunnelledClient
from kdeploy.support.errors import KdeployError, RateLimitedError, TransientError
from kdeploy.support.image_reference import ImageReference

NEWEST_API = "1.44"
"""Docker 25's version, and the oldest that Docker 29.0 accepts."""
_log = logging.getLogger(__name__)
_MAX_TIMEOUT_FACTOR = 16
_PING_SECONDS = 10

Value = TypeVar("Value")

_BROKEN_EXCHANGE = (
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
    sdk_errors.StreamParseError,
    StreamClosedError,
    StreamTimeoutError,
)
_STATUS = r"(?:http|status|status code|code)\b:? |: "
_PERMANENT_PULL_FAILURES = (
    (r"no space left|disk quota", "Free some space in Docker's data directory on the host."),
    (r"x509|unknown authority", "Make Docker on the host trust the registry's CA certificate."),
    (r"http response to https client", "Serve the registry over TLS, or list it in insecure-registries."),
    (r"no such host", "Check the registry's name, and the host's DNS and proxy settings."),
    (r"connection refused", "Check that the registry is running, and its port."),
    (
        rf"unauthorized|denied|forbidden|authentication required|no basic auth|(?:{_STATUS})40[13]\b",
        "Check the image's name, the credentials under private_registries, and any proxy in between.",
    ),
    (
        rf"manifest unknown|not found|no matching manifest|(?:{_STATUS})404\b",
        "Check the image's name and tag, and that the registry has it for this host's architecture.",
    ),
)
_RATE_LIMITED = re.compile(rf"toomanyrequests|(?:{_STATUS})429 ")
_REGISTRY_UNREACHABLE = re.compile(
    r"no such host|dial tcp|timeout|deadline exceeded|connection (refused|reset)|x509|response to https client",
    re.I,
)
_TRANSIENT_PULL_FAILURE = re.compile(
    rf"(?:{_STATUS})5\d\d\b|timeout|timed out|deadline exceeded|connection reset|\beof\b|broken pipe"
    r"|temporary failure|server misbehaving|service unavailable|bad gateway|context canceled"
)


class DockerApi:
    """One host's Docker daemon, for any number of threads. Three calls run at a time, and the others wait."""

    def __init__(self, connection: SshConnection, cli: str, socket_path: str, timeout: float) -> None:
        self._connection, self._node = connection, connection.target.name
        self._socket_path = socket_path
        self._first_limit = self._limit = timeout
        self._adapter = DialStdioAdapter(connection, f"LC_ALL=C exec {cli} system dial-stdio")
        self._version: str | None = None
        self._info: dict[str, Any] | None = None

    def connect(self) -> None:
        """Agree on an API version with the daemon, if that has not happened yet."""
        self.call(lambda _: None)

    def info(self) -> dict[str, Any]:
        """Ask the daemon for what `docker info` shows."""
        self._info = self.call(lambda client: dict(client.info()))
        return self._info

    def last_info(self) -> dict[str, Any]:
        """Return the last answer of `info`, if there is one, as the daemon is slow to give another."""
        return self._info or self.info()

    def call(self, action: Callable[[docker.APIClient], Value]) -> Value:
        """Run `action` with an SDK client, and turn its failures into kdeploy's errors.

        A streamed result must be read inside `action`. The timeout limits silence, not the whole call, and
        doubles after each time that the daemon proves slow but alive.
        """
        limit = self._limit
        _log.debug(
            "%s: Docker call in %s", self._node, getattr(action, "__qualname__", "").partition(".<")[0]
        )
        try:
            return self._run(action, limit)
        except sdk_errors.APIError as error:
            status, text = error.status_code or 0, _daemon_text(error)
            if kind := {404: DockerNotFoundError, 409: DockerConflictError}.get(status):
                raise kind(text, node=self._node) from error
            raise KdeployError(
                f"Docker answered: {text}",
                code="docker_error",
                node=self._node,
                remedy="See `journalctl -u docker` on the host.",
            ) from error
        except StreamTimeoutError:
            if not self._answers_a_ping():
                raise TransientError(
                    f"Docker has stalled: it answered no call within {limit:g} s, and does not answer a ping",
                    code="docker_slow",
                    node=self._node,
                    remedy="See `journalctl -u docker` and the load on the host. Restart Docker if it hangs.",
                ) from None
            self._limit = max(self._limit, min(2 * limit, _MAX_TIMEOUT_FACTOR * self._first_limit))
            raise TransientError(
                f"Docker is slow: a call got no answer within {limit:g} s",
                code="docker_slow",
                node=self._node,
                remedy="Check the host's load and disk, or raise timeouts.docker.",
            ) from None

    def has_image(self, reference: str) -> bool:
        """Whether `docker run` would find the image. A filtered list misses `docker.io` names and digests."""
        try:
            self.call(lambda client: _inspect_image(client, reference))
        except DockerNotFoundError:
            return False
        return True

    def pull(
        self,
        reference: str,
        *,
        auth: dict[str, str] | None,
        idle_timeout: float,
        on_progress: Callable[[PullMeter], None] = lambda _: None,
    ) -> dict[str, Any]:
        """Pull an image and return what `docker inspect` says of it.

        `auth` holds `username` and `password`, or `registrytoken`. `on_progress` is called for each line from Docker.
        """
        image, meter = ImageReference.parse(reference), PullMeter()

        def first_error(client: docker.APIClient) -> str | None:
            events = client.pull(
                image.name, image.digest or image.tag, stream=True, decode=True, auth_config=auth or {}
            )
            for event in events:
                if problem := event.get("error") or (event.get("errorDetail") or {}).get("message"):
                    return str(problem)
                meter.read(event)
                on_progress(meter)
            return None

        self.connect()  # a slow daemon is not a slow registry
        try:
            problem = self._run(first_error, idle_timeout)
        except sdk_errors.APIError as error:
            problem = _daemon_text(error)
        except StreamTimeoutError:
            problem = f"timed out after {idle_timeout:g} s without progress"
        if problem is None:
            pulled = f"{image.name}@{image.digest}" if image.digest else str(image)
            try:
                return self.call(lambda client: _inspect_image(client, pulled))
            except DockerNotFoundError:
                problem = "Docker reported success, but does not have the image"
        raise self._pull_failure(reference, image, problem)

    def registry_obstacle(self, image: ImageReference) -> str | None:
        """Return why the daemon cannot reach an image's registry, or None if it can.

        It asks for a tag that no image has, which does not count towards a limit on pulls.
        """
        try:
            self.call(lambda client: _ask_registry(client, f"{image.name}:kdeploy-check"))
        except KdeployError as error:
            if error.code == "docker_error" and _REGISTRY_UNREACHABLE.search(error.message):
                return error.message.removeprefix("Docker answered: ")[:300]
        return None

    def close(self) -> None:
        """Close the SSH channels that were kept for later calls."""
        self._adapter.close()

    def _answers_a_ping(self) -> bool:
        """Whether the daemon still works, so that a longer timeout may help."""
        try:
            self._run(lambda client: client.ping(), _PING_SECONDS)
        except (KdeployError, sdk_errors.APIError):
            return False
        return True

    def _run(self, action: Callable[[docker.APIClient], Value], limit: float) -> Value:
        try:
            with self._adapter.turn(limit):
                self._connection.fence()
                return action(TunnelledClient(self._adapter, self._api_version(limit), limit))
        except RelayEndedError as error:
            raise self._diagnose(error) from None
        except sdk_errors.APIError:
            raise
        except _BROKEN_EXCHANGE as error:
            cause: BaseException | None = error
            while cause:  # requests and urllib3 wrap what the stream raised
                if isinstance(cause, StreamTimeoutError):
                    raise cause from None
                cause = cause.__cause__ or cause.__context__
            raise self._interrupted("Docker's reply was incomplete") from error
        except sdk_errors.DockerException as error:
            raise KdeployError(
                f"Docker cannot do this: {error}",
                code="docker_error",
                node=self._node,
                remedy="Check the host's Docker version.",
            ) from error

    def _api_version(self, limit: float) -> str:
        """Return the API version to use, asking the daemon the first time."""
        if self._version is None:  # threads may each ask; waiting in line would add up their deadlines
            offer = TunnelledClient(self._adapter, NEWEST_API, limit).version(api_version=False)
            newest, oldest = offer.get("ApiVersion", NEWEST_API), offer.get("MinAPIVersion", "1.12")
            version = newest if version_lt(newest, NEWEST_API) else NEWEST_API
            self._version = oldest if version_lt(version, oldest) else version
        return self._version

    def _diagnose(self, error: RelayEndedError) -> KdeployError:
        """Explain why `docker system dial-stdio` ended, from its exit status and error output."""
        said, kind = str(error), KdeployError
        if re.search(
            r"sudo.*(password|terminal|tty|not allowed|sudoers|authenticat)|not in the sudoers", said
        ):
            code, message = "docker_sudo", f"sudo does not run docker without a password: {said}"
            remedy = "Allow it with NOPASSWD in sudoers, or add the user to the docker group and drop sudo."
        elif re.search(r"sudo: (command )?not found", said):
            code, message = "docker_sudo", "sudo is not installed"
            remedy = "Install sudo, or add the user to the docker group and drop sudo."
        elif error.status == 127 or "command not found" in said:
            code, message = "docker_missing", "the docker command is not installed, or not on the PATH"
            remedy = (
                "Run `kdeploy up --prepare`, which installs Docker first, or only `kdeploy prepare`. "
                "Or install Docker with its command-line client yourself."
            )
        elif "permission denied" in said.lower():
            code, message = "docker_permission", f"the SSH user may not use {self._socket_path}"
            remedy = "Add the user to the docker group (`usermod -aG docker USER`), or run `kdeploy prepare`."
        elif re.search(r"no such file|connection refused|daemon running", said):
            code, message = "docker_down", f"the Docker daemon is not running on {self._socket_path}"
            remedy = "Start it (`systemctl enable --now docker`), or correct docker_socket."
            if self._version:  # it answered earlier, so it may be restarting
                kind = TransientError
        elif error.status and not self._version and not re.search(r"reset|broken pipe", said):
            code, message = "docker_cli", f"`docker system dial-stdio` failed: {said or error.status}"
            remedy = "Check that `docker version` works for the SSH user, with Docker 18.09 or newer."
        else:
            return self._interrupted(said or "Docker closed the connection without a reply")
        return kind(message, code=code, node=self._node, remedy=remedy)

    def _interrupted(self, cause: str) -> TransientError:
        return TransientError(
            f"a call to Docker was interrupted: {cause}",
            code="docker_interrupted",
            node=self._node,
            remedy="See `journalctl -u docker` on the host, and run the command again.",
        )

    def _pull_failure(self, reference: str, image: ImageReference, problem: str) -> KdeployError:
        """Classify a failed pull as rate-limited, worth retrying or permanent, and choose its remedy."""
        own_words, page = _split_page(problem)
        # The cause comes last, after names and URLs of any length.
        shown = own_words if len(own_words) <= 400 else f"{own_words[:240]} ... {own_words[-160:]}"
        message = f"cannot pull {reference} from {image.registry}: {shown}"
        if page:
            message += f" (a web page: {page[:120]})"
        # Names, addresses and a page's text could contain any of the words that are looked for.
        evidence = re.sub(r"\S*/\S*", lambda word: ":" * word[0].endswith(":"), own_words.lower())
        if _RATE_LIMITED.search(evidence):
            return RateLimitedError(message, node=self._node)
        remedy = next((fix for sign, fix in _PERMANENT_PULL_FAILURES if re.search(sign, evidence)), None)
        if remedy is None and _TRANSIENT_PULL_FAILURE.search(evidence):
            remedy = (
                "Check the registry and the host's network connection to it. If it is only "
                "slow, raise timeouts.pull."
            )
            return TransientError(message, code="image_pull", node=self._node, remedy=remedy)
        remedy = remedy or f"Try `docker pull {reference}` on the host."
        return KdeployError(message, code="image_pull", node=self._node, remedy=remedy)


def _inspect_image(client: Any, name: str) -> dict[str, Any]:
    return dict(client.inspect_image(name))


def _daemon_text(error: sdk_errors.APIError) -> str:
    return str(error.explanation or f"HTTP {error.status_code}").strip()


def _split_page(problem: str) -> tuple[str, str]:
    """Split an error into Docker's own words and the text of the HTML page that it quotes, if any."""
    problem = re.sub(r":? invalid character '<' looking for beginning of value", "", problem)
    start = re.search(r"<(!doctype|html|head|body|\?xml|h1|title)", problem, re.I)
    cut = start.start() if start else len(problem)
    page = re.sub(r"\\[nrt]", " ", problem[cut : cut + 20000])
    page = re.sub(r"<(style|script).*?(</\1>|$)|<[^>]*(>|$)", " ", page, flags=re.I | re.S)
    own_words = problem[:cut].rstrip(': "') if start else problem
    return " ".join(own_words.split()), " ".join(html.unescape(page).split()).strip('" ')


def _ask_registry(client: Any, name: str) -> None:
    client.inspect_distribution(name, auth_config={})

"""Has a host serve its images to other hosts, with a second sshd that lasts as long as one SSH channel.

Each archive's SHA-256, and the keys of both sides, travel over kdeploy's own connections. The archives do not.
"""

import base64
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from shlex import quote

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kdeploy.clients.host import Host
from kdeploy.clients.ssh import Stream
from kdeploy.desired import layout
from kdeploy.desired.setups.runtime import CTR
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.image_reference import ImageReference
from kdeploy.support.templating import render

_SPARE_KIB = 4 << 20
_SSH_FAILED = 255
_ARCHIVES_AT_ONCE = 2
# The root shell, this server, two archives in the making, two images that arrive, and the lock's renewal.
_SESSIONS_NEEDED = 7


class Store(StrEnum):
    """Where a host keeps an image."""

    DOCKER = "docker"
    PODS = "pods"


class ServerUnreachableError(KdeployError):
    """A host could not connect to an image server, or lost the connection."""


@dataclass(frozen=True)
class Access:
    """What another host needs to log in to an image server."""

    address: str
    user: str
    host_key: str
    client_key: str = field(repr=False)


@dataclass(frozen=True)
class Offer:
    """An archive that a server has ready."""

    sha256: str
    size: int
    path: str
    access: Access | None = None
    """None for the serving host itself, which reads the file."""


class ImageServer:
    """One host as a source of images, for any number of threads. Nothing runs there before `open`."""

    def __init__(self, host: Host, address: str, timeout: float) -> None:
        """`address` is where other hosts reach it. `timeout` limits the making or the sending of one archive."""
        self.host, self._address, self._timeout = host, address, timeout
        self.failure: KdeployError | None = None
        """Why it serves nothing any more."""
        self.machine = ""
        """What `uname -m` prints there, once it is open."""
        self._held: set[tuple[Store, str]] = set()
        self._offers: dict[str, Offer] = {}
        self._turns: dict[str, threading.Lock] = {}
        self._access: Access | KdeployError | None = None
        self._stream: Stream | None = None
        self._folder = ""
        self._talking = threading.Lock()
        self._writing = threading.Semaphore(_ARCHIVES_AT_ONCE)
        host.ssh.on_session_shortage(self._give_way)

    @property
    def _ctr(self) -> str:
        """The command that reaches the pod runtime. It starts no helper where the kubelet's container will do."""
        root = self.host.root
        return f"{root.in_helper() if root.has_helper else root.in_container(layout.KUBELET)} {CTR}"

    def open(self) -> None:
        """Start the script on the host, and learn what images it has. A failure is kept in `failure`."""
        with self._talking:
            if self.machine or self.failure:
                return
            try:
                self._stream = self.host.ssh.start(self._script())
                self._folder, machine, *listed = self._hear().split()
            except KdeployError as error:
                self.failure = error
                return
            for store, _, name in (word.partition("=") for word in listed):
                self.note(Store(store), str(ImageReference.parse(name)))
            self.machine = machine

    def has(self, store: Store, name: str) -> bool:
        """Whether the host is known to have an image, given by its full name."""
        return (store, name) in self._held

    def note(self, store: Store, name: str) -> None:
        """Note that the host has got an image."""
        self._held.add((store, name))

    def has_begun(self, name: str) -> bool:
        """Whether it has made an archive of this image, or is making one."""
        return name in self._turns

    def offer_stored(self, store: Store, name: str) -> Offer:
        """Return an archive of an image that the host has."""
        if store is Store.DOCKER:
            return self._offer(name, f'{self.host.docker_cli} save {quote(name)} >"$archive"')
        return self._offer(name, f'{self._ctr} images export "$archive" {quote(name)}')

    def offer_uploaded(self, name: str, archive: Iterable[bytes]) -> Offer:
        """Return an archive that comes from this machine. Only the first call for an image sends it."""
        return self._offer(f"{name} from the bundle", 'cat >"$archive"', archive)

    def send(self, offer: Offer, receiver: Host, use: str) -> None:
        """Bring an archive to a host, which may be this one. The command `use` then finds it at `$archive`."""
        if receiver is not self.host:
            offer = replace(offer, access=self._listening())
        script = _render("image-receive", offer=offer, use=use, ssh_failed=_SSH_FAILED)
        with receiver.transfers:
            receiver.ssh.fence()
            result = receiver.ssh.run("sh", stdin=script.encode(), timeout=self._timeout)
        if result.status:
            kind = ServerUnreachableError if result.status == _SSH_FAILED else KdeployError
            raise kind(" ".join(result.stderr.split())[-300:] or "nothing arrived", node=receiver.name)

    def dismiss(self) -> None:
        """Tell the script to stop serving and to delete its archives, without waiting for it."""
        self.failure = self.failure or KdeployError(
            "this host has stopped sharing images", node=self.host.name
        )
        if stream := self._stream:
            with suppress(KdeployError, OSError):
                stream.shutdown_write()

    def close(self) -> None:
        """End the script, and wait briefly until it has cleaned up."""
        self.dismiss()
        if stream := self._stream:
            with stream, suppress(KdeployError, OSError):
                stream.exit_status(5)

    def _give_way(self) -> None:
        """Stop serving where sshd allows so few sessions that renewing the lock could find none."""
        if self._stream and not self.failure and self.host.ssh.allows_fewer_sessions_than(_SESSIONS_NEEDED):
            self.failure = KdeployError(
                f"MaxSessions in this host's sshd_config is below {_SESSIONS_NEEDED}", node=self.host.name
            )
            self._stream.close()

    def _offer(self, key: str, write: str, content: Iterable[bytes] = ()) -> Offer:
        """Return the archive that the command `write` makes, with `content` as its input. It is made only once."""
        with self._turns.setdefault(key, threading.Lock()):
            if key not in self._offers:
                script = _render("image-archive", folder=self._folder, write=write, spare_kib=_SPARE_KIB)
                with self._writing:
                    sha256, size = self._run(script, content).split()
                self._offers[key] = Offer(sha256, int(size), f"{self._folder}/{sha256}.tar")
            return self._offers[key]

    def _run(self, script: str, content: Iterable[bytes]) -> str:
        """Run a script and return its output. A host that stops answering is given up as a server."""
        if self.failure:
            raise KdeployError(self.failure.message, node=self.host.name)
        try:
            with self.host.ssh.start(script) as stream:
                output = stream.feed(content, self._timeout)
                if stream.exit_status(self._timeout):
                    raise KdeployError(stream.stderr_text().strip()[-300:], node=self.host.name)
        except TransientError as error:
            self.failure = error
            raise
        return output.decode()

    def _listening(self) -> Access:
        """Start sshd, unless that has been tried, and return the way in."""
        with self._talking:
            self._access = self._access or self._listen()
        if isinstance(self._access, KdeployError):
            raise ServerUnreachableError(self._access.message, node=self.host.name)
        return self._access

    def _listen(self) -> Access | KdeployError:
        assert self._stream
        (host_private, host_public), (client_private, client_public) = _key_pair(), _key_pair()
        files = (host_private, f"restrict {client_public}\n")
        try:
            self._stream.sendall(b" ".join(base64.b64encode(text.encode()) for text in files) + b"\n")
            verdict, _, details = self._hear().strip().partition(" ")
        except KdeployError as error:
            return error
        if verdict != "listening":
            return KdeployError(details)
        address, _, user = details.partition(" ")
        return Access(address, user, host_public, client_private)

    def _hear(self) -> str:
        """Return the script's next line."""
        assert self._stream
        self._stream.settimeout(self.host.timeout)
        line = b""
        while not line.endswith(b"\n"):
            if not (chunk := self._stream.recv(65536)):
                cause = self._stream.stderr_text().strip() or "the script that shares images has ended"
                raise KdeployError(cause, node=self.host.name)
            line += chunk
        return line.decode(errors="replace")

    def _script(self) -> str:
        return _render(
            "image-server",
            docker=self.host.docker_cli,
            ctr=self._ctr,
            internal_address=self._address,
            may_be_nat=True,
        )


def _render(script: str, **values: object) -> str:
    return render(
        f"host/{script}.sh.j2",
        path=layout.HOST_PATH,
        folders=layout.IMAGE_FOLDERS,
        port=layout.IMAGE_SERVER_PORT,
        **values,
    )


def _key_pair() -> tuple[str, str]:
    """Make a private and a public key in OpenSSH's formats, on a curve that hosts in FIPS mode accept too."""
    key = ec.generate_private_key(ec.SECP256R1())
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return private.decode(), public.decode()

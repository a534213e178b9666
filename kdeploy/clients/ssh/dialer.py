"""Reaches a host directly, through a ProxyCommand or through a bastion, and retries a reset handshake."""

import threading
from collections.abc import Callable
from dataclasses import replace

from kdeploy.clients.ssh.failures import ChannelRefusedError, StreamTimeoutError, closed_error, unreachable
from kdeploy.clients.ssh.handshake import Handshake, HandshakeResetError
from kdeploy.clients.ssh.host_keys import HostKeyCheck
from kdeploy.clients.ssh.internals import Link
from kdeploy.clients.ssh.local import LocalSide
from kdeploy.clients.ssh.public_keys import CERTIFICATE_SUFFIX, key_type, signature_algorithms
from kdeploy.clients.ssh.route import Route
from kdeploy.clients.ssh.target import SshTarget
from kdeploy.clients.ssh.wire import Wire
from kdeploy.support.errors import KdeployError, RefusedError, TransientError
from kdeploy.support.retry import retry

_TRIES = 6

BastionLink = Callable[[SshTarget], Link]
"""Gives the shared link to a bastion."""


class Dialer:
    """Makes the SSH connections to one host, and remembers the host key that the first one verified."""

    def __init__(self, target: SshTarget, timeout: float, local: LocalSide, bastion: BastionLink) -> None:
        self.host_key: str | None = None
        self.was_first_use = False
        """Whether nothing vouched for that key."""
        self.cancelled = threading.Event()
        self._target = target
        self._timeout = timeout
        self._login_timeout = timeout
        self._local = local
        self._bastion = bastion
        self._wire: Wire | None = None

    def log_in(self) -> Link:
        """Connect, verify the host key and log in.

        A fingerprint does not name its key's type, so each of the host's keys is tried against it.
        """
        target = self._target
        if self.host_key:  # a reconnection must find the same machine
            target = replace(target, host_key=None, pinned_key=self.host_key, trust_pin=True)
        route = self._local.route(target)
        warn = self._local.warn_once
        for unhonoured in () if self.host_key else route.unhonoured:
            warn(str(unhonoured))
        identities = self._local.keyring.identities(target, route)
        check = HostKeyCheck(target, route, self._local.known_host(route), warn)
        algorithms = check.preferred_algorithms()
        mismatch: RefusedError | None = None
        while True:
            handshake = Handshake(target.name, route, algorithms, check.verify, warn, identities)
            try:
                link = self._perform(handshake, route)
            except KdeployError as error:
                if mismatch and error.code == "ssh_algorithms":
                    raise mismatch from None  # the host has no further key to show
                if not (isinstance(error, RefusedError) and check.type_unknown and handshake.host_key):
                    raise
                mismatch = mismatch or error
                tried = signature_algorithms(key_type(handshake.host_key) or "")
                algorithms = [
                    name for name in algorithms if name.removesuffix(CERTIFICATE_SUFFIX) not in tried
                ]
                if not algorithms:
                    raise mismatch from None
            else:
                self.host_key = handshake.host_key
                self.was_first_use |= check.is_first_use
                return link

    def scan(self) -> str:
        """Return the key that the host shows, without verifying it or logging in."""
        route = self._local.route(self._target)
        warn = self._local.warn_once
        algorithms = HostKeyCheck(
            self._target, route, self._local.known_host(route), warn
        ).preferred_algorithms()
        handshake = Handshake(self._target.name, route, algorithms, lambda *_: None, warn, None)
        self._perform(handshake, route).close()
        return handshake.host_key

    def cancel(self) -> None:
        """Interrupt the attempt under way, and refuse any later one."""
        self.cancelled.set()
        if self._wire:
            self._wire.close()

    def _perform(self, handshake: Handshake, route: Route) -> Link:
        def again(error: TransientError, tries: int) -> bool:
            return isinstance(error, HandshakeResetError) and tries < _TRIES

        return retry(lambda: self._attempt(handshake, route), again, 0.1, self.cancelled)

    def _attempt(self, handshake: Handshake, route: Route) -> Link:
        with self._local.handshake_gate(route):
            self._wire = wire = Wire(self._timeout)
            try:
                if self.cancelled.is_set():
                    raise closed_error(self._target.name)
                self._connect(wire, route)
                return handshake.perform(wire, self._login_timeout)
            except KdeployError as error:
                wire.close()
                if error.code == "ssh_slow":
                    self._login_timeout = min(2 * self._login_timeout, 8 * self._timeout)
                raise

    def _connect(self, wire: Wire, route: Route) -> None:
        if route.jump:
            self._connect_through(route.jump, wire, route)
        elif route.proxy_command:
            try:
                wire.spawn(route.proxy_command)
            except OSError as error:
                message = f"cannot start the ProxyCommand: {error.strerror}"
                raise KdeployError(
                    message,
                    code="ssh_proxy",
                    remedy="Check this machine's limits on processes and open files.",
                ) from None
        else:
            try:
                wire.connect(route.host, route.port, route.address_family, self._timeout)
            except UnicodeError:
                raise unreachable(self._target.name, route.place, "invalid name") from None
            except OSError as error:
                raise unreachable(self._target.name, route.place, str(error)) from None

    def _connect_through(self, jump: SshTarget, wire: Wire, route: Route) -> None:
        place = f"{route.place} (from the bastion {jump.address})"
        try:
            link = self._bastion(jump)
        except KdeployError as error:
            raise self._bastion_failure(jump, error) from error
        try:
            wire.attach(link.channel(self._timeout, (route.host, route.port)))
        except ChannelRefusedError as refusal:
            if not refusal.prohibited:
                raise unreachable(self._target.name, place, str(refusal)) from None
            raise KdeployError(
                f"the bastion {jump.address} let kdeploy log in, but refuses to forward to {route.place}",
                code="ssh_bastion_forwarding",
                remedy="Set `AllowTcpForwarding local` in the bastion's sshd_config. PermitOpen, "
                "DisableForwarding and `restrict` in authorized_keys can also forbid it.",
            ) from None
        except StreamTimeoutError:
            raise unreachable(self._target.name, place, "timed out") from None
        except KdeployError as error:
            raise self._bastion_failure(jump, error) from error

    def _bastion_failure(self, jump: SshTarget, error: KdeployError) -> KdeployError:
        """Restate a bastion's error. It is never an UnreachableError, as it says nothing about the node."""
        transient = isinstance(error, TransientError)
        code = "ssh_bastion" if transient else {"ssh_auth": "ssh_bastion_auth"}.get(error.code, error.code)
        kind = TransientError if transient else type(error)
        return kind(f"bastion {jump.address}: {error.message}", code=code, remedy=error.remedy)

"""One attempt at an SSH handshake: agree on keys, verify the host, then log in."""

import base64
import time
from collections.abc import Callable, Sequence

import fabric
import paramiko

from kdeploy.clients.ssh.failures import SLOW_REMEDY, last_words
from kdeploy.clients.ssh.identities import AgentError, Identities
from kdeploy.clients.ssh.internals import Link
from kdeploy.clients.ssh.public_keys import signature_algorithms
from kdeploy.clients.ssh.route import Route
from kdeploy.clients.ssh.wire import Wire
from kdeploy.support.errors import KdeployError, TransientError

# The route already holds ssh_config's answers.
_NO_SETTINGS = fabric.Config(lazy=True)


class _Connection(fabric.Connection):  # type: ignore[misc]
    # fabric would search all of its attributes at each assignment, to see whether a setting is meant.
    __setattr__ = object.__setattr__


class HandshakeResetError(TransientError):
    """The host hung up before the login, as sshd does at random when it is over MaxStartups."""

    default_code = "ssh_handshake"


class Handshake(paramiko.MissingHostKeyPolicy):
    """Both the host key policy and the authentication strategy of one fabric connection."""

    def __init__(
        self,
        node: str,
        route: Route,
        key_algorithms: list[str],
        verify: Callable[[str, str | None], None],
        warn: Callable[[str], None],
        identities: Identities | None,
    ) -> None:
        """`verify` gets the host's key and its certificate. Without `identities`, the handshake ends there."""
        self.host_key = ""
        self._node = node
        self._route = route
        self._key_algorithms = key_algorithms
        self._warn = warn
        self._verify = verify
        self._identities = identities

    def perform(self, wire: Wire, timeout: float) -> Link:
        """Run the handshake over a connected wire, and return the SSH transport."""
        link = Link(wire, self._node)
        link.handshake_timeout = 2 * timeout  # only a backstop: the client's own deadline comes first
        self._choose_algorithms(link)
        connection = _Connection(
            self._route.host,
            user=self._route.user,
            port=self._route.port,
            config=_NO_SETTINGS,
            # Whatever is left out, fabric looks up in its settings, slowly.
            gateway=False,
            forward_agent=False,
            inline_ssh_env=False,
            connect_kwargs={
                "sock": wire,
                "transport_factory": lambda *_, **__: link,
                "auth_strategy": self,
                "timeout": timeout,
                "banner_timeout": timeout,
                "auth_timeout": timeout,
            },
        )
        # The client knows no host, so it brings every key to `missing_host_key`.
        connection.client.set_missing_host_key_policy(self)
        started = time.monotonic()
        try:
            connection.open()
        except BaseException as error:
            hung_up = wire.ended is not None and not link.is_active()
            wire.close()
            link.close()
            if isinstance(error, paramiko.SSHException | EOFError | OSError | UnicodeError):
                slow = not hung_up or time.monotonic() - started >= timeout
                raise self._explain(error, link, timeout if slow else None) from error
            raise
        self._report_forbidden_algorithms(link)
        return link

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        """Verify the host's key. paramiko calls this for every key, as it is given no known hosts."""
        self.host_key = f"{key.get_name()} {key.get_base64()}"
        blob = key.public_blob
        certificate = f"{blob.key_type} {base64.b64encode(blob.key_blob).decode()}" if blob else None
        self._verify(self.host_key, certificate)
        self._report_if_short(key)

    def authenticate(self, transport: Link) -> None:
        """Offer each identity in turn, until sshd accepts one."""
        if self._identities is None:
            return
        tried = []
        for label, key in self._identities.keys:
            tried.append(label)
            try:
                further = transport.auth_publickey(self._route.user, key)
            except AgentError:
                raise self._refusal(f"the SSH agent did not sign with {label}", "Unlock the agent.") from None
            except paramiko.BadAuthenticationType as error:
                raise self._refusal(
                    f"sshd accepts only {', '.join(error.allowed_types)}, not keys",
                    "Set `PubkeyAuthentication yes` in the host's sshd_config.",
                ) from None
            except paramiko.SSHException as error:
                if "too many" in transport.farewell.lower():
                    raise self._refusal(
                        f"sshd hung up after {len(tried)} keys (MaxAuthTries): {', '.join(tried)}",
                        "Check the user, and name the right key with ssh_key_path.",
                    ) from None
                if not transport.alive or "timeout" in str(error):
                    raise
                continue
            if transport.is_authenticated():
                kind = key.public_blob.key_type if key.public_blob else key.get_name()
                self._report_if_forbidden("pubkeyacceptedalgorithms", signature_algorithms(kind))
                self._report_if_short(key)
                return
            if "publickey" not in further:
                raise self._refusal(
                    f"sshd accepted {label} but also wants {' or '.join(further)}",
                    "kdeploy never prompts. Allow this user to log in with a key alone "
                    "(AuthenticationMethods in sshd_config).",
                )
        raise self._refusal(
            "; ".join([f"sshd accepted none of: {', '.join(tried)}", *self._identities.passed_over]),
            "Check the user, and that the public key is in that user's ~/.ssh/authorized_keys on the host.",
        )

    def _choose_algorithms(self, link: Link) -> None:
        """Offer what ssh_config allows. If it allows nothing that paramiko has, offer everything."""

        def offer(keyword: str, algorithms: Sequence[str]) -> list[str]:
            return self._route.allowed(keyword, algorithms) or list(algorithms)

        options = link.get_security_options()
        # With the others, paramiko checks each packet's MAC byte by byte, in Python.
        options.ciphers = offer("ciphers", sorted(options.ciphers, key=lambda name: "-gcm" not in name))
        options.digests = offer("macs", options.digests)
        options.kex = offer("kexalgorithms", options.kex)
        options.key_types = self._key_algorithms

    def _report_forbidden_algorithms(self, link: Link) -> None:
        self._report_if_forbidden("hostkeyalgorithms", [link.host_key_type or ""])
        self._report_if_forbidden("kexalgorithms", link.get_security_options().kex)
        self._report_if_forbidden("ciphers", [link.local_cipher])
        if "-gcm" not in link.local_cipher:  # GCM uses no MAC
            self._report_if_forbidden("macs", [link.local_mac or ""])

    def _report_if_forbidden(self, keyword: str, algorithms: Sequence[str]) -> None:
        if not self._route.allowed(keyword, algorithms):
            line = self._route.algorithm_limits[keyword]
            self._warn(
                f"{line.place}: {line.written} is ignored; kdeploy needs {' or '.join(algorithms[:3])}"
            )

    def _report_if_short(self, key: paramiko.PKey) -> None:
        line = self._route.minimum_rsa_size
        if line and key.get_name() == "ssh-rsa" and key.get_bits() < int(line.value):
            self._warn(
                f"{line.place}: {line.written} is ignored; an RSA key of {key.get_bits()} bits is used"
            )

    def _refusal(self, reason: str, remedy: str) -> KdeployError:
        message = f"cannot log in to {self._route.place} as {self._route.user}: {reason}"
        return KdeployError(message, code="ssh_auth", remedy=remedy)

    def _explain(self, error: Exception, link: Link, waited: float | None) -> KdeployError:
        """Turn paramiko's failure into an error with a remedy. `waited` is set if the handshake timed out."""
        place, proxy_output = self._route.place, link.wire.proxy_output
        if isinstance(error, paramiko.ssh_exception.IncompatiblePeer):
            lines = self._route.algorithm_limits.values()
            limits = "".join(f"; {line.written} is limited by {line.place}" for line in lines)
            return KdeployError(
                f"{place} and kdeploy have no SSH algorithm in common: {error}{limits}",
                code="ssh_algorithms",
                remedy="Let sshd offer curve25519 or ECDH, AES, and an Ed25519, ECDSA or RSA-SHA2 host key.",
            )
        if link.wire.foreign_greeting and not link.remote_version:
            return KdeployError(
                f"{place} does not speak SSH; it said: {link.wire.foreign_greeting}",
                code="ssh_protocol",
                remedy="Check the node's port, and that the host accepts connections from this machine.",
            )
        if waited:
            said = f"; the ProxyCommand said: {proxy_output}" if proxy_output else ""
            return TransientError(
                f"{place} accepted the connection but did not finish the SSH login within {waited:g} s{said}",
                code="ssh_slow",
                remedy=f"Check the host's load, and that this is its SSH port. {SLOW_REMEDY}",
            )
        if self._route.proxy_command and not link.remote_version:
            return HandshakeResetError(
                f"the ProxyCommand for {place} ended: {proxy_output or 'it gave no reason'}",
                code="ssh_proxy",
                remedy="Run the command by hand to see why. It must work without a prompt.",
            )
        return HandshakeResetError(
            f"{place} hung up during the SSH handshake: {last_words(link.farewell or link.wire.ended or '')}",
            remedy="See sshd's log. MaxStartups, PerSourcePenalties or fail2ban may be the cause.",
        )

"""The failures that callers tell apart by class, and the wording that several modules share."""

from kdeploy.support.errors import KdeployError, TransientError

SLOW_REMEDY = "If the host or the network is slow, raise timeouts.ssh."


class UnreachableError(TransientError):
    """No TCP connection could be made to the host's SSH port."""

    default_code = "ssh_unreachable"


class StreamTimeoutError(TransientError, TimeoutError):
    """A deadline passed while the connection was still alive."""

    default_code = "timeout"


class StreamClosedError(TransientError, ConnectionError):
    """The other end of one stream went away. The SSH connection itself is fine."""

    default_code = "connection_closed"


class ChannelRefusedError(Exception):
    """sshd would not open a channel."""

    def __init__(self, prohibited: bool, reason: str) -> None:
        super().__init__(reason)
        self.prohibited = prohibited


def closed_error(node: str) -> KdeployError:
    """Return the error for a connection that kdeploy closed. It is not transient, so retry loops end."""
    return KdeployError("the SSH connection was closed by kdeploy", code="ssh_closed", node=node)


def unreachable(node: str, place: str, cause: str) -> UnreachableError:
    """Explain a failed TCP connection. `cause` is the operating system's text, from here or from a bastion."""
    text = cause.lower()
    if "refused" in text:
        message = f"{place} refused the connection"
        remedy = "Check that sshd runs on the host and listens on this port."
    elif "timed out" in text:
        message = f"the connection to {place} timed out"
        remedy = f"Check that the host is on and that no firewall drops this port. {SLOW_REMEDY}"
    elif "route" in text or "unreachable" in text or "host is down" in text:
        message = f"there is no route to {place}"
        remedy = "Check the address, that the host is on, and your VPN or bastion_host."
    elif "name" in text:
        message = f"the name of {place} could not be resolved"
        remedy = "Check its spelling and your DNS, or give an IP address."
    else:
        message = f"cannot connect to {place}: {cause}"
        remedy = "Check the address and the port."
    return UnreachableError(message, node=node, remedy=remedy)


def last_words(text: str) -> str:
    """Return the end of a program's output on one line, safe to show on a terminal."""
    printable = "".join(character if character.isprintable() else " " for character in text[-2000:])
    return " ".join(printable.split())[-400:]

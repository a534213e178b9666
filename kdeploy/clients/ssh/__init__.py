"""One verified SSH connection per host, shared by every thread. docs/guides/ssh.md describes its behaviour."""

from kdeploy.clients.ssh.connection import CommandResult, SshConnection
from kdeploy.clients.ssh.failures import StreamClosedError, StreamTimeoutError, UnreachableError
from kdeploy.clients.ssh.pool import SshPool
from kdeploy.clients.ssh.public_keys import fingerprint
from kdeploy.clients.ssh.stream import Stream
from kdeploy.clients.ssh.target import SshTarget

"""The `--debug` log. Clients log what they ask and how it went, never a body, a script or a header."""

import logging
import platform
import sys
import traceback
from importlib.metadata import version

from kdeploy.support.errors import KdeployError
from kdeploy.support.redaction import Redactor

_log = logging.getLogger("kdeploy")
_redact = Redactor()


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _redact(super().format(record))


def start_log() -> None:
    """Log each request on standard error, for --debug."""
    if not _log.handlers:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(_Formatter("debug %(asctime)s.%(msecs)03d %(message)s", "%H:%M:%S"))
        _log.addHandler(handler)
        _log.setLevel(logging.DEBUG)
    libraries = ", ".join(
        f"{name} {version(name)}" for name in ("kdeploy", "paramiko", "docker", "cryptography")
    )
    _log.debug("%s; Python %s on %s", libraries, platform.python_version(), platform.platform())


def describe_failure(error: BaseException) -> str:
    """Return an error's traceback with its causes. Of a parser's error, which quotes its input, only the type shows."""
    blocks: list[str] = []
    cause: BaseException | None = error
    while cause and len(blocks) < 10:
        message = f": {cause}" if cause is error or isinstance(cause, KdeployError | OSError) else ""
        frames = "".join(traceback.format_tb(cause.__traceback__))
        blocks.append(f"Traceback (most recent call last):\n{frames}{type(cause).__name__}{message}")
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    return _redact("\n\nThe error above caused this one:\n\n".join(reversed(blocks)))

"""Runs a fact-gathering script on a host, and returns its typed output."""

from typing import TypeVar

from kdeploy.clients.host import Host
from kdeploy.support.script_output import ScriptOutput

_Output = TypeVar("_Output", bound=ScriptOutput)


def ask_as_user(
    host: Host, kind: type[_Output], *, timeout: float | None = None, **values: object
) -> _Output:
    """Run the script of `kind` as the SSH user. `values` go to its template."""
    result = host.ssh.run("sh", stdin=kind.script(**values).encode(), timeout=timeout or host.timeout)
    return kind.parse(result.stdout.decode(errors="replace"), host.name, result.stderr)


def ask_as_root(
    host: Host,
    kind: type[_Output],
    *,
    timeout: float | None = None,
    repeatable: bool = False,
    **values: object,
) -> _Output:
    """Run the script of `kind` as root, under `set -eu`. `values` go to its template."""
    return kind.parse(host.root.run(kind.script(**values), timeout=timeout, repeatable=repeatable), host.name)

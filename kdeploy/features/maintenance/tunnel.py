"""`tunnel`: the API on a local port, through SSH."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path

from kdeploy.clients.host import Host
from kdeploy.clients.ssh import Stream
from kdeploy.clients.ssh.forwarding import LOOPBACK, LocalForwarder
from kdeploy.config import Role
from kdeploy.desired.layout import API_PORT
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import reading
from kdeploy.features.converge.kubeconfig import ClusterAccess
from kdeploy.pki.kubeconfig import server_url
from kdeploy.plan.membership import recorded
from kdeploy.support.errors import KdeployError, RefusedError, combine
from kdeploy.support.output_files import OutputKind

_STICKY_SECONDS = 5


@contextmanager
def tunnel(options: RunOptions, port: int, path: Path | None) -> Iterator[tuple[str, Path]]:
    """Forward the API to a local port. Yield its URL, and a kubeconfig that lasts as long as the tunnel."""
    files = options.files
    if path:
        # It has to be new, as the tunnel deletes it.
        OutputKind("a kubeconfig").check(path)
    with reading(options, "tunnel") as session:
        config, state, pool = session.config, session.require_state(), session.pool
        listed = {r.host_id: entry for entry in config.nodes if (r := recorded(entry, state.nodes))}
        servers = _ApiServers(
            [
                pool.host(listed.get(record.host_id) or pool.entry_for(record))
                for record in state.nodes
                if Role.CONTROLPLANE in record.roles
            ],
            config.timeouts.ssh,
        )
        servers.dial().close()
        with LocalForwarder(
            servers.dial, port, lambda e: session.control.warn(e.message, e.node)
        ) as forwarder:
            url = server_url(LOOPBACK, forwarder.port)
            access = ClusterAccess.through(config, state, url)
            default = files.kubeconfig.with_stem(f"{files.kubeconfig.stem}_{forwarder.port}")
            written = access.write(path or default, is_default=not path).absolute()
            try:
                yield url, written
            finally:
                written.resolve().unlink(missing_ok=True)


class _ApiServers:
    """Keeps to one host while it answers, and otherwise takes the first of all to answer."""

    def __init__(self, hosts: Sequence[Host], timeout: float) -> None:
        self._hosts, self._timeout = hosts, timeout
        self._current: Host | None = None

    def dial(self) -> Stream:
        if host := self._current:
            try:
                return host.ssh.dial(LOOPBACK, API_PORT, _STICKY_SECONDS)
            except KdeployError:
                self._current = None
        self._current = host = self._first_to_answer()
        return host.ssh.dial(LOOPBACK, API_PORT, self._timeout)

    def _first_to_answer(self) -> Host:
        def knock(host: Host) -> Host:
            host.ssh.dial(LOOPBACK, API_PORT, self._timeout).close()
            return host

        pool, errors = ThreadPoolExecutor(len(self._hosts)), []
        try:
            for attempt in as_completed([pool.submit(knock, host) for host in self._hosts]):
                try:
                    return attempt.result()
                except RefusedError:
                    raise
                except KdeployError as error:
                    errors.append(error)
        finally:
            pool.shutdown(wait=False)
        raise combine(errors)

"""Opens the TLS connections that every `up` needs, while the hosts are still being read.

A new connection takes two round trips before its first request, and a run would otherwise wait for that three
times. The requests here are harmless, and nobody reads their answers.
"""

from functools import partial
from itertools import product

from kdeploy.clients.addons.engine import LISTS_AT_ONCE
from kdeploy.clients.cluster import ClusterClients
from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.components import elected
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.engine.session import Session
from kdeploy.support import parallel


def open_connections(session: Session) -> None:
    """Connect to etcd and the control plane in the background."""
    pool, state = session.pool, session.store.state
    if not (state and state.etcd_cluster_id):
        return
    entries = [e for e in session.config.nodes if e.is_critical and pool.record_of(e) and not pool.failure(e)]
    clients = ClusterClients({entry.name: pool.host(entry) for entry in entries}, state, (), ())
    servers = sorted(entry.name for entry in entries if Role.CONTROLPLANE in entry.roles)
    # The first server gets the questions, several at a time.
    for name in servers + servers[:1] * LISTS_AT_ONCE:
        parallel.started(partial(clients.api_at(name).request, "GET", "/version", timeout=10))
    parallel.started(lambda: clients.etcd_versions(e.name for e in entries if Role.ETCD in e.roles))
    for name, component in product(servers, (layout.CONTROLLER_MANAGER, layout.SCHEDULER)):
        [port] = COMPONENTS[component].ports(session.config)
        parallel.started(partial(clients.probe, name, elected.probe_on(port.number)))

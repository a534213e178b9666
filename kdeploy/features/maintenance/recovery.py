"""`state recover` and `state unlock`."""

from pathlib import Path

from kdeploy.desired import layout
from kdeploy.engine import host_lock, state_copies
from kdeploy.engine.root_access import start_helpers
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import changing, reading
from kdeploy.features.converge import stale_file
from kdeploy.features.converge.kubeconfig import ClusterAccess, refresh_kubeconfig
from kdeploy.support.errors import KdeployError, combine


def recover(options: RunOptions) -> Path:
    """Fetch the state from the hosts, write the kubeconfig, and compare the cluster file with what was applied."""
    with changing(options, "state recover", damaged_ok=True) as session:
        replaced = session.store.state
        sightings = state_copies.fetch_newest(session)
        if not (state := session.store.state):
            if failures := session.pool.failures(session.config.nodes):
                raise combine(failures)
            raise (
                KdeployError(
                    "none of the listed hosts has a copy of the state",
                    code="state_missing",
                    remedy="Add one of the cluster's control-plane hosts to cluster.yml, or look for an older "
                    f"state file in {session.store.history}. If the cluster is permanently lost, clean "
                    "each of its hosts with `kdeploy reset-host ADDRESS --yes`.",
                )
            )
        serving = {seen.facts.ip for seen in sightings if seen.runs(layout.API_SERVER)}
        healthy = {record.name for record in state.nodes if record.ip in serving}
        config = session.following(session.store).config
        refresh_kubeconfig(session, ClusterAccess.of(config, state, healthy.__contains__))
        stale_file.compare_after_recovery(session, replaced)
        return session.files.state


def unlock(options: RunOptions) -> list[str]:
    """Clear the hosts' locks, and return who held them. The local lock needs no clearing: it ends with its process."""
    with reading(options, "state unlock", damaged_ok=True) as session:
        pool, state = session.pool, session.store.state
        entries = [
            *session.config.nodes,
            *(pool.entry_for(r) for r in (state.nodes if state else ()) if r.is_critical),
        ]
        # A host without the helper's image has never been locked.
        lacking = {(entry.address, entry.port) for entry in start_helpers(pool, entries)}
        hosts = {pool.host(e) for e in entries if not pool.failure(e) and (e.address, e.port) not in lacking}
        failures = pool.failures(session.config.nodes)
        if len(failures) == len(session.config.nodes):
            raise combine(failures)
        return sorted({str(holder) for host in hosts if (holder := host_lock.clear(host))})

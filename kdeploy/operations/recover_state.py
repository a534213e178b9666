"""`state recover`, `state unlock` and `trust`."""

from pathlib import Path

from kdeploy.clients.ssh import fingerprint
from kdeploy.desired import layout
from kdeploy.errors import InputError, KdeployError, RefusedError
from kdeploy.events import Notice
from kdeploy.observed import HostSeen
from kdeploy.operations import host_lock, state_copies
from kdeploy.operations.kubeconfig import write_kubeconfig
from kdeploy.operations.session import Session, Workspace, changing, reading
from kdeploy.operations.survey import is_named
from kdeploy.plan.roster import recorded
from kdeploy.runner.graph_run import combine
from kdeploy.state.lock import local_lock


def recover(workspace: Workspace) -> Path:
    with changing(workspace, "state recover", damaged_ok=True) as session:
        sightings = fetch_newest(session)
        if not (state := session.store.state):
            failures = [
                failure for entry in session.config.nodes if (failure := session.fleet.failure(entry))
            ]
            raise (
                combine(failures)
                if failures
                else KdeployError(
                    "none of the listed hosts has a copy of the state",
                    code="state_missing",
                    remedy=f"List a control-plane host of the cluster, or look in {session.store.history}.",
                )
            )
        serving = {seen.facts.ip for seen in sightings if seen.runs(layout.API_SERVER)}
        healthy = {record.name for record in state.nodes if record.ip in serving}
        write_kubeconfig(session.files.kubeconfig, session.config, state, healthy.__contains__)
        return session.files.state


def fetch_newest(session: Session) -> list[HostSeen]:
    """Replaces the local state with the hosts' newest readable copy, unless the local one descends from it."""
    store, entries = session.store, session.config.nodes
    pairs = [
        (e, seen)
        for e, seen in zip(entries, session.fleet.observe(entries), strict=True)
        if isinstance(seen, HostSeen)
    ]
    clusters = {seen.facts.identity.cluster_id for _, seen in pairs if seen.facts.identity}
    if len(clusters | ({store.header.cluster_id} if store.header else set())) > 1:
        raise RefusedError(
            "the listed hosts and the state file do not all belong to one cluster",
            code="foreign_host",
            remedy="Check the addresses, and move a state file of another cluster out of the way.",
        )
    holders = {
        entry.name: session.fleet.host(entry)
        for entry, seen in pairs
        if layout.STATE_COPY in seen.files and seen.facts.identity
    }
    if copies := state_copies.read(session, holders):
        copy = state_copies.newest(copies)
        header = copy.header
        if store.header and store.header.descends_from(header) and not state_copies.contradict(store, copies):
            session.control.emit(Notice("the state file is already as new as the hosts' copies"))
        else:
            store.use(copy.content, f"the copy on {copy.node}")
            store.replace(copy.content)
            session.control.emit(
                Notice(f"recovered generation {header.generation}, written by {header.writer}")
            )
    return [seen for _, seen in pairs]


def unlock(workspace: Workspace) -> list[str]:
    """Returns who held a lock. The local lock needs no clearing: it ends with its process."""
    with reading(workspace, "state unlock", damaged_ok=True) as session:
        fleet, state = session.fleet, session.store.state
        entries = [
            *session.config.nodes,
            *(fleet.entry_for(r) for r in (state.nodes if state else ()) if r.is_critical),
        ]
        # A host without the helper's image has never been locked.
        lacking = {(entry.address, entry.port) for entry in fleet.connect(entries)}
        hosts = {
            fleet.host(e) for e in entries if not fleet.failure(e) and (e.address, e.port) not in lacking
        }
        failures = [failure for entry in session.config.nodes if (failure := fleet.failure(entry))]
        if len(failures) == len(session.config.nodes):
            raise combine(failures)
        return sorted({str(holder) for host in hosts if (holder := host_lock.clear(host))})


def trust(workspace: Workspace, name: str, expected: str | None) -> str:
    """Returns the fingerprint of the key that is now accepted."""
    with (
        local_lock(workspace.files.state, "trust", workspace.lock_timeout),
        reading(workspace, "trust") as session,
    ):
        fleet, state, wanted = session.fleet, session.require_state(), name.lower()
        entries = [*session.config.nodes, *map(fleet.entry_for, state.nodes)]
        entry = next(
            (
                e
                for e in entries
                if is_named(e, [wanted]) or getattr(recorded(e, state.nodes), "name", "") == wanted
            ),
            None,
        )
        bastion = fleet.bastion_target()
        if bastion and wanted not in ("bastion", bastion.address.lower()):
            bastion = None
        if not (target := fleet.target(entry) if entry else bastion):
            raise InputError(
                f"there is no node {name}", remedy="Give a name or an address from the cluster file."
            )
        key = fleet.pool.scan_host_key(target)
        if expected and expected.strip().rstrip("=").removeprefix("SHA256:") != fingerprint(key).removeprefix(
            "SHA256:"
        ):
            raise RefusedError(
                f"the host shows the key {fingerprint(key)}, not {expected}",
                code="host_key_changed",
                node=target.name,
                remedy="Compare with `ssh-keygen -lf` on each of /etc/ssh/ssh_host_*_key.pub, at the host's console.",
            )
        if entry:
            state = state.but(trusted_host_keys=state.trusted_host_keys | {entry.name: key})
        if bastion:
            state = state.but(bastion_host_keys={bastion.address: key})
        session.store.save(state, session.command)
        return fingerprint(key)

"""The refusals of `up` that need no Docker, so that it neither waits for hosts nor installs on them in vain.

`up` makes each of these checks again. None here may be stricter than its own.
"""

from collections.abc import Collection
from dataclasses import replace

from kdeploy.engine import revisions, uploads
from kdeploy.engine.session import Session
from kdeploy.features.converge.request import Request
from kdeploy.features.takeover import takeover
from kdeploy.model.observed import Identity
from kdeploy.observe.preflight.subject import Subject
from kdeploy.plan import limit, next_state
from kdeploy.plan.membership import Membership, require_own_cluster


def before_waiting(session: Session, request: Request) -> None:
    """Refuse what the cluster file, the flags and the state show to be wrong."""
    uploads.require_encryption(uploads.scheduled_target(session.config), session.passphrase)
    if request.recover_state:
        return
    takeover.require_import(session.files)
    session.check_intent()
    if state := session.store.state:
        next_state.with_settings(session.config, state)
    elif request.limit:
        raise limit.unsafe("the cluster is new, or its state file is missing")


def before_installing(session: Session, subjects: Collection[Subject], request: Request) -> None:
    """Refuse a manifest that cannot be read, a host of another cluster, and a removal that is not allowed."""
    revisions.load_sources(session)
    if request.recover_state:
        return
    state = session.store.state
    claimed = [(s.node, Identity(*s.facts.identity)) for s in subjects if len(s.facts.identity) == 2]
    for entry, identity in claimed:
        require_own_cluster(entry, identity.cluster_id, state)
    read = {subject.node.name for subject in subjects}
    records = {entry.name: session.pool.record_of(entry) for entry in session.config.nodes}
    # An entry that has not answered may turn out to be any of the nodes, at a new address.
    if state and all(record or name in read for name, record in records.items()):
        listed = {record.host_id for record in records.values() if record}
        listed |= {identity.host_id for _, identity in claimed}
        staying = tuple(record for record in state.nodes if record.host_id in listed)
        leaving = tuple(r for r in state.nodes if r.host_id not in listed and r.name not in records)
        membership = Membership(staying, leaving)
        request.consent.require_for_machine_lists(session, membership)
        replace(request.consent, confirm=None).require(membership)

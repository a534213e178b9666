"""RKE's `--update-only`: etcd and control-plane containers that run are not replaced."""

from kdeploy.config import Role
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.session import Session
from kdeploy.plan.scope import EVERYTHING, Scope
from kdeploy.state.model import State
from kdeploy.support.errors import InputError


def scope(session: Session, observations: HostObservations) -> Scope:
    """Return the scope of --update-only. It has no effect while etcd or control-plane nodes come or go."""
    before, after = session.store.state, observations.state
    if after.is_converting:
        raise InputError(
            "you cannot use --update-only for the takeover from RKE",
            remedy="Run `kdeploy up` without --update-only.",
        )
    if not before or _critical(before) != _critical(after.but(nodes=observations.staying)):
        session.control.warn(
            "--update-only has no effect when etcd or control-plane nodes are added or removed"
        )
        return EVERYTHING
    if before.kubernetes_version != after.kubernetes_version:
        raise InputError(
            "--update-only cannot change the Kubernetes version, because the control plane must be upgraded first",
            remedy="Run `kdeploy up` without --update-only.",
        )
    return Scope(spares_control_plane=True)


def _critical(state: State) -> set[tuple[str, str, frozenset[Role], bool]]:
    return {
        (record.host_id, record.ip, frozenset(record.roles) - {Role.WORKER}, record.joined)
        for record in state.nodes
        if record.is_critical
    }

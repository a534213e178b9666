"""What the cluster should be when a run ends, apart from its add-ons."""

from collections.abc import Iterable

from kdeploy.config import ClusterConfig, Role
from kdeploy.desired import node
from kdeploy.desired.inputs import ClusterInputs, NodeInputs
from kdeploy.desired.model import NodeSpec, Setup
from kdeploy.desired.setups import host
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.session import Session
from kdeploy.plan import encryption
from kdeploy.plan.inputs import Desired
from kdeploy.plan.scope import Scope
from kdeploy.state.model import NodeRecord, State, names_with
from kdeploy.steps.state_writer import copy_files


def desired_for(session: Session, observations: HostObservations, scope: Scope) -> Desired:
    config, membership = session.config, observations.membership
    listed = set(config.nodes)
    return Desired(
        membership=membership,
        specs=node_specs(config, observations.state, observations),
        state=observations.state,
        state_change=_state_change(session, observations),
        interim_routes=_interim_routes(session, observations),
        external_etcd=bool(config.services.etcd.external_urls),
        worker_batch=worker_batch(config, membership.staying),
        drain_for_restarts=config.upgrade_strategy.drain,
        encryption_stages=() if scope.membership_only else _encryption_stages(session, observations),
        bundle=session.bundle,
        unlisted=frozenset(
            r.name for r in membership.staying if observations.entries.get(r.name) not in listed
        ),
        helm_image=ClusterInputs(config, observations.state, ()).images["helm"],
    )


def node_specs(
    config: ClusterConfig, state: State, observations: HostObservations, role: Role | None = None
) -> dict[str, NodeSpec]:
    """Describe each staying node that answered, or those with `role`, as it is to run under `state`."""
    cluster = ClusterInputs(config, state, observations.staying)
    return {
        record.name: node.describe(
            NodeInputs(cluster, record, observations.entries.get(record.name), seen.facts)
        )
        for record in (cluster.by_role[role] if role else cluster.nodes)
        if (seen := observations.seen.get(record.name))
    }


def _state_change(session: Session, observations: HostObservations) -> str | None:
    store = session.store
    if not store.state:
        return "new cluster"
    if changed := [
        key
        for key in type(store.state).model_fields
        if getattr(store.state, key) != getattr(observations.state, key)
    ]:
        return f"record {', '.join(key.replace('_', ' ') for key in changed)}"
    if store.awaits_encryption:
        return "encrypt it with the passphrase"
    return copies_to_renew(session, observations)


def copies_to_renew(session: Session, observations: HostObservations) -> str | None:
    """The reason for a save, if a host's copy of the state differs from the local file."""
    files = copy_files(session.store)
    outdated = [
        name
        for name in observations.state_holders
        if any(observations.seen[name].files.get(f.path) != f.fingerprint for f in files)
    ]
    return f"renew the copy on {', '.join(outdated)}" if outdated else None


def _encryption_stages(
    session: Session, observations: HostObservations
) -> tuple[tuple[State, dict[str, NodeSpec]], ...]:
    return tuple(
        (state, node_specs(session.config, state, observations, Role.CONTROLPLANE))
        for state in encryption.stages_to(session.config, observations.state)
    )


def _interim_routes(session: Session, observations: HostObservations) -> dict[str, Setup]:
    membership = observations.membership
    if not membership.leaving or all(
        record.joined or record.name not in observations.seen for record in membership.staying
    ):
        return {}
    everyone = ClusterInputs(session.config, observations.state, membership.everyone)
    return {
        record.name: host.settings(NodeInputs(everyone, record, None, observations.seen[record.name].facts))
        for record in everyone.nodes
        if record.name in observations.seen
    }


def worker_batch(config: ClusterConfig, nodes: Iterable[NodeRecord]) -> int:
    share, workers = config.upgrade_strategy.max_unavailable_worker, len(names_with(Role.WORKER, nodes))
    return max(workers * int(share[:-1]) // 100 if share.endswith("%") else int(share), 1)

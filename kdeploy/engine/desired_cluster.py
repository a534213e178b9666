"""What the cluster should be when a run ends, apart from its add-ons."""

from collections.abc import Iterable
from dataclasses import replace

from kdeploy.config import ClusterConfig, Role
from kdeploy.desired import layout
from kdeploy.desired.inputs import ClusterInputs
from kdeploy.desired.model import NodeSpec, Setup
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.node_specs import node_specs
from kdeploy.engine.session import Session
from kdeploy.plan import clocks, encryption
from kdeploy.plan.inputs import Desired
from kdeploy.plan.membership import Membership
from kdeploy.plan.scope import Scope
from kdeploy.state.model import NodeRecord, State, names_with
from kdeploy.steps.state_writer import copy_files


def desired_for(session: Session, observations: HostObservations, scope: Scope) -> Desired:
    """Return what the planner should bring about. The caller adds the add-ons and the charts."""
    config, membership = session.config, observations.membership
    staying = {r.name: observations.seen[r.name] for r in membership.staying if r.name in observations.seen}
    clocks.check_new_certificates(session.store.state, observations.state, staying)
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


def _state_change(session: Session, observations: HostObservations) -> str | None:
    """Return the reason for saving the state before anything changes, if there is one."""
    store, state = session.store, observations.state
    if not store.state:
        return "new cluster"
    if changed := [key for key in State.model_fields if getattr(store.state, key) != getattr(state, key)]:
        words = (f"revision {state.history[-1].number}" if key == "history" else key for key in changed)
        return f"record {', '.join(words).replace('_', ' ')}"
    if store.awaits_encryption:
        return "encrypt the state with the passphrase"
    return copies_to_renew(session, observations)


def copies_to_renew(session: Session, observations: HostObservations) -> str | None:
    """Return the reason for a save, if a host's copy of the state differs from the local file."""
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
    """Return each stage on the way to the wanted encryption, with what the control-plane nodes then run."""
    return tuple(
        (state, node_specs(session.config, state, observations, Role.CONTROLPLANE))
        for state in encryption.stages_to(session.config, observations.state)
    )


def _interim_routes(session: Session, observations: HostObservations) -> dict[str, Setup]:
    """Return the host settings that connect leaving and joining nodes, if a run has both."""
    membership = observations.membership
    if not membership.leaving or all(
        record.joined or record.name not in observations.seen for record in membership.staying
    ):
        return {}
    with_everyone = replace(observations, membership=Membership(membership.everyone))
    specs = node_specs(session.config, observations.state, with_everyone)
    return {name: spec.setups[layout.HOST_SETTINGS] for name, spec in specs.items()}


def worker_batch(config: ClusterConfig, nodes: Iterable[NodeRecord]) -> int:
    """Return how many workers may change at once."""
    share, workers = config.upgrade_strategy.max_unavailable_worker, len(names_with(Role.WORKER, nodes))
    return max(workers * int(share[:-1]) // 100 if share.endswith("%") else int(share), 1)

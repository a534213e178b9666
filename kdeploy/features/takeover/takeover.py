"""What `plan` and `up` do about a cluster that RKE built."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from kdeploy.config import ClusterConfig
from kdeploy.desired.addons.builtin import settings_digest
from kdeploy.engine.desired_cluster import desired_for
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.session import Session
from kdeploy.features.takeover import actions, comparison, conversion, planner, readiness, steps
from kdeploy.features.takeover.blockers import Blocker, TakeoverBlockedError
from kdeploy.features.takeover.planner import is_untouched
from kdeploy.features.takeover.rke_host import read_rke_host
from kdeploy.model.files import ClusterFiles
from kdeploy.plan import planner as ordinary
from kdeploy.plan.graph import Plan
from kdeploy.plan.guards import fixed_settings
from kdeploy.plan.inputs import PlanInput
from kdeploy.state.model import ENCRYPTION, NodeRecord, State, Takeover
from kdeploy.steps.dispatch import Performers
from kdeploy.support import parallel
from kdeploy.support.errors import RefusedError

PERFORMERS: Performers = {
    actions.SnapshotRkeEtcd: steps.snapshot_rke_etcd,
    actions.ConvertNode: conversion.convert_node,
    actions.RevertNode: conversion.revert_node,
    actions.ReleaseHost: steps.release_host,
    actions.ReplaceRkeAddon: steps.replace_rke_addon,
    actions.CloseRkeAccess: steps.close_rke_access,
    actions.RemoveRke: steps.remove_rke,
    actions.RecordTakeover: steps.record_takeover,
}


def plan(session: Session, observations: HostObservations, plan_input: PlanInput) -> Plan:
    """Plan a run on a cluster that RKE built: the nodes' conversion if that is unfinished, and then the rest."""
    state = plan_input.state
    if state.rke and not observations.applied:
        require_safe_replacements(session.config, state.rke)
    if not (state.rke and state.is_converting):
        return ordinary.plan(plan_input.desired, plan_input.observed, plan_input.scope, planner.plan_closing)
    closing = replace(observations, state=state.but(rke=state.rke.but(stage="closing", converted=())))
    after = desired_for(session, closing, plan_input.scope)
    return planner.plan(
        plan_input,
        replace(
            after,
            state_change="every node has converted",
            addons=plan_input.desired.addons,
            charts=plan_input.desired.charts,
        ),
    )


def require_safe_replacements(config: ClusterConfig, takeover: Takeover) -> None:
    """Refuse to replace one of RKE's add-ons where a default, or a setting that RKE ignored, would cut traffic off."""
    replaced = {block for block in config.replace_rke_addons if takeover.kept_addons.get(block)}
    if "ingress" in replaced and "provider" not in config.ingress.model_fields_set:
        raise RefusedError(
            "Traefik, the default, would replace RKE's nginx, and does not serve Ingresses of the nginx class",
            code="unsafe_replacement",
            remedy="Set `ingress.provider: nginx` to keep serving them, or set it to `traefik` if you "
            "do want to switch.",
        )
    usual = {"port": "8472", "vni": "1"}
    unusual = [key for key, value in usual.items() if (config.network.flannel_option(key) or value) != value]
    if "network" in replaced and config.network.plugin == "canal" and unusual:
        raise RefusedError(
            f"RKE's Canal ignores `canal_flannel_backend_{unusual[0]}` but kdeploy's Canal uses it, so pod "
            "traffic between nodes would break during the replacement",
            code="unsafe_replacement",
            remedy="Remove that option from `network.options` to keep the network as it runs now.",
        )


def require_import(files: ClusterFiles) -> None:
    """Refuse to go on if there is an RKE state file and none of kdeploy's, as RKE's hosts are in use."""
    if files.rke_state.exists() and not files.state.exists():
        raise RefusedError(
            f"{files.rke_state} exists, so this cluster is managed by RKE",
            code="rke_cluster",
            remedy="Run `kdeploy import-rke` to take it over. If that cluster is gone, move the file away.",
        )


def require_as_imported(session: Session, observations: HostObservations) -> None:
    """Raise TakeoverBlockedError if the cluster or its file differs from what was imported.

    RKE may have run, or the cluster file have been edited, since the import.
    """
    recorded = {record.host_id: (record.roles, record.ip) for record in session.require_state().nodes}
    later = "Undo the change in cluster.yml, and make it after the takeover."
    blockers = [
        Blocker("this node is new since the import, or its roles or address have changed", later, record.name)
        for record in observations.staying
        if recorded.get(record.host_id) != (record.roles, record.ip)
    ]
    blockers += [
        Blocker("this host still answers, but cluster.yml no longer lists it", later, record.name)
        for record in observations.membership.leaving
        if record.name in observations.seen or record.name in observations.membership.blank
    ]
    if [observations.state.fixed[ENCRYPTION], fixed_settings(session.config)[ENCRYPTION]].count(
        "custom"
    ) == 1:
        blockers.append(Blocker("`custom_config` has been added or removed", later))
    if observations.state.upgrade:
        blockers.append(Blocker("`kubernetes_version` has changed", later))

    def compare(record: NodeRecord) -> list[Blocker]:
        host = session.control.retry(
            lambda: read_rke_host(observations.hosts[record.name], observations.seen[record.name])
        )
        return list(comparison.with_host(session.config, observations.state, record, host))

    waiting = [
        r
        for r in observations.staying
        if r.name in observations.seen and is_untouched(observations.seen[r.name])
    ]
    if not blockers:
        blockers = [b for found in parallel.each(compare, waiting, session.config.concurrency) for b in found]
    if blockers:
        raise TakeoverBlockedError("RKE's cluster", blockers)


def require_ready(session: Session, observations: HostObservations, skip: Collection[str]) -> None:
    """Check again that the workloads allow a takeover, as they may have changed since the import.

    That is skipped once a node has begun, as nothing may stop a run from repairing it.
    """
    state, seen = observations.state, observations.seen
    if state.is_converting and all(map(is_untouched, seen.values())):
        hosts = {name: observations.hosts[name] for name in seen}
        if blockers := readiness.assess(session, state, observations.clients.api, hosts, skip).blockers:
            raise TakeoverBlockedError("RKE's cluster", blockers)


def warn_of_old_keys(session: Session, before: State) -> None:
    """Warn that RKE's certificates stay valid, in the run that ends the takeover."""
    state = session.require_state()
    is_over = before.rke and state.rke and before.rke.stage != state.rke.stage == "done"
    if is_over and state.authorities["etcd"] == state.authorities["cluster"]:
        session.control.warn(
            "copies of RKE's certificates and keys stay valid, and every node's certificate gives access to "
            "etcd, until you run `kdeploy cert rotate --all-keys`"
        )


def addon_warnings(config: ClusterConfig, state: State) -> Iterator[str]:
    """Yield warnings about settings that do not reach RKE's add-ons."""
    if not (takeover := state.rke):
        return
    for block, digest in takeover.kept_addons.items():
        if takeover.keeps(block, config.replace_rke_addons) and settings_digest(config, block) != digest:
            yield (
                f"changes to `{block}` are not applied to RKE's add-on; to apply them, list it under "
                "`replace_rke_addons`"
            )

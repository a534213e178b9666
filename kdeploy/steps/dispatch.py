"""Finds the code for a step."""

from collections.abc import Callable, Mapping
from typing import Any

from kdeploy.plan import actions
from kdeploy.plan.charts import InstallChart, PrepareNamespace, RemoveChart, RepairChart
from kdeploy.plan.defragmentation import CompactEtcd, Defragment
from kdeploy.plan.encryption import RecordEncryption, RewriteSecrets
from kdeploy.plan.graph import Step
from kdeploy.plan.published_authorities import PublishAuthorities
from kdeploy.plan.upgrade import RecordUpgrade
from kdeploy.steps import (
    chart_objects,
    charts,
    components,
    defragmentation,
    drain,
    encryption,
    etcd,
    etcd_alarms,
    host_ports,
    hosts,
    images,
    network_proof,
    network_trial,
    objects,
    setups,
    snapshots,
    transaction,
    upgrade,
)
from kdeploy.steps.context import HostContext

Performer = Callable[[Any, str, Any], None]
"""Takes a context, the node's name and the action."""
Performers = Mapping[type[actions.Action], Performer]

SHARED: Performers = {
    actions.LoadImages: images.fetch_images,
    actions.LoadPodImages: images.load_pod_images,
    actions.PullImages: images.fetch_images,
    actions.PullPodImages: images.pull_pod_images,
    actions.SaveState: hosts.save_state,
    actions.ClaimHost: hosts.claim_host,
    actions.ApplySetup: setups.apply_setup,
    actions.Uninstall: hosts.uninstall,
    actions.CleanHost: hosts.clean_host,
    actions.ForgetLeftover: hosts.forget_leftover,
    actions.RunContainer: components.run_container,
    actions.ProveNetwork: network_proof.prove_network,
    actions.RestoreHostPorts: host_ports.restore_host_ports,
    actions.RestartNetworkPod: network_trial.restart_network_pod,
    actions.WriteRevocations: etcd.write_revocations,
    actions.FoundEtcd: etcd.found_etcd,
    actions.FormEtcd: etcd.form_etcd,
    actions.SnapshotEtcd: etcd.snapshot_etcd,
    actions.JoinEtcd: etcd.join_etcd,
    actions.LeaveEtcd: etcd.leave_etcd,
    actions.MoveEtcdMember: etcd.move_etcd_member,
    actions.RebuildEtcd: etcd.rebuild_etcd,
    actions.ClearEtcdAlarms: etcd_alarms.clear_alarms,
    actions.MoveSnapshots: snapshots.move_snapshots,
    actions.StopContainers: hosts.stop_containers,
    actions.Drain: drain.drain,
    actions.SyncNode: objects.sync_node,
    actions.ApplyAddon: objects.apply_addon,
    actions.RetireNode: objects.retire_node,
    actions.ForgetNode: objects.forget_node,
    actions.Vacate: upgrade.vacate,
    actions.Uncordon: upgrade.uncordon,
    actions.PlaceFiles: setups.place_files,
    actions.Commit: transaction.commit,
    PrepareNamespace: chart_objects.prepare_namespace,
    RepairChart: chart_objects.repair_chart,
    InstallChart: charts.install_chart,
    RemoveChart: charts.remove_chart,
    RecordUpgrade: upgrade.record_upgrade,
    RecordEncryption: encryption.record_encryption,
    RewriteSecrets: encryption.rewrite_secrets,
    PublishAuthorities: objects.publish_authorities,
    CompactEtcd: defragmentation.compact,
    Defragment: defragmentation.defragment,
}


def perform(context: HostContext, step: Step, own: Performers) -> None:
    """Run a step's action. `own` has the performers of the actions that only the calling feature plans."""
    assert step.action
    kind = type(step.action)
    (own.get(kind) or SHARED[kind])(context, step.node or "", step.action)

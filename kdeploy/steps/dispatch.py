"""Finds the code for a step."""

from collections.abc import Callable
from typing import Any

from kdeploy.plan import actions
from kdeploy.plan.encryption import RecordEncryption, RewriteSecrets
from kdeploy.plan.graph import Step
from kdeploy.plan.takeover import CloseRkeAccess, ConvertNode, RecordTakeover, RemoveRke, SnapshotRkeEtcd
from kdeploy.plan.upgrade import RecordUpgrade
from kdeploy.steps import (
    components,
    conversion,
    drain,
    encryption,
    etcd,
    etcd_alarms,
    hosts,
    images,
    objects,
    setups,
    snapshots,
    takeover,
    upgrade,
)
from kdeploy.steps.context import Context

Performer = Callable[[Context, str, Any], None]

PERFORMERS: dict[type[object], Performer] = {
    actions.PullImages: images.pull_images,
    actions.SaveState: hosts.save_state,
    actions.ClaimHost: hosts.claim_host,
    actions.ApplySetup: setups.apply_setup,
    actions.Uninstall: hosts.uninstall,
    actions.CleanHost: hosts.clean_host,
    actions.RunContainer: components.run_container,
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
    RecordUpgrade: upgrade.record_upgrade,
    RecordEncryption: encryption.record_encryption,
    RewriteSecrets: encryption.rewrite_secrets,
    SnapshotRkeEtcd: takeover.snapshot_rke_etcd,
    ConvertNode: conversion.convert_node,
    CloseRkeAccess: takeover.close_rke_access,
    RemoveRke: takeover.remove_rke,
    RecordTakeover: takeover.record_takeover,
}


def performs(kind: type[object]) -> Callable[[Performer], Performer]:
    """Registers the code for an action that only one operation plans."""
    return lambda performer: PERFORMERS.setdefault(kind, performer)


def perform(context: Context, step: Step) -> None:
    PERFORMERS[type(step.action)](context, step.node or "", step.action)

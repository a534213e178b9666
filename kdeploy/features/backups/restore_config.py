"""The configuration of a restore: the last finished revision, with the cluster file's nodes and version."""

from dataclasses import replace
from pathlib import Path

from kdeploy.config.recording import Recording, record
from kdeploy.config.written import Settings, node_name
from kdeploy.engine import missing_values, revisions
from kdeploy.engine.applied_config import AppliedConfig
from kdeploy.engine.host_observations import HostObservations, observe_listed
from kdeploy.engine.session import Session
from kdeploy.plan.inputs import PlanInput

_OF_THE_NODE_OBJECT = ("pool", "labels", "taints")


def following_state(session: Session) -> Session:
    """Return the session with the configuration for its present state, which may have come from the snapshot."""
    session = session.following(session.store)
    if not (session.applied and (present := session.cluster_file.salvaged)):
        return session
    version = {"kubernetes_version": present.kubernetes_version}
    return replace(session, config=session.config.model_copy(update=version))


def observe(session: Session, cert_dir: Path | None) -> HostObservations:
    """Observe the listed hosts, for a run that records its configuration and brings every node to it."""
    observations = observe_listed(session, cert_dir)
    if not (before := session.applied):
        return observations
    present = record(session.cluster_file.written, observations.state.cluster_id)[0]
    recording = with_nodes_and_version(before.recording_of(before.revision.number), present)
    observations = revisions.applying(session, observations, recording, to_all=True)
    applied = AppliedConfig(observations.state, before.finder, observations.state.history[-1])
    return replace(observations.working_from(applied), fallback=applied.with_present_values)


def check_values(session: Session, observations: HostObservations, plan_input: PlanInput) -> None:
    """Refuse to start anything with a value that is nowhere to be found, and warn of those that have changed."""
    if not (applied := observations.applied):
        return
    for name, spec in plan_input.specs.items():
        absent = [
            spec.setups[setup] for setup in spec.left_alone if setup not in observations.seen[name].setups
        ]
        parts: list[missing_values.Part] = [*spec.containers.values(), *absent]
        missing_values.require_values(applied, ((name, part) for part in parts))
    if keys := applied.missing_keys():
        session.control.warn(
            f"the value that was last applied for {', '.join(keys)} is not available on this machine. Containers "
            "and new hosts that need it get the current value from cluster.yml; run `kdeploy up` afterwards"
        )


def with_nodes_and_version(applied: Recording, present: Recording) -> Recording:
    """Take the nodes and the version from `present`. A known node keeps its pool, labels and taints."""
    known = {node_name(entry): entry for entry in applied.settings["nodes"]}
    nodes = [
        _with_keys(entry, known.get(node_name(entry), entry), *_OF_THE_NODE_OBJECT)
        for entry in present.settings["nodes"]
    ]
    settings: Settings = _with_keys(applied.settings, present.settings, "kubernetes_version") | {
        "nodes": nodes
    }
    # The tag of RKE's all-in-one image is the other way to give the version.
    images, present_images = (r.settings.get("system_images") or {} for r in (applied, present))
    if images.get("kubernetes") != present_images.get("kubernetes"):
        settings["system_images"] = _with_keys(images, present_images, "kubernetes")
    fingerprints, pools = dict(applied.fingerprints), settings.get("pools") or {}
    for name, pool in (present.settings.get("pools") or {}).items():
        if name not in pools and any(entry.get("pool") == name for entry in nodes):
            pools = settings["pools"] = pools | {name: pool}
            fingerprints |= {k: v for k, v in present.fingerprints.items() if k.startswith(f"pools.{name}.")}
    return Recording(settings, fingerprints)


def _with_keys(mapping: Settings, source: Settings, *keys: str) -> Settings:
    """Copy a mapping, with these keys as `source` has or lacks them."""
    kept = {key: value for key, value in mapping.items() if key not in keys or key in source}
    return kept | {key: source[key] for key in keys if key in source}

"""The entries of the hosts that `add-node` and `replace-node` bring into a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kdeploy.config import ClusterConfig, Node, check
from kdeploy.config.editing import NodeEdit
from kdeploy.config.nodes import SshCredentials
from kdeploy.config.recalling import recall
from kdeploy.config.recording import record
from kdeploy.config.validation import salvage
from kdeploy.config.written import Settings, Written, node_name
from kdeploy.engine.applied_config import AppliedConfig
from kdeploy.engine.run_config import NODE_LOGIN
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session
from kdeploy.support.errors import InputError, RefusedError


@dataclass(frozen=True)
class Newcomers:
    """The hosts that join, and what the cluster file needs for the next `up` to keep them."""

    nodes: tuple[Node, ...]
    """With the applied settings, and the cluster file's way to log in."""
    entries: tuple[Settings, ...]
    """As the new revision records them."""
    edit: NodeEdit | None = None
    advice: str | None = None
    """What the user has to change, where kdeploy makes no edit."""

    @property
    def names(self) -> frozenset[str]:
        return frozenset(node.name for node in self.nodes)


def require_applied(session: Session) -> AppliedConfig:
    """Return the applied configuration, or refuse if hosts cannot join from it, or the file's nodes are in doubt."""
    session.check_intent()
    state = session.require_state()
    if not session.applied or state.upgrade or not any(node.joined for node in state.nodes):
        cause = (
            "an upgrade has not finished"
            if state.upgrade
            else "`kdeploy up` has not yet finished on this cluster with this version of kdeploy"
        )
        raise RefusedError(cause, code="unfinished", remedy="Run `kdeploy up` first.")
    session.cluster_file.require_nodes(session.files.label)
    return session.applied


def listed_entries(options: RunOptions) -> list[Settings]:
    """Return the cluster file's entries, with their defaults and those of its machine lists."""
    return list(options.cluster_file.written.settings.get("nodes") or ())


def applied_entries(applied: AppliedConfig) -> list[Settings]:
    """Return the entries of the newest revision."""
    return list(applied.recording_of(applied.state.history[-1].number).settings["nodes"])


def merged_entries(entries: Sequence[Settings], new: Sequence[Settings]) -> list[Settings]:
    """Return the entries, with each new one in the place of its namesake, or else at the end."""
    return list({node_name(entry): entry for entry in (*entries, *new)}.values())


def file_of_entries(options: RunOptions) -> Path:
    """Return the file that holds `nodes`: the cluster file, or one that it includes."""
    sources = options.cluster_file.sources
    return (sources and sources.file_of_entries) or options.files.config


def build(
    session: Session, applied: AppliedConfig, listed: Sequence[Settings], wanted: Sequence[Settings]
) -> Newcomers:
    """Validate new entries. `listed` has them as the cluster file will, and `wanted` as they are to be applied."""
    logins = _as_nodes(session, listed)
    written = Written({"nodes": list(wanted)})
    entries = tuple(record(written, applied.state.cluster_id)[0].settings["nodes"])
    recording = applied.recording_of(applied.state.history[-1].number)
    settings = recording.settings | {"nodes": merged_entries(applied_entries(applied), entries)}
    config = recall(replace(recording, settings=settings), applied.finder).config
    _require_valid(config, applied.newest_config)
    by_name = {node.name: node for node in config.nodes}
    nodes = (by_name[n.name].model_copy(update={key: getattr(n, key) for key in NODE_LOGIN}) for n in logins)
    return Newcomers(tuple(nodes), entries)


def _as_nodes(session: Session, entries: Sequence[Settings]) -> tuple[Node, ...]:
    """Build the entries with the keys that the cluster file gives all of its nodes."""
    settings = session.cluster_file.written.settings
    shared = {key: settings[key] for key in (*SshCredentials.attributes(), "bastion_host") if key in settings}
    sources = session.cluster_file.sources
    result = salvage(
        shared | {"nodes": list(entries)}, session.files.folder, sources.anchored if sources else ()
    )
    errors = [f"{p.key.split('.', 2)[-1]}: {p.message}" for p in result.problems if p.level == "error"]
    if errors or not result.config:
        raise InputError("\n".join(errors), remedy="Correct that, and run the command again.")
    return result.config.nodes


def _require_valid(config: ClusterConfig, before: ClusterConfig) -> None:
    """Refuse entries that clash with the applied configuration."""
    known = {problem.message for problem in check(before)}
    if errors := [p for p in check(config) if p.level == "error" and p.message not in known]:
        is_of_pool = any(problem.key.endswith(".pool") for problem in errors)
        raise InputError(
            "\n".join(problem.message for problem in errors),
            remedy="If the pool is new, run `kdeploy up` first to apply it."
            if is_of_pool
            else "Nothing was changed.",
        )

"""What `plan` and `up` check around a cluster that RKE built."""

from collections.abc import Iterator

from kdeploy import parallel
from kdeploy.addons.builtin import settings_digest
from kdeploy.config import ClusterConfig
from kdeploy.errors import RefusedError
from kdeploy.files import ClusterFiles
from kdeploy.observe.rke import read_rke_host
from kdeploy.operations.session import Session
from kdeploy.operations.survey import Survey
from kdeploy.plan.takeover import is_untouched
from kdeploy.rke import comparison
from kdeploy.rke.blockers import Blocker, TakeoverBlockedError
from kdeploy.state.model import NodeRecord, State


def require_import(files: ClusterFiles) -> None:
    """RKE's state beside the cluster file means that its hosts are in use."""
    if files.rke_state.exists() and not files.state.exists():
        raise RefusedError(
            f"{files.rke_state} says that RKE runs this cluster",
            code="rke_cluster",
            remedy="Run `kdeploy import-rke` to take it over. If that cluster is gone, move the file away.",
        )


def require_as_imported(session: Session, survey: Survey) -> None:
    """RKE may have run, or the cluster file have been edited, since the import."""
    recorded = {record.host_id: (record.roles, record.ip) for record in session.require_state().nodes}
    later = "Put the cluster file back, and make that change after the takeover."
    blockers = [
        Blocker("it is new, or its roles or address have changed", later, record.name)
        for record in survey.roster.staying
        if recorded.get(record.host_id) != (record.roles, record.ip)
    ]
    blockers += [
        Blocker("it still answers, and the cluster file no longer lists it", later, record.name)
        for record in survey.roster.leaving
        if record.name in survey.seen or record.name in survey.roster.blank
    ]
    if survey.state.upgrade:
        blockers.append(Blocker("`kubernetes_version` has changed", later))

    def compare(record: NodeRecord) -> list[Blocker]:
        host = session.control.retry(
            lambda: read_rke_host(survey.hosts[record.name], survey.seen[record.name])
        )
        return list(comparison.with_host(session.config, survey.state, record, host))

    waiting = [
        r for r in survey.roster.staying if r.name in survey.seen and is_untouched(survey.seen[r.name])
    ]
    if not blockers:
        blockers = [b for found in parallel.each(compare, waiting, session.config.concurrency) for b in found]
    if blockers:
        raise TakeoverBlockedError("RKE's cluster", blockers)


def warn_of_old_keys(session: Session, before: State) -> None:
    """Once, at the end of the takeover."""
    state = session.require_state()
    is_over = before.rke and state.rke and before.rke.stage != state.rke.stage == "done"
    if is_over and state.authorities["etcd"] == state.authorities["cluster"]:
        session.control.warn(
            "copies of RKE's certificates stay valid, and every node's certificate opens etcd, "
            "until you run `kdeploy cert rotate --rotate-ca`"
        )


def unapplied_settings(config: ClusterConfig, state: State) -> Iterator[str]:
    for block, digest in (state.rke.kept_addons if state.rke else {}).items():
        if block not in config.replace_rke_addons and settings_digest(config, block) != digest:
            yield f"changes to `{block}` are not applied to RKE's add-on; list it under `replace_rke_addons`"

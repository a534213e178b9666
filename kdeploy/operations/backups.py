"""`etcd snapshot-save`, `snapshot-list` and `snapshot-download`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from shutil import copyfileobj
from tempfile import NamedTemporaryFile

from kdeploy import parallel
from kdeploy.clients import s3
from kdeploy.config import Role, S3Backup
from kdeploy.desired import layout
from kdeploy.desired.snapshots import PLAIN_UPLOAD, SUFFIX
from kdeploy.errors import InputError, KdeployError, RefusedError
from kdeploy.events import Notice
from kdeploy.observe.etcd import EtcdUnknownError, read_etcd
from kdeploy.operations.assessment import connect
from kdeploy.operations.session import Confirm, Session, Workspace, changing, is_critical, reading
from kdeploy.operations.survey import Survey, survey_recorded
from kdeploy.plan.etcd import quorum_refusal
from kdeploy.runner.graph_run import combine
from kdeploy.snapshots import Snapshot, archive, names, on_host, sealing
from kdeploy.snapshots.names import Copy
from kdeploy.snapshots.shelf import Shelf, scratch_beside
from kdeploy.state import codec
from kdeploy.state.lock import local_lock


def save(
    workspace: Workspace,
    name: str | None,
    settings: S3Backup | None,
    download: Path | None,
    *,
    replace: bool,
    confirm: Confirm | None,
) -> Snapshot:
    name = names.for_new(name)
    require_own_etcd(workspace)
    target = _target(download, name, workspace.passphrase) if download else None
    with (
        changing(workspace, "etcd snapshot-save") as session,
        shelf_of(session, settings) as shelf,
        scratch_beside(session.files.state) as scratch,
    ):
        session.check_intent()
        survey = survey_recorded(session, check_settings=False)
        members = [record.name for record in survey.roster.staying if Role.ETCD in record.roles]
        failures, earlier = [], shelf.on_hosts()[0]
        try:
            earlier += shelf.in_s3(name)
        except KdeployError as error:
            # The hosts still get their copies.
            failures.append(error)
        earlier = [copy for copy in earlier if copy.name == name]
        taken = [*map(str, earlier), *([str(target)] if target and target.exists() else [])]
        if taken and not (replace or (confirm and confirm(f"Replace {taken[0]}?"))):
            raise RefusedError(
                f"{taken[0]} exists",
                code="snapshot_exists",
                remedy="Choose another name, or pass --yes to replace it.",
            )

        file = scratch / "snapshot"
        donor = _take(session, survey, members, name, file)
        others = [node for node in members if node != donor and node in survey.hosts]
        path = on_host.path_of(shelf.paths, name)

        def send(node: str) -> None:
            session.control.retry(lambda: on_host.upload(survey.hosts[node], file, path))

        sent = dict(zip(others, parallel.attempt_each(send, others), strict=True))
        for node in members:
            if problem := survey.absent.get(node) or sent.get(node):
                session.control.warn(f"has no copy of {name}: {problem.message}", node)
        copies = [copy for copy in shelf.on_hosts()[0] if copy.path == path]
        if target or shelf.bucket:
            file = _for_export(file, workspace.passphrase)
        if target:
            _deliver(file, target)
        if failures:
            failures[0].message += f"\n{name} is saved on {', '.join(copy.place for copy in copies)}."
            raise failures[0]
        return _summary([*copies, *_upload(session, shelf, file, name, earlier)], target)


def listing(workspace: Workspace, settings: S3Backup | None) -> list[Snapshot]:
    with reading(workspace, "etcd snapshot-list", damaged_ok=True) as session:
        failures = _connect(session, only_s3=bool(settings))
        with shelf_of(session, settings, only_s3=bool(settings)) as shelf:
            if failures and not shelf.hosts and not shelf.bucket:
                raise combine(failures)
            copies, failed = shelf.on_hosts()
            for node, reason in failed.items():
                session.control.warn(f"its last recurring snapshot failed: {reason}", node)
            try:
                copies += shelf.in_s3()
            except KdeployError as error:
                if not copies:
                    raise
                session.control.warn(str(error))
    by_name: dict[str, list[Copy]] = {}
    for copy in copies:
        by_name.setdefault(copy.name, []).append(copy)
    return sorted(map(_summary, by_name.values()), key=lambda snapshot: snapshot.created)


def download(workspace: Workspace, name: str, settings: S3Backup | None, destination: Path) -> Path:
    name, command = names.without_suffix(name.strip()), "etcd snapshot-download"
    _target(destination, name, workspace.passphrase)
    with (
        local_lock(workspace.files.state, command, workspace.lock_timeout),
        reading(workspace, command, damaged_ok=True) as session,
        scratch_beside(session.files.state) as scratch,
    ):
        _connect(session, only_s3=bool(settings))
        file = scratch / "snapshot"
        with shelf_of(session, settings, only_s3=bool(settings)) as shelf:
            contents = shelf.fetch(
                name, file, lambda label: archive.read(file, label, workspace.passphrase, scratch)
            )
        if contents.manifest:
            file = _for_export(file, workspace.passphrase)
        suffix = None if contents.manifest else names.RKE_SUFFIX
        if (target := _target(destination, name, workspace.passphrase, suffix)).exists():
            raise RefusedError(f"{target} exists", code="snapshot_exists", remedy="Name another file.")
        _deliver(file, target)
        return target


def require_own_etcd(workspace: Workspace) -> None:
    if workspace.config.services.etcd.external_urls:
        raise InputError(
            "this cluster's etcd is external", remedy="Back it up and restore it with etcdctl and etcdutl."
        )


@contextmanager
def shelf_of(session: Session, settings: S3Backup | None, *, only_s3: bool = False) -> Iterator[Shelf]:
    """`settings` replace the cluster file's S3 block."""
    config, fleet, state = session.config, session.fleet, session.store.state
    settings = settings or config.services.etcd.backup_config.s3backupconfig
    entries = [entry for entry in config.nodes if is_critical(entry) and not only_s3]
    hosts = {entry.name: fleet.host(entry) for entry in entries if not fleet.failure(entry)}
    paths = layout.DataPaths(state.fixed["prefix_path"] if state else config.prefix_path)
    with ExitStack() as stack:
        bucket = stack.enter_context(s3.opened(settings)) if settings else None
        yield Shelf(hosts, paths, bucket, session.control.warn)


def _connect(session: Session, *, only_s3: bool) -> list[KdeployError]:
    entries = [entry for entry in session.config.nodes if is_critical(entry) and not only_s3]
    session.fleet.connect(entries)
    failures = [failure for entry in entries if (failure := session.fleet.failure(entry))]
    for failure in failures:
        session.control.warn(f"its snapshots cannot be listed: {failure.message}", failure.node)
    return failures


def _take(session: Session, survey: Survey, members: list[str], name: str, file: Path) -> str:
    """Takes it on the first healthy member that manages to, and verifies it here. Returns that node."""
    running = [node for node in members if node in survey.seen and survey.seen[node].runs(layout.ETCD)]
    try:
        view = session.control.retry(
            lambda: read_etcd(connect(survey), survey.state.etcd_cluster_id, running)
        )
    except EtcdUnknownError:
        raise
    except KdeployError as error:
        raise quorum_refusal(f"{error.message}, so a snapshot might miss writes") from error
    store, paths = session.store, layout.DataPaths(survey.state.fixed["prefix_path"])
    assert store.header
    # Encoded afresh, as a passphrase may have been set since the file was written.
    state = codec.encode(store.header, survey.state, store.passphrase)
    failures = []
    for node in view.nodes.values():
        host = survey.hosts[node]
        session.control.emit(Notice(f"taking {name}", node))
        try:
            on_host.take(host, paths, name, state, session.config.services.etcd.backup_config.timeout)
            on_host.download(host, on_host.path_of(paths, name), file)
            archive.read(file, f"the copy of {name} on {node}", None, file.parent)
        except KdeployError as error:
            session.control.warn(f"could not take it: {error.message}", node)
            failures.append(KdeployError(error.message, code="snapshot", node=node, remedy=error.remedy))
        else:
            return node
    raise combine(failures)


def _upload(session: Session, shelf: Shelf, file: Path, name: str, earlier: list[Copy]) -> list[Copy]:
    if not (bucket := shelf.bucket):
        return []
    if not session.store.passphrase:
        session.control.warn(PLAIN_UPLOAD)
    key = bucket.place.prefix + name + _suffix(session.store.passphrase)
    try:
        bucket.upload(file, key)
    except KdeployError as error:
        error.message += f"\n{name} is saved on the hosts."
        raise
    for copy in earlier:
        if not copy.node and copy.path != key and not copy.path.endswith(names.RKE_SUFFIX):
            bucket.delete(copy.path)
    return [copy for copy in shelf.in_s3(name) if copy.path == key]


def _suffix(passphrase: str | None) -> str:
    return names.SEALED_SUFFIX if passphrase else SUFFIX


def _for_export(file: Path, passphrase: str | None) -> Path:
    with file.open("rb") as source:
        if not passphrase or source.peek(len(sealing.FAMILY)).startswith(sealing.FAMILY):
            return file
        with (sealed := file.with_name("sealed")).open("wb") as target:
            target.writelines(sealing.seal(source, passphrase))
    return sealed


def _target(destination: Path, name: str, passphrase: str | None, suffix: str | None = None) -> Path:
    path = destination.expanduser().absolute()
    if path.is_dir():
        return path / f"{name}{suffix or _suffix(passphrase)}"
    if not path.parent.is_dir():
        raise InputError(f"there is no directory {path.parent}", remedy="Create it, or name another place.")
    return path


def _deliver(file: Path, target: Path) -> None:
    """Private, and whole or not at all."""
    with (
        file.open("rb") as source,
        NamedTemporaryFile(dir=target.parent, suffix=".part", delete=False) as part,
    ):
        try:
            copyfileobj(source, part)
            part.flush()
            os.fsync(part.fileno())
            part.close()
            Path(part.name).replace(target)
        finally:
            Path(part.name).unlink(missing_ok=True)


def _summary(copies: list[Copy], file: Path | None = None) -> Snapshot:
    first = min(copies, key=lambda copy: copy.modified)
    places = tuple(dict.fromkeys(copy.place for copy in copies))
    return Snapshot(first.name, first.kind, first.modified, first.size, places, file)

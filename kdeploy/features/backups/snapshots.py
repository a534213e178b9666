"""`etcd snapshot-save`, `snapshot-list` and `snapshot-download`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from shutil import copyfileobj

from kdeploy.clients import s3
from kdeploy.clients.snapshots import archive, names, on_host, sealing
from kdeploy.clients.snapshots.names import Copy
from kdeploy.clients.snapshots.store import SnapshotStore, scratch_beside
from kdeploy.config import Role, S3Backup
from kdeploy.config.placeholders import fingerprints_in
from kdeploy.desired import layout
from kdeploy.desired.setups.snapshots import SUFFIX, S3Place, may_upload_plain
from kdeploy.engine import uploads
from kdeploy.engine.host_observations import HostObservations, observe_recorded
from kdeploy.engine.missing_values import missing_value
from kdeploy.engine.root_access import start_helpers
from kdeploy.engine.run_options import Confirm, RunOptions
from kdeploy.engine.session import Session, changing, reading
from kdeploy.features.backups.local_copy import SNAPSHOT_FILE
from kdeploy.model.events import Notice
from kdeploy.model.reports import Snapshot
from kdeploy.observe.etcd import EtcdUnknownError, read_etcd
from kdeploy.plan.etcd_changes import quorum_refusal
from kdeploy.state import codec
from kdeploy.state.lock import local_lock
from kdeploy.state.snapshot_key import FAMILY
from kdeploy.support import parallel
from kdeploy.support.errors import InputError, KdeployError, RefusedError, combine
from kdeploy.support.output_files import require_place


def save(
    options: RunOptions,
    name: str | None,
    settings: S3Backup | None,
    download: Path | None,
    *,
    replace: bool,
    confirm: Confirm | None,
) -> Snapshot:
    """Take a snapshot, and copy it to every etcd host, to S3 and to `download`."""
    name = names.for_new(name)
    require_own_etcd(options)
    target = _target(download, name, options.passphrase) if download else None
    if target:
        SNAPSHOT_FILE.check(target)
    with (
        changing(options, "etcd snapshot-save") as session,
        snapshot_store(session, settings) as snapshots,
        scratch_beside(session.files.state) as scratch,
    ):
        session.check_intent()
        _check_upload(session, settings)
        observations = observe_recorded(session, check_settings=False)
        earlier, s3_failure = _copies_named(snapshots, name)
        if not replace:
            _ask_to_replace([*earlier, *([target] if target and target.exists() else [])], confirm)
        file = scratch / "snapshot"
        donor = _take(session, observations, name, file)
        copies = _copy_to_members(session, observations, snapshots, name, file, donor)
        if target or snapshots.bucket:
            file = _for_export(file, options.passphrase)
        if target:
            _deliver(file, target)
        if s3_failure:
            s3_failure.message += f"\n{name} is saved on {', '.join(copy.place for copy in copies)}."
            raise s3_failure
        return _summary([*copies, *_upload(session, snapshots, file, name, earlier)], target)


def listing(options: RunOptions, settings: S3Backup | None) -> list[Snapshot]:
    """List the snapshots on the hosts and in S3, oldest first."""
    with reading(options, "etcd snapshot-list", damaged_ok=True) as session:
        failures = _connect(session, only_s3=bool(settings))
        with snapshot_store(session, settings, only_s3=bool(settings)) as snapshots:
            if failures and not snapshots.hosts and not snapshots.bucket:
                raise combine(failures)
            copies, failed = snapshots.on_hosts()
            for node, reason in failed.items():
                session.control.warn(f"the last recurring snapshot on this host failed: {reason}", node)
            try:
                copies += snapshots.in_s3()
            except KdeployError as error:
                if not copies:
                    raise
                session.control.warn(str(error))
    by_name: dict[str, list[Copy]] = {}
    for copy in copies:
        by_name.setdefault(copy.name, []).append(copy)
    return sorted(map(_summary, by_name.values()), key=lambda snapshot: snapshot.created)


def download(options: RunOptions, name: str, settings: S3Backup | None, destination: Path) -> Path:
    """Verify a snapshot, and copy it to this machine."""
    name, command = names.without_suffix(name.strip()), "etcd snapshot-download"
    _target(destination, name, options.passphrase)
    with (
        local_lock(options.files.state, command, options.lock_timeout),
        reading(options, command, damaged_ok=True) as session,
        scratch_beside(session.files.state) as scratch,
    ):
        _connect(session, only_s3=bool(settings))
        file = scratch / "snapshot"
        with snapshot_store(session, settings, only_s3=bool(settings)) as snapshots:
            contents = snapshots.fetch(
                name, file, lambda label: archive.read(file, label, options.passphrase, scratch)
            )
        if contents.manifest:
            file = _for_export(file, options.passphrase)
        suffix = None if contents.manifest else names.RKE_SUFFIX
        if (target := _target(destination, name, options.passphrase, suffix)).exists():
            raise RefusedError(f"{target} exists", code="snapshot_exists", remedy="Name another file.")
        _deliver(file, target)
        return target


def require_own_etcd(options: RunOptions) -> None:
    if options.config.services.etcd.external_urls:
        raise InputError(
            "this cluster uses an external etcd, which kdeploy does not manage",
            remedy="Use etcdctl and etcdutl to back up and restore an external etcd.",
        )


@contextmanager
def snapshot_store(
    session: Session, settings: S3Backup | None, *, only_s3: bool = False
) -> Iterator[SnapshotStore]:
    """Open the places where snapshots are kept. `settings` replace the cluster file's S3 block."""
    config, pool, state = session.config, session.pool, session.store.state
    settings = settings or config.services.etcd.backup_config.s3backupconfig
    if settings and session.applied:
        keys = (key.get_secret_value() for key in (settings.access_key, settings.secret_key) if key)
        if marks := fingerprints_in(*keys, settings.custom_ca or ""):
            raise missing_value(session.applied.missing_keys(marks), "this command uses S3")
    entries = [entry for entry in config.nodes if entry.is_critical and not only_s3]
    hosts = {entry.name: pool.host(entry) for entry in entries if not pool.failure(entry)}
    paths = layout.DataPaths(state.fixed["prefix_path"] if state else config.prefix_path)
    with ExitStack() as stack:
        bucket = stack.enter_context(s3.opened(settings)) if settings else None
        yield SnapshotStore(hosts, paths, bucket, session.control.warn)


def _check_upload(session: Session, given: S3Backup | None) -> None:
    """Refuse a readable upload that the cluster file does not allow. `given` is a target from the command line."""
    in_file = session.config.services.etcd.backup_config.s3backupconfig
    if not (target := given or in_file) or session.store.passphrase:
        return
    if in_file and (S3Place.of(in_file).url, in_file.bucket_name) == (
        S3Place.of(target).url,
        target.bucket_name,
    ):
        target = in_file
    if not may_upload_plain(target, session.require_state()):
        uploads.require_encryption(target, None)
    elif not target.unencrypted:
        session.control.warn(
            "the snapshot is uploaded to S3 unencrypted, so the cluster's keys in it are readable; after the "
            "next `up`, uploads need a passphrase"
        )


def _connect(session: Session, *, only_s3: bool) -> list[KdeployError]:
    """Log in to the hosts that keep snapshots. Warn of each failure, and return them."""
    entries = [entry for entry in session.config.nodes if entry.is_critical and not only_s3]
    start_helpers(session.pool, entries)
    failures = session.pool.failures(entries)
    for failure in failures:
        session.control.warn(f"cannot list the snapshots on this host: {failure.message}", failure.node)
    return failures


def _copies_named(snapshots: SnapshotStore, name: str) -> tuple[list[Copy], KdeployError | None]:
    """Return the copies of this name, and S3's failure if it has one. The hosts get their copies all the same."""
    copies, failure = snapshots.on_hosts()[0], None
    try:
        copies += snapshots.in_s3(name)
    except KdeployError as error:
        failure = error
    return [copy for copy in copies if copy.name == name], failure


def _ask_to_replace(taken: Sequence[Copy | Path], confirm: Confirm | None) -> None:
    if taken and not (confirm and confirm(f"Replace {taken[0]}?")):
        remedy = "Choose another name, or pass --yes to replace it."
        raise RefusedError(f"{taken[0]} exists", code="snapshot_exists", remedy=remedy)


def _copy_to_members(
    session: Session,
    observations: HostObservations,
    snapshots: SnapshotStore,
    name: str,
    file: Path,
    donor: str,
) -> list[Copy]:
    """Send a snapshot to the other etcd hosts, and return the copies that now exist."""
    others = [r.name for r in observations.staying if Role.ETCD in r.roles and r.name != donor]
    path = on_host.path_of(snapshots.paths, name)

    def send(node: str) -> None:
        if node in observations.absent:
            raise observations.absent[node]
        session.control.retry(lambda: on_host.upload(observations.hosts[node], file, path))

    for node, problem in parallel.outcomes(send, others):
        if problem:
            session.control.warn(f"could not copy {name} to this host: {problem.message}", node)
    return [copy for copy in snapshots.on_hosts()[0] if copy.path == path]


def _take(session: Session, observations: HostObservations, name: str, file: Path) -> str:
    """Take the snapshot on the first healthy member that can, verify it here, and return that node."""
    running = observations.running(layout.ETCD)
    try:
        view = session.control.retry(
            lambda: read_etcd(observations.clients, observations.state.etcd_cluster_id, running)
        )
    except EtcdUnknownError:
        raise
    except KdeployError as error:
        raise quorum_refusal(f"{error.message}, so a snapshot might miss writes") from error
    store, paths = session.store, session.pool.paths
    assert store.header
    # Encoded afresh, as a passphrase may have been set since the file was written.
    state = codec.encode(store.header, observations.state, store.passphrase)
    failures = []
    for node in view.nodes.values():
        host = observations.hosts[node]
        session.control.emit(Notice(f"taking {name}", node))
        try:
            on_host.take(host, paths, name, state, session.config.services.etcd.backup_config.timeout)
            on_host.download(host, on_host.path_of(paths, name), file)
            archive.read(file, f"the copy of {name} on {node}", None, file.parent)
        except KdeployError as error:
            session.control.warn(f"could not take the snapshot on this host: {error.message}", node)
            failures.append(KdeployError(error.message, code="snapshot", node=node, remedy=error.remedy))
        else:
            return node
    raise combine(failures)


def _upload(
    session: Session, snapshots: SnapshotStore, file: Path, name: str, earlier: list[Copy]
) -> list[Copy]:
    """Upload the snapshot to S3, and delete the earlier copies of its name there."""
    if not (bucket := snapshots.bucket):
        return []
    key = bucket.place.prefix + name + _suffix(session.store.passphrase)
    try:
        bucket.upload(file, key)
    except KdeployError as error:
        error.message += f"\n{name} is saved on the hosts."
        raise
    for copy in earlier:
        if not copy.node and copy.path != key and not copy.path.endswith(names.RKE_SUFFIX):
            bucket.delete(copy.path)
    return [copy for copy in snapshots.in_s3(name) if copy.path == key]


def _suffix(passphrase: str | None) -> str:
    return names.SEALED_SUFFIX if passphrase else SUFFIX


def _for_export(file: Path, passphrase: str | None) -> Path:
    """Return the snapshot as it may leave the hosts: encrypted, if there is a passphrase."""
    with file.open("rb") as source:
        if not passphrase or source.peek(len(FAMILY)).startswith(FAMILY):
            return file
        with (sealed := file.with_name("sealed")).open("wb") as target:
            target.writelines(sealing.seal(source, passphrase))
    return sealed


def _target(destination: Path, name: str, passphrase: str | None, suffix: str | None = None) -> Path:
    """Return the path to download to, given a file or a directory."""
    path = destination.expanduser()
    if path.is_dir():
        path /= f"{name}{suffix or _suffix(passphrase)}"
    require_place(path)
    return path.absolute()


def _summary(copies: list[Copy], file: Path | None = None) -> Snapshot:
    first = min(copies, key=lambda copy: copy.modified)
    places = tuple(dict.fromkeys(copy.place for copy in copies))
    return Snapshot(first.name, first.kind, first.modified, first.size, places, file)


def _deliver(file: Path, target: Path) -> None:
    with file.open("rb") as source, SNAPSHOT_FILE.open(target) as copy:
        copyfileobj(source, copy)

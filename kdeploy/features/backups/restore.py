"""`etcd snapshot-restore`: replaces the cluster's data with a snapshot's, on the hosts that cluster.yml lists.

Until the stage RESTORED is recorded no API server starts, so a run that was cut short before then starts over.
"""

import gzip
import hashlib
import re
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kdeploy.clients.snapshots import archive, names
from kdeploy.clients.snapshots.store import scratch_beside
from kdeploy.config import Role, S3Backup
from kdeploy.desired.model import digest
from kdeploy.engine import preflight, state_copies, uploads
from kdeploy.engine.execution import StepLog, context_for, run_plan
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.plan_input import gather_plan_input
from kdeploy.engine.run_options import Confirm, RunOptions
from kdeploy.engine.session import Session, changing
from kdeploy.features.backups import origin, planner, recover_etcd, restore_config, restore_state
from kdeploy.features.backups.snapshots import require_own_etcd, snapshot_store
from kdeploy.features.backups.steps import PERFORMERS, discard_unpacked
from kdeploy.features.converge.change import Change, warn_of_left_addons
from kdeploy.features.converge.consent import Consent
from kdeploy.model.events import Notice
from kdeploy.model.observed import HostSeen
from kdeploy.model.results import Result
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.scope import EVERYTHING, MEMBERSHIP, Scope
from kdeploy.state.model import REMOVAL, Intent, State, names_with
from kdeploy.steps import flag_trial
from kdeploy.support import parallel
from kdeploy.support.errors import InputError, KdeployError, RefusedError, combine

COMMAND = "etcd snapshot-restore"
RESTORED, TIDIED = "restored", "tidied"
# A revision taken from the clock is beyond any that a client has seen, however often a cluster is restored.
_REVISIONS_A_SECOND = 10_000
_KEY_NAME = re.compile(rb"k8s:enc:(?:aescbc|aesgcm|secretbox):v1:([\w.-]{1,100}):")


@dataclass(frozen=True)
class Request:
    source: str | Path
    """A snapshot's name, or a file on this machine."""
    s3: S3Backup | None = None
    use_local_state: bool = False
    cert_dir: Path | None = None
    skip_checks: Collection[str] = ()
    yes: bool = False
    confirm: Confirm | None = None

    @property
    def label(self) -> str:
        source = self.source
        return source.name if isinstance(source, Path) else names.without_suffix(source.strip())

    @cached_property
    def identity(self) -> str:
        """A hash that tells this snapshot from another of the same name, in another folder or bucket."""
        if isinstance(self.source, Path):
            with self.source.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        return digest(self.label, self.s3 and (self.s3.endpoint, self.s3.bucket_name, self.s3.folder))


@dataclass(frozen=True)
class _Verified:
    origin: origin.Origin
    database: Path
    key_names: frozenset[str]


def restore(options: RunOptions, request: Request) -> Result:
    """Replace the cluster's data with a snapshot's, and return once the cluster is usable."""
    # A node that an error had dropped from the list would count as dead.
    options.cluster_file.require_nodes(options.files.label, "kubernetes_version")
    require_own_etcd(options)
    if isinstance(request.source, Path) and not request.source.is_file():
        raise InputError(
            f"there is no file {request.source}", code="snapshot_missing", remedy="Correct --file."
        )
    with StepLog() as log, changing(options, COMMAND, damaged_ok=True) as session:
        if not _stage(session, request):
            with scratch_beside(session.files.state) as scratch:
                log.add(_swap(session, request, _verify(session, request, scratch)))
        if _stage(session, request) == RESTORED:
            api_servers = _plan_start(session, request, MEMBERSHIP)
            context = context_for(session, api_servers.observations)
            log.add(run_plan(context, api_servers.plan).require())
            log.add(
                run_plan(context, planner.plan_tidy(api_servers.plan_input, TIDIED), PERFORMERS).require()
            )
        everything = _plan_start(session, request, EVERYTHING)
        warn_of_left_addons(session, everything.observations, with_charts=True)
        result = log.add(everything.apply())
        everything.end_intent(then=_suspended)
        return result


def _plan_start(session: Session, request: Request, scope: Scope) -> Change:
    """Plan the start on the restored data. The file may have lost nodes since a run that was cut short."""
    session = restore_config.following_state(session)
    observations = restore_config.observe(session, request.cert_dir)
    Consent(request.yes, confirm=request.confirm).require(observations.membership)
    plan_input = gather_plan_input(session, observations, scope)
    try:
        change = Change.of(session, observations, plan_input)
    except InputError as error:
        if error.code != "bad_chart":
            raise
        session.control.warn(
            f"the restore skips your charts and manifests, so run `kdeploy up` afterwards: {error.message}"
        )
        builtin = tuple(addon for addon in plan_input.desired.addons if not addon.is_users)
        desired = replace(plan_input.desired, addons=builtin, charts=None)
        change = Change.of(session, observations, replace(plan_input, desired=desired))
    change.refuse_unintended()
    return change


def _stage(session: Session, request: Request) -> str | None:
    """Return how far an earlier restore of this snapshot came. Naming another snapshot starts over."""
    intent = session.store.state.intent if session.store.state else None
    ours = intent and intent.command == COMMAND and intent.details.get("identity") == request.identity
    return intent.details.get("stage") if intent and ours else None


def _suspended(intent: Intent | None) -> Intent | None:
    """Return the unfinished operation that is still to be finished once the data is back."""
    if intent and intent.command == COMMAND:
        earlier = intent.details.get("suspended")
        return Intent.model_validate_json(earlier) if earlier else None
    return None if intent and intent.command in (recover_etcd.COMMAND, REMOVAL) else intent


def _verify(session: Session, request: Request, scratch: Path) -> _Verified:
    """Fetch the snapshot, check that it is whole, and unpack its database into `scratch`."""
    passphrase, database = session.store.passphrase, scratch / "etcd.db.gz"

    def read(file: Path, label: str) -> _Verified:
        key_names: set[bytes] = set()
        with gzip.open(database, "wb", compresslevel=1) as packed:

            def keep(chunk: bytes) -> None:
                packed.write(chunk)
                key_names.update(_KEY_NAME.findall(chunk))

            contents = archive.read(file, label, passphrase, scratch, keep)
        found = origin.read(contents, label, passphrase, use_state=not request.use_local_state)
        taken = f", taken at {contents.manifest.created}," if contents.manifest else ""
        session.control.emit(Notice(f"{label}{taken} passed the integrity check"))
        return _Verified(found, database, frozenset(name.decode() for name in key_names))

    if isinstance(request.source, Path):
        return read(request.source, str(request.source))
    fetched = scratch / "snapshot"
    with snapshot_store(session, request.s3, only_s3=bool(request.s3)) as snapshots:
        return snapshots.fetch(request.label, fetched, lambda label: read(fetched, label))


def _swap(session: Session, request: Request, verified: _Verified) -> Result:
    """Check everything, then stop the cluster and give each etcd member the snapshot's data."""
    state, is_live = _starting_state(session, request, verified.origin)
    session = restore_config.following_state(session)
    if not is_live:
        uploads.require_encryption(uploads.scheduled_target(session.config), session.store.passphrase)
    # In memory only: the first step that saves it comes after every check.
    session.store.state = restore_state.fitted(session.config, state, verified.origin, verified.key_names)
    observations = restore_config.observe(session, request.cert_dir)
    plan_input, context = gather_plan_input(session, observations), context_for(session, observations)
    _check_restorable(session, observations, plan_input, state.intent if is_live else None)
    restore_config.check_values(session, observations, plan_input)
    preflight.require_fit(session, preflight.examine_changing(session, observations, request.skip_checks))
    _require_intended(session, request, observations, plan_input, state if is_live else None)
    _ask(request, foreign=is_live and restore_state.is_foreign(state, verified.origin))
    flag_trial.try_restarts(context, planner.changed_containers(plan_input))

    noted = planner.without_the_dead(plan_input).but(intent=_intent(request, _suspended(state.intent)))
    seed = planner.Seed(verified.database, secrets.token_hex(8), int(time.time() * _REVISIONS_A_SECOND))
    try:
        return run_plan(context, planner.plan_swap(plan_input, noted, seed, RESTORED), PERFORMERS).require()
    except KdeployError:
        with suppress(KdeployError):
            parallel.each(lambda node: discard_unpacked(context, node), names_with(Role.ETCD, noted.nodes))
        raise


def _check_restorable(
    session: Session, observations: HostObservations, plan_input: PlanInput, unfinished: Intent | None
) -> None:
    """Refuse a restore while a new host is down, or while another operation can and must finish first."""
    known = {record.name for record in plan_input.membership.staying}
    if strangers := [error for name, error in observations.absent.items() if name not in known]:
        raise combine(strangers)
    # An operation that cannot finish without etcd must not stand in the way of getting etcd back.
    if unfinished and (
        unfinished.command == REMOVAL or (_suspended(unfinished) and plan_input.observed.members)
    ):
        session.check_intent()
    planner.check_restorable(plan_input)


def _require_intended(
    session: Session,
    request: Request,
    observations: HostObservations,
    plan_input: PlanInput,
    live: State | None,
) -> None:
    """Apply `up`'s guards before anything stops: consent for lost roles, and the typo guard if the file is applied."""
    Consent(request.yes, confirm=request.confirm).require_for_roles(live, plan_input.membership)
    if session.applied or not plan_input.observed.api:
        return
    try:
        change = Change.of(session, observations, plan_input, with_helm=False)
    except RefusedError:  # a restore may mend what `up` refuses
        return
    change.refuse_unintended()


def _intent(request: Request, suspended: Intent | None) -> Intent:
    details = {"snapshot": request.label, "identity": request.identity}
    return Intent(
        command=COMMAND, details=details | ({"suspended": suspended.model_dump_json()} if suspended else {})
    )


def _starting_state(session: Session, request: Request, found: origin.Origin) -> tuple[State, bool]:
    """Return the state file's state, else the hosts', else the snapshot's, and whether its cluster exists."""
    store = session.store
    sightings: list[HostSeen] = [] if store.state else state_copies.fetch_newest(session)
    if store.state:
        session.check_takeover()
        if found.service_account_key is None and not request.use_local_state:
            session.control.warn(
                "the snapshot contains no state file, so your state file must have the keys that its data needs"
            )
        return store.state, True
    if found.service_account_key is None:
        raise RefusedError(
            f"there is no state file at {session.files.state}, and the snapshot has no state or "
            "--use-local-state was given",
            code="state_missing",
            remedy="Run the command without --use-local-state. If the snapshot contains no state, run "
            "`kdeploy up` first.",
        )
    if not found.state:
        return restore_state.new_state(session.config, found), False
    store.use(found.state_file, "the snapshot's state")
    # Hosts that joined after the snapshot are wiped and join again.
    recorded = {record.host_id for record in found.state.nodes}
    later = {seen.facts.identity.host_id for seen in sightings if seen.facts.identity} - recorded
    return found.state.retiring(later), False


def _ask(request: Request, *, foreign: bool) -> None:
    """Ask before the data is replaced. As with RKE, a script needs no --yes to restore a cluster's own snapshot."""
    whose = "another cluster's snapshot" if foreign else "the snapshot"
    question = f"Stop the cluster and replace all of its data with {whose} {request.label}?"
    if request.yes or (request.confirm(question) if request.confirm else not foreign):
        return
    raise RefusedError(
        f"{request.label} is a snapshot of another cluster" if foreign else "nothing was restored",
        code="not_confirmed",
        remedy="Pass --yes to replace this cluster's data with the snapshot.",
    )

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

from kdeploy import parallel
from kdeploy.config import Role, S3Backup
from kdeploy.desired.model import digest
from kdeploy.errors import InputError, KdeployError, RefusedError
from kdeploy.events import Notice
from kdeploy.observed import HostSeen
from kdeploy.operations import (
    bundled,
    next_state,
    preflight,
    recover_etcd,
    recover_state,
    restore_state,
    teardown,
)
from kdeploy.operations.assessment import Assessment, assess
from kdeploy.operations.backups import require_own_etcd, shelf_of
from kdeploy.operations.converge import Consent, carry_out
from kdeploy.operations.execution import context_for, run_plan
from kdeploy.operations.session import Confirm, Session, Workspace, changing
from kdeploy.operations.survey import survey_listed
from kdeploy.plan import restore as planner
from kdeploy.plan.graph import Plan
from kdeploy.plan.planner import make_plan
from kdeploy.results import Result, StepReport
from kdeploy.runner.graph_run import combine
from kdeploy.snapshots import archive, names, origin
from kdeploy.snapshots.shelf import scratch_beside
from kdeploy.state.model import Intent, State
from kdeploy.steps import trials
from kdeploy.steps.restore import discard_unpacked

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
        """Two folders or two buckets may hold different snapshots of one name."""
        if isinstance(self.source, Path):
            with self.source.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        return digest(self.label, self.s3 and (self.s3.endpoint, self.s3.bucket_name, self.s3.folder))


@dataclass(frozen=True)
class _Verified:
    origin: origin.Origin
    database: Path
    key_names: frozenset[str]


def restore(workspace: Workspace, request: Request) -> Result:
    require_own_etcd(workspace)
    if isinstance(request.source, Path) and not request.source.is_file():
        raise InputError(
            f"there is no file {request.source}", code="snapshot_missing", remedy="Correct --file."
        )
    steps: list[StepReport] = []
    try:
        with changing(workspace, COMMAND, damaged_ok=True) as session:
            if not _stage(session, request):
                with scratch_beside(session.files.state) as scratch:
                    _swap(session, request, _verify(session, request, scratch), steps)
            if _stage(session, request) == RESTORED:
                assessment = _reassess(session, request, membership_only=True)
                _run(session, assessment, make_plan(assessment.situation), steps)
                _run(session, assessment, planner.plan_tidy(assessment.situation, TIDIED), steps)
            assessment = _reassess(session, request)
            made = make_plan(assessment.situation)
            if workspace.bundle:
                made = bundled.from_bundle(session, assessment, made, workspace.bundle)
            result = carry_out(session, assessment, made)
            context_for(session, assessment.survey, assessment.clients).ledger.update(
                lambda state: state.but(intent=_suspended(state.intent))
            )
    except KdeployError as error:
        last = error.result or Result(failed_nodes=(error.node,) if error.node else ())
        raise replace(last, steps=(*steps, *last.steps)).failing(error) from error.__cause__
    return replace(result, steps=(*steps, *result.steps))


def _reassess(session: Session, request: Request, *, membership_only: bool = False) -> Assessment:
    """The file may have lost nodes since a run that was cut short."""
    survey = survey_listed(session, request.cert_dir)
    Consent(request.yes, confirm=request.confirm).require(survey.roster)
    return assess(session, survey, membership_only=membership_only)


def _stage(session: Session, request: Request) -> str | None:
    """Naming another snapshot starts over, which is the way out of one that does not work."""
    intent = session.store.state.intent if session.store.state else None
    ours = intent and intent.command == COMMAND and intent.details.get("identity") == request.identity
    return intent.details.get("stage") if intent and ours else None


def _suspended(intent: Intent | None) -> Intent | None:
    """The unfinished operation that is still to be finished once the data is back."""
    if intent and intent.command == COMMAND:
        earlier = intent.details.get("suspended")
        return Intent.model_validate_json(earlier) if earlier else None
    return None if intent and intent.command in (recover_etcd.COMMAND, teardown.COMMAND) else intent


def _verify(session: Session, request: Request, scratch: Path) -> _Verified:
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
        session.control.emit(Notice(f"{label}{taken} is whole"))
        return _Verified(found, database, frozenset(name.decode() for name in key_names))

    if isinstance(request.source, Path):
        return read(request.source, str(request.source))
    fetched = scratch / "snapshot"
    with shelf_of(session, request.s3, only_s3=bool(request.s3)) as shelf:
        return shelf.fetch(request.label, fetched, lambda label: read(fetched, label))


def _swap(session: Session, request: Request, verified: _Verified, steps: list[StepReport]) -> None:
    state, is_live = _starting_state(session, request, verified.origin)
    foreign = is_live and restore_state.is_foreign(state, verified.origin)
    # In memory only: the first step that saves it comes after every check.
    session.store.state = restore_state.fitted(session.config, state, verified.origin, verified.key_names)
    assessment = assess(session, survey_listed(session, request.cert_dir))
    survey, situation = assessment.survey, assessment.situation
    known = {record.name for record in survey.roster.staying}
    if strangers := [error for name, error in survey.absent.items() if name not in known]:
        raise combine(strangers)
    unfinished = state.intent.command if is_live and state.intent else None
    # An operation that cannot finish without etcd must not stand in the way of getting etcd back.
    if unfinished == teardown.COMMAND or (
        unfinished and _suspended(state.intent) and situation.observed.members
    ):
        session.check_intent()
    planner.check_restorable(situation)
    preflight.require_fit(session, survey, request.skip_checks)
    _ask(request, foreign=foreign)
    context = context_for(session, survey, assessment.clients)
    trials.try_restarts(context, planner.changed_containers(situation))

    suspended = _suspended(state.intent)
    details = {"snapshot": request.label, "identity": request.identity}
    details |= {"suspended": suspended.model_dump_json()} if suspended else {}
    noted = planner.without_the_dead(situation).but(intent=Intent(command=COMMAND, details=details))
    seed = planner.Seed(verified.database, secrets.token_hex(8), int(time.time() * _REVISIONS_A_SECOND))
    try:
        _run(session, assessment, planner.plan_swap(situation, noted, seed, RESTORED), steps)
    except KdeployError:
        members = [record.name for record in noted.nodes if Role.ETCD in record.roles]
        with suppress(KdeployError):
            parallel.each(lambda node: discard_unpacked(context, node), members)
        raise


def _starting_state(session: Session, request: Request, found: origin.Origin) -> tuple[State, bool]:
    """The state file, else the hosts' copy, else the snapshot's. True if it is that of a cluster that exists."""
    store = session.store
    sightings: list[HostSeen] = [] if store.state else recover_state.fetch_newest(session)
    if store.state:
        session.check_takeover()
        if found.service_account_key is None and not request.use_local_state:
            session.control.warn("the snapshot carries no state, so the state file's keys must fit it")
        return store.state, True
    if found.service_account_key is None:
        raise RefusedError(
            f"there is no state file at {session.files.state}, and none is taken from the snapshot",
            code="state_missing",
            remedy="Leave out --use-local-state. For a snapshot without a state, run `kdeploy up` first.",
        )
    if not found.state:
        return next_state.with_settings(session.config, None), False
    store.use(found.state_file, "the snapshot's state")
    # Hosts that joined after the snapshot are wiped and join again.
    recorded = {record.host_id for record in found.state.nodes}
    later = {seen.facts.identity.host_id for seen in sightings if seen.facts.identity} - recorded
    return found.state.but(retired_hosts=tuple(sorted({*found.state.retired_hosts, *later}))), False


def _ask(request: Request, *, foreign: bool) -> None:
    """As with RKE, a script needs no --yes to restore a cluster's own snapshot."""
    whose = "another cluster's snapshot" if foreign else "the snapshot"
    question = f"Stop the cluster and replace all of its data with {whose} {request.label}?"
    if request.yes or (request.confirm(question) if request.confirm else not foreign):
        return
    raise RefusedError(
        f"{request.label} is of another cluster" if foreign else "nothing was restored",
        code="not_confirmed",
        remedy="Pass --yes to replace this cluster's data with it.",
    )


def _run(session: Session, assessment: Assessment, plan: Plan, steps: list[StepReport]) -> None:
    survey = assessment.survey
    outcome = run_plan(context_for(session, survey, assessment.clients), survey, plan)
    steps += outcome.steps
    if outcome.errors:
        raise combine(outcome.errors)

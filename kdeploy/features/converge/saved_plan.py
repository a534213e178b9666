"""`plan --out` and `up --plan`: a plan as it was reviewed, and marks of everything that it was made from."""

import hashlib
import hmac
import json
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, SecretStr

from kdeploy.config import SshLogin
from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.engine.session import Session
from kdeploy.features.converge.change import Change
from kdeploy.model.results import StepReport
from kdeploy.plan.actions import PullImages, PullPodImages
from kdeploy.plan.charts import InstallChart
from kdeploy.state.model import Writer
from kdeploy.state.store import writer
from kdeploy.support.errors import InputError, RefusedError, some
from kdeploy.support.output_files import OutputKind
from kdeploy.support.text_files import UnreadableError, read_text_file

FORMAT = 1
_AGAIN = "Run `kdeploy plan --out` again, and review the new plan."
# Whoever applies a plan may log in another way than whoever made it.
_PERSONAL = {name for name in SshLogin.model_fields if name.startswith("ssh_")} | {"user"}
_PULLS = (PullImages.verb, PullPodImages.verb)
_KEY = "a host has restarted, or another one answers"


class SavedPlan(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int
    kdeploy: str
    writer: Writer
    cluster_id: str | None
    """None for a plan that creates its cluster."""
    revision: str | None
    addresses: tuple[str, ...]
    limit: tuple[str, ...]
    steps: tuple[StepReport, ...]
    marks: dict[str, str]
    """By the words that say that the input has moved."""

    def require_cluster(self, session: Session) -> None:
        """Refuse a plan that is for another cluster, or is plainly out of date. This needs no host."""
        header, listed = session.store.header, {node.address for node in session.config.nodes}
        if header and self.cluster_id:
            is_foreign = header.cluster_id != self.cluster_id
        else:
            is_foreign = listed.isdisjoint(self.addresses)
        if is_foreign:
            raise _foreign()
        if header and header.revisions[0] != self.revision:
            raise stale(f"{header.writer} has changed the cluster")
        if self.kdeploy != version("kdeploy"):
            raise stale(f"it was saved by kdeploy {self.kdeploy}, and this is kdeploy {version('kdeploy')}")

    def require_same(self, change: Change, steps: tuple[StepReport, ...], cert_dir: Path | None) -> None:
        """Refuse a plan whose inputs or steps differ from those of now."""
        if self.cluster_id and not change.session.store.state:
            raise _foreign()
        now = _marks(change, cert_dir)
        moved = [name for name in {**self.marks, **now} if self.marks.get(name) != now.get(name)]
        if moved:
            raise stale(_KEY if _KEY in moved else some(moved))
        # An image that has arrived or gone meanwhile changes nothing that runs.
        then, found = ({s for s in listed if s.action not in _PULLS} for listed in (self.steps, steps))
        # A chart may make new random values each time. The marks cover what it is rendered from, and deletes.
        rendered = {step.action.title for step in change.plan.steps if isinstance(step.action, InstallChart)}
        then, found = (
            {replace(s, changes=()) if s.action in rendered else s for s in listed}
            for listed in (then, found)
        )
        if differing := sorted({f"{step.node or 'cluster'}: {step.action}" for step in then ^ found}):
            raise stale(f"these steps differ now: {some(differing)}")


def stale(cause: str) -> RefusedError:
    return RefusedError(f"the plan is out of date: {cause}", code="plan_stale", remedy=_AGAIN)


def write(
    path: Path, change: Change, steps: tuple[StepReport, ...], limit: tuple[str, ...], cert_dir: Path | None
) -> None:
    """Save a plan, with marks of everything that it was made from."""
    header = change.session.store.header
    document = SavedPlan(
        format=FORMAT,
        kdeploy=version("kdeploy"),
        writer=writer("plan"),
        cluster_id=header.cluster_id if header else None,
        revision=header.revisions[0] if header else None,
        addresses=tuple(node.address for node in change.session.config.nodes),
        limit=limit,
        steps=steps,
        marks=_marks(change, cert_dir),
    ).model_dump(mode="json")
    PLAN_FILE.write(path, json.dumps(document | {"checksum": _checksum(document)}, indent=2).encode() + b"\n")


def _is_plan(path: Path) -> bool:
    """Whether a file is a saved plan, though perhaps an edited one or another release's."""
    try:
        document = json.loads(read_text_file(path))
    except ValueError:
        return False
    return isinstance(document, dict) and {"kdeploy", "marks", "checksum"} <= document.keys()


PLAN_FILE = OutputKind("a saved plan", _is_plan)


def read(path: Path) -> SavedPlan:
    """Read a saved plan, and refuse one that is damaged."""
    try:
        document = json.loads(read_text_file(path))
        if document["format"] > FORMAT:
            raise InputError(
                f"{path} was written by a newer version of kdeploy", code="bad_plan", remedy=_AGAIN
            )
        if document.pop("checksum") != _checksum(document):
            raise InputError(f"{path} has been damaged or edited", code="bad_plan", remedy=_AGAIN)
        return SavedPlan.model_validate(document)
    except UnreadableError as failure:
        raise InputError(f"{path} {failure}", code="bad_plan", remedy=_AGAIN) from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or is not a plan", code="bad_plan", remedy=_AGAIN) from None


def _foreign() -> InputError:
    return InputError("the plan is for another cluster", code="bad_plan", remedy="Check --plan and --config.")


def _checksum(document: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _marks(change: Change, cert_dir: Path | None) -> dict[str, str]:
    """Hash each input with a key, so that no reader can test guesses of a password. New hosts lend their boot IDs."""
    state, hosts = change.session.store.state, change.observations.seen
    key = state.service_account_key if state else " ".join(sorted(h.facts.machine for h in hosts.values()))
    return {
        name: hmac.new(
            key.encode(), json.dumps(_plain(value), sort_keys=True).encode(), "sha256"
        ).hexdigest()[:32]
        for name, value in _inputs(change, cert_dir)
    }


def _inputs(change: Change, cert_dir: Path | None) -> Iterator[tuple[str, object]]:
    """Yield all that a plan is made from, each under the words that say that it has changed."""
    yield _KEY, ""
    config = change.session.config
    for key, name in config.attributes().items():
        if name not in _PERSONAL:
            yield f"`{key}` has changed in the cluster file", getattr(config, name)
    for addon in change.plan_input.desired.addons:
        if addon.is_users:
            yield "your manifests have changed", addon.objects
    for step in change.plan.steps:
        if isinstance(step.action, InstallChart):
            release, live = step.action.change.release, step.action.change.seen
            deleted = [str(ref) for ref in step.action.change.departures.deleted]
            yield (
                f"the chart or the release {release.namespace}/{release.name} has changed",
                (release.source_digest, live and (live.revision, sorted(map(str, live.drift))), deleted),
            )
    if cert_dir:
        files = sorted(path for path in cert_dir.iterdir() if path.is_file())
        yield "the supplied certificates have changed", [path.read_bytes().hex() for path in files]
    for node, seen in change.observations.seen.items():
        containers = {name: seen.containers[name] for name in COMPONENTS if name in seen.containers}
        files_seen = {
            path: mark for path, mark in seen.files.items() if not path.startswith(layout.STATE_DIR)
        }
        running = {name: (container.running, container.spec) for name, container in containers.items()}
        yield (
            f"the host of {node} has changed",
            (seen.host_key, seen.facts.ip, running, files_seen, seen.setups),
        )


def _plain(value: object) -> object:
    """Return a setting as JSON data, without logins and local paths, which differ from one checkout to the next."""
    if isinstance(value, BaseModel):
        personal = _PERSONAL if isinstance(value, SshLogin) else ()
        return {name: _plain(inner) for name, inner in value if name not in personal}
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, tuple | list | frozenset):
        return [_plain(inner) for inner in (sorted(value) if isinstance(value, frozenset) else value)]
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return None if isinstance(value, Path) else value

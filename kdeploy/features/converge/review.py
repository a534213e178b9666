"""Adds to each step of a plan the values that it changes. It reads hosts and the API, and changes nothing."""

import json
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kdeploy.clients.addons.engine import preview
from kdeploy.desired import layout, node_object
from kdeploy.desired.model import Addon, Container, File, NodeObject, merged
from kdeploy.desired.objects import kinds, placement
from kdeploy.desired.objects.ref import Ref
from kdeploy.engine.secrets_in_use import PublicConfig, keys_of
from kdeploy.features.converge import file_review
from kdeploy.features.converge.change import Change
from kdeploy.model.charts import HelmRelease
from kdeploy.model.observed import Json
from kdeploy.model.results import MASK, Difference, StepReport
from kdeploy.observe.installed import read_container, read_files
from kdeploy.pki import certificates as pki
from kdeploy.plan import actions
from kdeploy.plan.actions import PlaceFiles
from kdeploy.plan.charts import InstallChart
from kdeploy.plan.differences import Differ, by_flag, masked
from kdeploy.plan.graph import Step
from kdeploy.state import history
from kdeploy.state.model import State
from kdeploy.support import parallel
from kdeploy.support.yaml_reader.values import typed

_PRESENT = "present"


def described(change: Change) -> tuple[StepReport, ...]:
    """Return the plan's steps, each with the old and the new values that it changes."""
    review, session = _Review(change), change.session

    def describe(step: Step) -> StepReport:
        return session.control.retry(lambda: review.of(step))

    return tuple(parallel.each(describe, change.plan.steps, session.config.concurrency))


class _Review:
    def __init__(self, change: Change) -> None:
        session = change.session
        self._change, self._seen = change, change.plan_input.observed
        # Nodes' keys are too many to search for, and `Differ` knows one by its form.
        own = keys_of(change.plan_input.state.but(nodes=()))
        self._differ = Differ([*PublicConfig(session.config).secrets, *own, session.passphrase or ""])

    def of(self, step: Step) -> StepReport:
        """Return a step's report with the values that it changes."""
        report, node = step.report(), step.node or ""
        match step.action:
            case actions.StartsContainer(container=wanted):
                changes = self._container(node, wanted)
            case actions.ApplySetup(setup=setup) if setup.name in self._seen.hosts[node].setups.keys() - {
                layout.FILES
            }:
                changes = self._files(node, setup.name, setup.files)
            case PlaceFiles():
                observations = self._change.observations
                entry = observations.entries.get(node)
                files = self._change.session.config.files_of(entry) if entry else []
                changes = file_review.differences(
                    observations.hosts[node], self._seen.hosts[node], files, self._differ
                )
            case actions.SyncNode(wanted=wanted_node):
                changes = self._node(wanted_node)
            case actions.SaveState(state=state):
                changes = self._differ.compare(
                    "", _outline(self._change.session.store.state), _outline(state)
                )
            case InstallChart(release=release):
                changes = self._release(release)
            case actions.ApplyAddon(addon=addon):
                return self._addon(report, addon)
            case _:
                return report
        return replace(report, changes=tuple(changes))

    def _container(self, node: str, wanted: Container) -> Iterator[Difference]:
        """Compare a container's image, flags, binds, environment and files with those on its host."""
        seen = self._seen.hosts[node].containers.get(wanted.name)
        if not (seen and seen.spec):
            yield Difference("image", None, wanted.image)
            return
        old = read_container(self._change.observations.hosts[node], wanted.name)
        flags, new_flags = by_flag(old.command), by_flag(wanted.command)
        once = {*by_flag(wanted.first_start_args), *layout.FIRST_START_FLAGS} - new_flags.keys()
        yield from self._differ.compare(
            "",
            _settings(old.image, {k: v for k, v in flags.items() if k not in once}, old.binds, old.user),
            _settings(wanted.image, new_flags, wanted.binds, wanted.user),
        )
        old_env, new_env = (
            dict(entry.partition("=")[::2] for entry in env if entry not in old.image_env)
            for env in (old.env, wanted.env)
        )
        yield from self._differ.compare("environment", old_env, new_env, secret=True)
        yield from self._files(node, wanted.name, wanted.files)

    def _files(self, node: str, owner: str, wanted: tuple[File, ...]) -> Iterator[Difference]:
        """Compare a part's files with those on its host. A secret file is not read."""
        marks = self._seen.hosts[node].files
        differing = [file for file in wanted if marks.get(file.path) != file.fingerprint]
        readable = [file.path for file in differing if file.path in marks and not file.is_secret]
        contents = read_files(self._change.observations.hosts[node], readable)
        for file in differing:
            old_sum, _, old_access = marks.get(file.path, "").partition(" ")
            new_sum, _, new_access = file.fingerprint.partition(" ")
            if old_access and old_access != new_access:
                yield Difference(f"{file.path} mode and owner", old_access, new_access)
            if old_sum != new_sum and file.is_secret:
                yield masked(file.path, old_sum or None, new_sum)
            elif old_sum != new_sum:
                yield from self._content(file, contents.get(file.path))
        folder = f"{layout.directory(owner)}/"
        kept = {*(file.path for file in wanted), *(folder + name for name in layout.WRITTEN_BY_SCRIPTS)}
        yield from (
            Difference(p, _PRESENT, None) for p in sorted(marks) if p.startswith(folder) and p not in kept
        )

    def _content(self, file: File, old: str | None) -> Iterator[Difference]:
        forms: tuple[Any, Any] = (old, file.content)
        with suppress(ValueError):  # a damaged file is compared as text
            forms = (old and _parsed(file.path, old), _parsed(file.path, file.content))
        changes = list(self._differ.compare(file.path, *forms))
        yield from changes or [Difference(file.path, "its present content", "renewed")]

    def _node(self, wanted: NodeObject) -> Iterator[Difference]:
        api = self._seen.api
        live = (api.nodes.get(wanted.name) if api else None) or {"metadata": {}, "spec": {}}
        return self._differ.compare("", _marks(live), _marks(merged(live, node_object.patch(live, wanted))))

    def _release(self, wanted: HelmRelease) -> Iterator[Difference]:
        """Compare a release's chart and values. An old value shows only if it is known to be public."""
        seen, package = self._seen.api.releases.get(wanted.place) if self._seen.api else None, wanted.package
        old = {"chart": seen.chart, "version": seen.version, "files": seen.digest} if seen else {}
        yield from self._differ.compare(
            "", old, {"chart": package.name, "version": package.version, "files": package.digest}
        )
        state = self._change.session.store.state
        shown = {*_scalars(wanted.values), *(_recorded_in_clear(state, wanted.name) if state else ())}
        yield from self._differ.compare(
            "values", _masked_but(seen.values if seen else {}, shown), wanted.values
        )

    def _addon(self, report: StepReport, addon: Addon) -> StepReport:
        """Add the changes to an add-on's objects, and the pods that they restart, to a step's report."""
        versions: Mapping[Ref, tuple[Json | None, Json | None]]
        if self._seen.api:
            versions = preview(self._change.observations.clients.api, addon)
        else:
            versions = {Ref.of(body, "namespace" in body["metadata"]): (None, body) for body in addon.objects}
        changes = [found for ref, pair in versions.items() for found in self._object(ref, addon, *pair)]
        restarts = tuple(
            f"the pods of {ref}"
            for ref, (old, new) in versions.items()
            if ref.kind in placement.WORKLOADS
            and old
            and new
            and old["spec"]["template"] != new["spec"]["template"]
        )
        return replace(report, changes=tuple(changes), impact=replace(report.impact, restarts=restarts))

    def _object(self, ref: Ref, addon: Addon, old: Json | None, new: Json | None) -> Iterator[Difference]:
        if not (old and new):
            yield Difference(str(ref), _PRESENT if old else None, _PRESENT if new else None)
            # What a release of kdeploy brings is thousands of lines, and no reviewer wrote it.
            if old or not addon.is_users or ref.kind == kinds.CRD:
                return
        (old_rest, old_data), (new_rest, new_data) = (_split(ref, body or {}) for body in (old, new))
        yield from self._differ.compare(str(ref), old_rest, new_rest)
        yield from self._differ.compare(str(ref), old_data, new_data, secret=True)


def _recorded_in_clear(state: State, release: str) -> Iterator[str]:
    """Yield the values of a release that some revision records. No reference's value and no secret is among them."""
    for revision in state.history:
        for chart in history.recording_of(revision).settings.get("charts") or ():
            if chart["name"] == release:
                yield from _scalars(typed(chart.get("values")))


def _scalars(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _scalars(item)
    else:
        yield json.dumps(value)


def _masked_but(value: Any, shown: set[str]) -> Any:
    """Mask each of a release's old values that is not known to be public."""
    if isinstance(value, dict):
        return {key: _masked_but(item, shown) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked_but(item, shown) for item in value]
    return value if value is None or json.dumps(value) in shown else MASK


def _settings(image: str, flags: Mapping[str, str], binds: tuple[str, ...], user: str) -> Json:
    named = {flag or "command": value for flag, value in flags.items()}
    return {"image": image, **named, **{f"bind {bind.split(':')[1]}": bind for bind in binds}, "user": user}


def _parsed(path: str, text: str) -> Any:
    if text.startswith("-----BEGIN CERTIFICATE"):
        return [pki.outline(certificate) for certificate in pki.split(text)]
    if path.endswith((".json", ".conflist")):
        return json.loads(text)
    return tomllib.loads(text) if path.endswith(".toml") else text


def _marks(node: Json) -> Json:
    """Return a Node's labels, taints and cordon."""
    labels, taints = node["metadata"].get("labels", {}), node["spec"].get("taints") or ()
    return {
        **{f"label {key}": value for key, value in labels.items()},
        **{f"taint {taint['key']}:{taint['effect']}": taint.get("value") or "" for taint in taints},
        "cordoned": node["spec"].get("unschedulable"),
    }


def _outline(state: State | None) -> Json:
    """Return what a reviewer should see of a state: versions, nodes and reservations, and no key."""
    if not state:
        return {}
    nodes = {f"node {r.name}": f"{r.ip} ({', '.join(sorted(r.roles))})" for r in state.nodes}
    reserved = {
        f"node {r.name} reserves": f"{amount.millicores}m CPU, {amount.memory_mib}Mi memory"
        for r in state.nodes
        if (amount := r.reservation and r.reservation.granted)
    }
    return {"kubernetes_version": state.kubernetes_version, "etcd": state.etcd_series, **nodes, **reserved}


def _split(ref: Ref, body: Json) -> tuple[Json, Json]:
    """Split an object's fields, without its name, into the public ones and those that may hold a Secret's values."""
    metadata = {k: v for k, v in body.get("metadata", {}).items() if v and k not in ("name", "namespace")}
    fields = {k: v for k, v in body.items() if k not in ("apiVersion", "kind", "metadata")}
    fields |= {f"metadata.{key}": value for key, value in metadata.items()}
    hidden = ("data", "stringData", "metadata.annotations") if ref.kind == "Secret" else ()
    return (
        {key: value for key, value in fields.items() if key not in hidden},
        {key: value for key, value in fields.items() if key in hidden},
    )

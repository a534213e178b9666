"""Adds to each step of a plan the values that it changes. It reads hosts and the API, and changes nothing."""

import json
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kdeploy.desired import layout, node_object
from kdeploy.desired.model import Container, File, NodeObject, merged
from kdeploy.engine.secrets_in_use import PublicConfig, keys_of
from kdeploy.features.converge import file_review
from kdeploy.features.converge.change import Change
from kdeploy.features.converge.object_review import PRESENT, ObjectReview
from kdeploy.model.observed import Json
from kdeploy.model.results import Difference, StepReport
from kdeploy.observe.installed import read_container, read_files
from kdeploy.pki import certificates as pki
from kdeploy.plan import actions
from kdeploy.plan.actions import PlaceFiles
from kdeploy.plan.charts import InstallChart, PrepareNamespace, RemoveChart, RepairChart
from kdeploy.plan.differences import Differ, by_flag, masked
from kdeploy.plan.graph import Step
from kdeploy.state.model import State
from kdeploy.support import parallel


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
        secrets = [*PublicConfig(session.config).secrets, *own, session.passphrase or ""]
        self._differ, self._objects = Differ(secrets), ObjectReview(change, secrets)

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
            case PrepareNamespace(name=name, labels=labels):
                had = self._seen.api.namespaces.get(name) if self._seen.api else None
                changes = self._differ.compare("label", had, labels)
            case InstallChart(change=install):
                return self._objects.install(report, install)
            case RepairChart(change=repair):
                return self._objects.repair(report, repair)
            case RemoveChart(change=removal):
                return self._objects.removal(report, removal)
            case actions.ApplyAddon() as action:
                return self._objects.addon(report, action)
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
        yield from self._files(node, wanted.name, wanted.all_files)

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
            Difference(p, PRESENT, None) for p in sorted(marks) if p.startswith(folder) and p not in kept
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

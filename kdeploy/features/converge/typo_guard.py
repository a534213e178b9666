"""Refuses deletions that a mistyped key or an emptied file probably caused."""

import re
from collections.abc import Iterator, Sequence

from kdeploy.config import ClusterConfig, Problem
from kdeploy.desired import cis, layout, node_object
from kdeploy.desired.addons.builtin import BUILTIN, USER_ADDONS
from kdeploy.desired.components import oidc
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.objects import manifests
from kdeploy.model.objects import short_list
from kdeploy.plan import actions
from kdeploy.plan.actions import PlaceFiles
from kdeploy.plan.chart_values import missing_keys
from kdeploy.plan.charts import InstallChart, PrepareNamespace, RemoveChart
from kdeploy.plan.graph import Plan
from kdeploy.plan.inputs import PlanInput
from kdeploy.support.errors import RefusedError, some

# The keys whose absence takes objects out of each add-on.
_ADDON_KEYS = {
    USER_ADDONS: r"addons|addons_include",
    **{addon.name: addon.keys for addon in BUILTIN if addon.keys},
}
_OIDC_FILE = f"{layout.directory(layout.API_SERVER)}/{oidc.FILE}"


def check(config: ClusterConfig, problems: Sequence[Problem], plan_input: PlanInput, plan: Plan) -> None:
    """Refuse a plan that deletes something whose key the file has misspelt, or whose manifest is empty."""
    _refuse_emptied_values(config, plan)
    for keys, deletion in _deletions(config, plan_input, plan):
        for problem in problems:
            if meant := next((key for key in problem.meant if re.fullmatch(keys, key)), None):
                raise RefusedError(
                    f"this would {deletion}, and `{problem.written_key or problem.key}`"
                    f"{f' on line {problem.line}' if problem.line else ''}"
                    f"{f' of {problem.file}' if problem.file else ''} looks like a typo for `{meant}`",
                    code="near_miss",
                    remedy="Correct that key. If you do want this change, delete the key.",
                )
        if keys == _ADDON_KEYS[USER_ADDONS] and (empty := manifests.empty_files(config)):
            raise RefusedError(
                f"this would {deletion} because {empty[0]} is empty, which may be a mistake",
                code="near_miss",
                remedy="Restore the file's content. If you do want the deletion, put a comment in the file or "
                "remove it from `addons_include`.",
            )


def _refuse_emptied_values(config: ClusterConfig, plan: Plan) -> None:
    """Refuse an upgrade that takes values from a release while one of its values files is empty."""
    installs = (step.action.change for step in plan.steps if isinstance(step.action, InstallChart))
    for install in installs:
        files = (p for c in config.charts if (c.namespace, c.name) == install.place for p in c.values_files)
        empty = next((path for path in files if path.is_file() and not path.read_bytes().strip()), None)
        if (
            empty
            and install.seen
            and (lost := list(missing_keys(install.seen.values, install.release.values)))
        ):
            raise RefusedError(
                f"this would drop {some(lost)} from {install.release.name} because {empty} is empty, "
                "which may be a mistake",
                code="near_miss",
                remedy="Restore the file's content. If you do want to drop the values, put a comment in the file "
                "or remove it from `values_files`.",
            )


def refuse_deletions(plan_input: PlanInput, plan: Plan) -> None:
    """Refuse to delete charts and objects, for --no-remove. An upgrade may still prune a built-in add-on."""
    for step in plan.steps:
        if isinstance(step.action, RemoveChart):
            raise RefusedError(
                f"this would {step.action.title}, and --no-remove was given",
                code="removal_declined",
                remedy="Add the chart to cluster.yml again, or run `kdeploy up` without --no-remove.",
            )
        if isinstance(step.action, InstallChart) and (deleted := step.action.change.departures.deleted):
            raise RefusedError(
                f"this would delete {short_list(deleted)}, and --no-remove was given",
                code="removal_declined",
                remedy="Undo your change to the chart or its values, or run `kdeploy up` without --no-remove.",
            )
    for name, objects in _addon_deletions(plan_input, plan):
        if name == USER_ADDONS or (name in _ADDON_KEYS and not plan_input.upgrading):
            raise RefusedError(
                f"this would delete {objects}, and --no-remove was given",
                code="removal_declined",
                remedy=f"Undo your change to {name}, or run `kdeploy up` without --no-remove.",
            )


def _addon_deletions(plan_input: PlanInput, plan: Plan) -> Iterator[tuple[str, str]]:
    """Yield each add-on from which the plan deletes objects, with their names."""
    api = plan_input.observed.api
    for step in plan.steps:
        if not isinstance(step.action, actions.ApplyAddon):
            continue
        name, portion = step.action.addon.name, step.action.portion
        deleted = api.addon_changes[name].deleted if api and name in api.addon_changes else ()
        if own := [ref for ref in deleted if ref not in portion.to_charts]:
            yield name, short_list(own)


def _deletions(config: ClusterConfig, plan_input: PlanInput, plan: Plan) -> Iterator[tuple[str, str]]:
    """Describe each deletion in a plan, with a pattern for the keys that would have prevented it."""
    for name, objects in _addon_deletions(plan_input, plan):
        if name in _ADDON_KEYS:
            yield _ADDON_KEYS[name], f"delete {objects}"
    api, positions = plan_input.observed.api, {node.name: index for index, node in enumerate(config.nodes)}
    for step in plan.steps:
        if isinstance(step.action, actions.SyncNode) and api and (live := api.nodes.get(step.node or "")):
            patch, entry = node_object.patch(live, step.action.wanted), positions.get(step.node or "")
            if None in patch.get("metadata", {}).get("labels", {}).values():
                yield (
                    rf"nodes\.({entry}|\*)\.(labels|pool)|pools\.[^.]+\.labels",
                    f"take labels off {step.node}",
                )
            taints = patch.get("spec", {}).get("taints", live["spec"].get("taints"))
            if len(taints or ()) < len(live["spec"].get("taints") or ()):
                yield rf"nodes\.({entry}|\*)\.taints|pools\.[^.]+\.taints", f"take taints off {step.node}"
        if isinstance(step.action, actions.Uninstall) and step.action.names == (cis.ETCD_ACCOUNT,):
            yield "profile", "undo the host settings of `profile`"
        if (
            isinstance(step.action, actions.RunContainer)
            and _OIDC_FILE in plan_input.observed.hosts[step.node or ""].files
        ):
            yield r"authentication(\.oidc)?", "restart the API server without OIDC authentication"
        if isinstance(step.action, PlaceFiles):
            yield r"(pools\.[^.]+\.)?files(\.[\d*]+\.\w+)?", f"change the `files` on {step.node}"
        if isinstance(step.action, RemoveChart):
            yield r"charts(\.[\d*]+\.namespace)?", step.action.title
        if isinstance(step.action, InstallChart) and step.action.change.seen:
            yield r"charts\.[\d*]+\.values(_files)?", f"{step.action.title} without some of its values"
        if isinstance(step.action, PrepareNamespace) and api and api.namespaces.get(step.action.name):
            yield r"charts\.[\d*]+\.namespace_labels", f"take labels off the namespace {step.action.name}"
        match step.action:
            case actions.Uninstall((name,)) if name in COMPONENTS and (key := COMPONENTS[name].enabled_by):
                yield key, f"remove {name}"
        if isinstance(step.action, actions.ApplySetup) and step.node:
            directory = f"{layout.directory(step.action.setup.name)}/"
            had = {path for path in plan_input.observed.hosts[step.node].files if path.startswith(directory)}
            if f"{directory}rclone.conf" in had - {file.path for file in step.action.setup.files}:
                yield r"services(\.etcd(\.backup_config(\.s3backupconfig)?)?)?", "stop uploading snapshots"

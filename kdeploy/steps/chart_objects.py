"""The work on a release that needs no Helm: its namespace, its CRDs, and objects that have drifted."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from kdeploy.clients.charts import crds, namespaces
from kdeploy.clients.kubernetes import ApiError, UnknownKindError
from kdeploy.desired.objects import kinds, ownership
from kdeploy.model.objects import Json, Ref
from kdeploy.observe import releases, rollout
from kdeploy.plan.chart_changes import Install
from kdeploy.plan.charts import PrepareNamespace, RepairChart
from kdeploy.steps.context import Context
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.redaction import Redactor


def prepare_namespace(context: Context, _: str, action: PrepareNamespace) -> None:
    """Create a release's namespace, and give it its labels."""
    ensure = partial(namespaces.ensure, context.api, action.name, action.labels, action.owner)
    context.control.obtain("the API to accept the namespace", ensure)


def apply_crds(context: Context, change: Install) -> None:
    """Create and update the CRDs of a chart's `crds/`, and wait until they can be used."""
    api, listed = context.api, [(chart.namespace, chart.name) for chart in context.config.charts]
    # An earlier release of this run may have made one of them.
    find = partial(crds.outdated, api, change.place, change.rendering.crds, listed)
    due = context.control.obtain("the API to list CRDs", find)
    context.control.obtain("the chart's CRDs", partial(crds.apply, api, change.place, due), limit="addons")


def wait_until_admitted(context: Context, change: Install) -> None:
    """Wait until the API serves a release's kinds, and the webhooks that judge them answer.

    Helm tries only once, and a webhook or an operator that was just installed may need a moment more.
    """
    samples = {(ref.version, ref.kind): body for ref, body in change.after.items()}
    own_webhooks = [
        webhook.get("name") for body in change.before.values() for webhook in body.get("webhooks") or ()
    ]

    def check() -> str | None:
        for key, body in list(samples.items()):
            try:
                context.api.apply(body, dry_run=True, manager=ownership.HELM_MANAGER)
            except UnknownKindError as error:
                if change.rendering.objects is not None:
                    return error.message
            except ApiError:
                pass  # Helm will say so
            except TransientError as error:
                # This upgrade may be what mends the release's own webhook.
                is_own = any(f'webhook "{name}"' in error.message for name in own_webhooks)
                if not (is_own or (change.seen and "conversion webhook" in error.message)):
                    raise
            del samples[key]
        return None

    context.control.wait(f"the API to admit the objects of {change.release.name}", check, limit="addons")


def delete(context: Context, refs: Collection[Ref]) -> None:
    """Delete objects, and leave what they own to the garbage collector."""

    def delete_one(ref: Ref) -> None:
        with suppress(UnknownKindError):
            context.api.delete(context.api.path_of(ref.stub()), {"propagationPolicy": "Background"})

    for ref in sorted(refs, key=kinds.stage, reverse=True):
        context.control.obtain(f"the API to delete {ref}", partial(delete_one, ref))


def repair_chart(context: Context, _: str, action: RepairChart) -> None:
    """Apply a release's drifted objects as Helm recorded them, and wait for its pods.

    An upgrade would run the hooks again, and give each generated password a new value.
    """
    api, release = context.api, action.change.release

    def apply(ref: Ref, body: Json) -> None:
        try:
            api.apply(body, manager=ownership.HELM_MANAGER)
        except ApiError as error:
            if isinstance(error, UnknownKindError) or kinds.is_too_early(error.message):
                raise TransientError(f"{ref}: {error.message}") from error
            raise KdeployError(
                Redactor(release.secrets)(f"{ref} cannot be restored: {error.message}"),
                code="chart_failed",
                remedy="Fix the cause of the rejection, or change the release's values so that the chart "
                "does not create this object.",
            ) from None

    def repair() -> None:
        # A controller may have changed its own fields since the plan was made.
        drift = seen.drift if (seen := releases.read_release(api, release.place)) else {}
        for ref in sorted(drift.keys() & action.change.drift.keys(), key=kinds.stage):
            apply(ref, drift[ref].wanted)

    def not_rolled_out() -> str | None:
        usable = rollout.usable_nodes(api.slim_items("/api/v1/nodes"))
        repaired = (
            w for w in releases.workloads_of(api, release.place) if Ref.of(w, True) in action.change.drift
        )
        return next(filter(None, (rollout.not_rolled_out(workload, usable) for workload in repaired)), None)

    context.control.obtain(f"the API to accept the objects of {release.name}", repair, limit="addons")
    context.control.wait(
        f"the pods of {release.name}", not_rolled_out, limit="addons", seconds=release.timeout
    )

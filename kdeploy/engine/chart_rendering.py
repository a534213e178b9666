"""Has Helm render the releases that change, so that the planner knows their objects.

Against a cluster, that is Helm's own dry run. Where the cluster does not exist yet, or lacks kinds that the run
brings, Helm renders without it and is told which APIs will be served.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from kdeploy.clients.charts import crds as chart_crds
from kdeploy.clients.charts.helm import Helm, HelmError
from kdeploy.clients.charts.records import by_ref, objects_and_hooks
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.desired.objects import chart_files, kinds
from kdeploy.desired.objects.builtin_kinds import IS_NAMESPACED
from kdeploy.desired.objects.parsing import parse
from kdeploy.engine.chart_rehearsal import rehearse
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.session import Session
from kdeploy.model.charts import HelmRelease, Place, Rendering
from kdeploy.model.objects import Json, Objects
from kdeploy.plan.chart_changes import cause_for_helm, helm_node
from kdeploy.plan.inputs import PlanInput
from kdeploy.support.errors import InputError

_KIND_IS_UNKNOWN = ("resource mapping not found", "no matches for kind")


def with_renderings(session: Session, observations: HostObservations, plan_input: PlanInput) -> PlanInput:
    """Render each release that Helm has to install or upgrade. Raise InputError for one that cannot be.

    Nothing in the cluster changes. The host gets Helm's image if it lacks it.
    """
    observed, image = plan_input.observed, plan_input.desired.helm_image
    live = observed.api.releases if observed.api else {}
    due = [
        release
        for release in plan_input.desired.charts or ()
        if cause_for_helm(release, live.get(release.place))
    ]
    if not due or plan_input.scope.only is not None or not (node := helm_node(plan_input)):
        return plan_input
    host, api = observations.hosts[node], observations.clients.api if observed.api else None
    session.control.retry(lambda: session.pool.images.fetch_if_missing(host, image))
    renderer = _Renderer(session, Helm(host, image, plan_input.state), api, plan_input)
    renderings = renderer.render_all(due)
    if api:
        renderings = session.control.retry(partial(rehearse, api, plan_input, renderings))
    hosts = {
        **observed.hosts,
        node: replace(observed.hosts[node], images=observed.hosts[node].images | {image}),
    }
    return replace(plan_input, observed=replace(observed, hosts=hosts, renderings=renderings))


class _Renderer:
    """Renders one run's releases, each with the APIs that the others and the add-ons bring."""

    def __init__(
        self, session: Session, helm: Helm, api: KubernetesClient | None, plan_input: PlanInput
    ) -> None:
        self._retry, self._warn = session.control.retry, session.control.warn
        self._helm, self._api, self._plan_input = helm, api, plan_input
        self._live = plan_input.observed.api.releases if plan_input.observed.api else {}
        self._coming = [body for addon in plan_input.desired.addons for body in addon.objects]
        """The objects that are known to be there at the end of the run, for the CRDs among them."""

    def render_all(self, releases: Sequence[HelmRelease]) -> dict[Place, Rendering]:
        """Render the releases. One that asks about an API is rendered again if a later one brings that."""
        crds = {r.place: self._crds(r) for r in releases}
        self._coming += [body for objects in crds.values() for body in objects.values()]
        outcomes: dict[Place, list[Json] | HelmError] = {}
        asked: dict[Place, set[str]] = {}
        for release in (*releases, *releases):
            if (groups := self._awaited_groups(release)) != asked.get(release.place):
                asked[release.place] = groups
                outcomes[release.place] = outcome = self._retry(partial(self._render, release, groups))
                self._coming += outcome if isinstance(outcome, list) else []
        return {
            r.place: replace(
                self._rendering(r, outcomes[r.place], has_company=len(releases) > 1),
                crds=crds[r.place],
                awaited_groups=frozenset(asked[r.place]),
            )
            for r in releases
        }

    def _crds(self, release: HelmRelease) -> Objects:
        """Return those of a chart's `crds/` that have to be applied."""
        try:
            text = self._retry(lambda: self._helm.render_crds(release))
        except HelmError as error:
            raise _bad_chart(release, error) from None
        crds, api = by_ref(self._api, _parse(text, release), release.namespace), self._api
        listed = [other.place for other in self._plan_input.desired.charts or ()]
        return self._retry(lambda: chart_crds.outdated(api, release.place, crds, listed)) if api else crds

    def _render(self, release: HelmRelease, awaited_groups: Collection[str]) -> list[Json] | HelmError:
        """Return a release's objects and hooks, or Helm's error."""
        seen = self._live.get(release.place)

        def without_cluster() -> list[Json]:
            served = list(dict.fromkeys([*self._served, *kinds.defined_by(self._coming)]))
            return _parse(self._helm.render_without_cluster(release, seen, served), release)

        try:
            bodies = _parse(self._helm.render(release, seen), release) if self._api else without_cluster()
        except HelmError as error:
            if self._api and (awaited_groups or self._plan_input.upgrading or _lacks_kind(error)):
                with suppress(HelmError):
                    return without_cluster()
            return error
        if self._api and awaited_groups:
            with suppress(HelmError):
                bodies += [
                    b for b in without_cluster() if b["apiVersion"].partition("/")[0] in awaited_groups
                ]
        return bodies

    def _rendering(
        self, release: HelmRelease, outcome: list[Json] | HelmError, *, has_company: bool
    ) -> Rendering:
        """Sort a release's objects. If it could not be rendered, raise, unless the run itself may cure that."""
        if isinstance(outcome, HelmError):
            api = self._plan_input.observed.api
            brings_objects = has_company or not api or api.addon_changes
            may_be_cured = brings_objects and chart_files.may_fail_by_lookup(
                release.package.files, outcome.message
            )
            if not (may_be_cured or (_lacks_kind(outcome) and self._new_groups)):
                raise _bad_chart(release, outcome)
            self._warn(
                f"the objects of {release.name} cannot be listed until its step runs; for now, {outcome.message}"
            )
            return Rendering(None)
        objects, hooks = objects_and_hooks(self._api, outcome, release.namespace, self._coming)
        custom = filter(kinds.is_custom, objects)
        unserved = frozenset(
            ref for ref in custom if not (self._api and self._api.resource(ref.version, ref.kind))
        )
        return Rendering(objects, hooks, unserved=unserved)

    def _awaited_groups(self, release: HelmRelease) -> set[str]:
        """Return the API groups that the run brings, and that the chart may ask about."""
        texts = [text for _, text in chart_files.templates(release.package.files)]
        if not any("APIVersions" in text for text in texts):
            return set()
        return {group for group in self._new_groups if any(group in text for text in texts)}

    @property
    def _new_groups(self) -> set[str]:
        """The API groups in which the run's CRDs define a version or a kind that is not served yet."""
        return {name.partition("/")[0] for name in kinds.defined_by(self._coming) if name not in self._served}

    @cached_property
    def _served(self) -> Mapping[str, None]:
        """The API versions and kinds that are served now."""
        if self._api:
            return dict.fromkeys(self._retry(self._api.served_apis))
        return dict.fromkeys(f"{version}/{kind}" for version, kind in IS_NAMESPACED)


def _parse(text: str, release: HelmRelease) -> list[Json]:
    return parse(text, f"the rendered chart of {release.name}", as_rendered=True)


def _lacks_kind(error: HelmError) -> bool:
    return any(text in error.message for text in _KIND_IS_UNKNOWN)


def _bad_chart(release: HelmRelease, error: HelmError) -> InputError:
    return InputError(
        f"the chart of {release.name}: {error.message}",
        code="bad_chart",
        remedy="Correct the chart or its values. Nothing was changed.",
    )

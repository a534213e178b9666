"""Works out what each Helm release needs, and what becomes of each object that joins or leaves one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from kdeploy.config import Role
from kdeploy.desired.addons.builtin import USER_ADDONS
from kdeploy.desired.objects import kinds, ownership
from kdeploy.model.charts import Drift, HelmRelease, Place, ReleaseSeen, Rendering
from kdeploy.model.objects import Json, Objects, Ref, short_list, summary
from kdeploy.model.observed import ApiSeen
from kdeploy.plan import chart_values
from kdeploy.plan.inputs import PlanInput

Claimant = Place | str
"""A release, or an add-on by its name."""


@dataclass(frozen=True)
class Departures:
    """What becomes of the objects that leave a release."""

    deleted: tuple[Ref, ...] = ()
    kept: tuple[Ref, ...] = ()
    """They hold data, or the chart asks for that, or they are someone else's by now."""
    moved: Mapping[Ref, Claimant] = field(default_factory=dict)

    @classmethod
    def of(
        cls, place: Place, seen: ReleaseSeen | None, staying: Objects, claims: Mapping[Ref, Claimant]
    ) -> "Departures":
        """Sort the release's objects that exist and are not `staying`. `claims` are what others want."""
        if not seen:
            return cls()
        leaving = [ref for ref in seen.owners if ref not in staying]
        moved = {ref: claims[ref] for ref in leaving if ref in claims}
        kept = tuple(
            ref
            for ref in leaving
            if ref not in moved
            and (
                ref.kind in kinds.NEVER_DELETED
                or ownership.asks_to_be_kept(seen.objects[ref])
                or seen.owners[ref] not in (place, None)
            )
        )
        return cls(tuple(ref for ref in leaving if ref not in moved and ref not in kept), kept, moved)

    def __str__(self) -> str:
        return summary({"delete": self.deleted, "keep": self.kept, "hand over": self.moved})


@dataclass(frozen=True)
class Install:
    """A release that Helm installs or upgrades."""

    release: HelmRelease
    cause: str
    seen: ReleaseSeen | None = None
    rendering: Rendering = Rendering(None)  # noqa: RUF009
    departures: Departures = Departures()
    adopted: tuple[Ref, ...] = ()
    """Objects that exist, and that become this release's."""

    @property
    def place(self) -> Place:
        return self.release.place

    @property
    def verb(self) -> str:
        return "upgrade" if self.seen and not self.seen.needs_install else "install"

    @property
    def hooks(self) -> Objects:
        """The hooks that Helm runs in this step."""
        events = {f"pre-{self.verb}", f"post-{self.verb}"}
        return {
            ref: hook for ref, hook in self.rendering.hooks.items() if ownership.hook_events(hook) & events
        }

    @property
    def before(self) -> Objects:
        return self.seen.objects if self.seen else {}

    @property
    def after(self) -> Objects:
        """Its objects after the step. If those are not known yet, the present ones are the best guess."""
        return self.before if self.rendering.objects is None else self.rendering.objects

    @property
    def reason(self) -> str:
        return "; ".join(filter(None, (self.cause, summary({"adopt": self.adopted}), str(self.departures))))


@dataclass(frozen=True)
class Repair:
    """A release whose chart and values are right, and whose objects have drifted."""

    release: HelmRelease
    drift: Mapping[Ref, Drift]

    @property
    def place(self) -> Place:
        return self.release.place

    @property
    def after(self) -> Objects:
        return {ref: found.wanted for ref, found in self.drift.items()}

    @property
    def reason(self) -> str:
        missing = [ref for ref, found in self.drift.items() if not found.live]
        return summary({"create": missing, "restore": [ref for ref in self.drift if ref not in missing]})


@dataclass(frozen=True)
class Removal:
    """A release that is no longer listed."""

    place: Place
    seen: ReleaseSeen
    departures: Departures

    @property
    def reason(self) -> str:
        return str(self.departures) or "the release is no longer listed under `charts`"


@dataclass(frozen=True)
class ChartChanges:
    """All that a run does to releases."""

    node: str | None = None
    """Where Helm runs."""
    listed: tuple[Install | Repair, ...] = ()
    """In the cluster file's order."""
    removals: tuple[Removal, ...] = ()
    """The newest first."""
    claims: Mapping[Ref, list[Claimant]] = field(default_factory=dict, repr=False)
    """Who wants each object when the run ends."""

    @property
    def installs(self) -> list[Install]:
        return [change for change in self.listed if isinstance(change, Install)]


def helm_node(plan_input: PlanInput) -> str | None:
    """Return the node on which Helm runs: one whose API server is ready, if there is any."""
    names = [spec.record.name for spec in plan_input.specs_with(Role.CONTROLPLANE)]
    return max(names, key=lambda name: plan_input.observed.hosts[name].api_ready, default=None)


def cause_for_helm(wanted: HelmRelease, seen: ReleaseSeen | None) -> str | None:
    """Return why Helm has to install or upgrade a release, or None if it does not."""
    package = wanted.package
    if not seen or seen.status == "uninstalled":
        return f"{package.name} {package.version}"
    if seen.status != "deployed":
        return f"its last revision is {seen.status}"
    if (seen.chart, seen.version) != (package.name, package.version):
        return f"from {seen.chart} {seen.version} to {package.name} {package.version}"
    if not chart_values.are_equal(seen.values, wanted.values):
        return "its values differ"
    if seen.digest != package.digest:
        return (
            "the chart's files differ" if seen.digest else "take over a release that kdeploy did not install"
        )
    # A repair brings back the CRDs among the templates, but knows nothing of `crds/`.
    defined = kinds.scopes_of(seen.objects.values())
    if unserved := [
        ref for ref in seen.drift if ref in seen.unserved and (ref.group, ref.kind) not in defined
    ]:
        return f"the API no longer serves {short_list(unserved)}"
    return None


def chart_changes(plan_input: PlanInput) -> ChartChanges:
    """Compare the wanted releases with those that the cluster has."""
    wanted, api = plan_input.desired.charts, plan_input.observed.api or ApiSeen()
    if wanted is None or not (node := helm_node(plan_input)):
        return ChartChanges()
    installs = {
        r.place: Install(r, cause, seen, plan_input.observed.renderings.get(r.place, Rendering(None)))
        for r in wanted
        if (cause := cause_for_helm(r, seen := api.releases.get(r.place)))
    }
    places = [release.place for release in wanted]
    dropped = sorted(api.releases.keys() - places, key=lambda place: (api.releases[place].created, place))
    claims = _claims(
        plan_input, {p: installs[p].after if p in installs else api.releases[p].objects for p in places}
    )
    recreated = {ref for install in installs.values() for ref in _to_recreate(install, api)}

    def departures(place: Place, staying: Objects) -> Departures:
        others = {ref: claimants[0] for ref, claimants in claims.items() if ref not in recreated}
        return Departures.of(place, api.releases.get(place), staying, others)

    def listed(release: HelmRelease) -> Install | Repair | None:
        if not (install := installs.get(release.place)):
            drift = {
                ref: found for ref, found in api.releases[release.place].drift.items() if not found.obstacle
            }
            return Repair(release, drift) if drift else None
        rendering = install.rendering
        return replace(
            install,
            rendering=replace(
                rendering,
                crds={ref: body for ref, body in rendering.crds.items() if ref not in claims},
                refusals={ref: text for ref, text in rendering.refusals.items() if ref not in recreated},
            ),
            departures=departures(release.place, install.after),
            adopted=tuple(ref for ref in rendering.existing if ref in install.after and ref not in recreated),
        )

    removals = (Removal(place, api.releases[place], departures(place, {})) for place in reversed(dropped))
    return ChartChanges(node, tuple(filter(None, map(listed, wanted))), tuple(removals), claims)


def _claims(plan_input: PlanInput, by_release: Mapping[Place, Objects]) -> dict[Ref, list[Claimant]]:
    claims: dict[Ref, list[Claimant]] = defaultdict(list)
    if by_release or (plan_input.observed.api and plan_input.observed.api.releases):
        for addon in plan_input.desired.addons:
            for ref in _possible_refs(addon.objects):
                claims[ref].append(addon.name)
    for place, objects in by_release.items():
        for ref in objects:
            claims[ref].append(place)
    return dict(claims)


def _possible_refs(objects: Iterable[Json]) -> set[Ref]:
    """Name each object with and without a namespace. Only the right form can equal another object's."""
    return {Ref.of(body, namespaced) for body in objects for namespaced in (True, False)}


def _to_recreate(install: Install, api: ApiSeen) -> Iterable[Ref]:
    """Yield the objects that their present owner deletes in this run, and that this release then creates.

    That is so for a built-in add-on's objects, and for those whose immutable fields differ.
    """
    deleted_by = {ref: name for name, change in api.addon_changes.items() for ref in change.deleted}
    for ref, live in install.rendering.existing.items():
        if ref.kind in kinds.NEVER_DELETED or ownership.asks_to_be_kept(live):
            continue
        owner = ownership.release_of(live)
        is_given_up = ref in deleted_by or (
            owner and owner in api.releases and ref in api.releases[owner].objects
        )
        is_immutable = kinds.is_immutable(install.rendering.refusals.get(ref, ""))
        if (is_given_up and is_immutable) or deleted_by.get(ref, USER_ADDONS) != USER_ADDONS:
            yield ref

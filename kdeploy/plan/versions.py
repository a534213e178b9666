"""Which Kubernetes and etcd versions a live cluster may move to."""

from collections.abc import Collection, Iterable

from kdeploy import catalogue
from kdeploy.catalogue import Version
from kdeploy.config import ClusterConfig
from kdeploy.state.model import State, Upgrade
from kdeploy.support.errors import RefusedError
from kdeploy.support.image_reference import ImageReference

# The etcd project's upgrade guides: the oldest patch from which the next minor may be reached.
_ETCD_MIN_PATCH_FOR_UPGRADE = {"3.5": Version(3, 5, 32), "3.6": Version(3, 6, 11)}


def wanted(text: str | None, *known: Version) -> Version:
    """Return the version that `text` means, preferring a `known` one of that minor. None means the first known.

    A newer kdeploy, with newer patches in its catalogue, must not move a cluster that names only a minor.
    """
    if text is None:
        return known[0]
    return next((version for version in known if version.series == text), None) or catalogue.resolve(text)


def moved(state: State, text: str | None) -> State:
    """Return a live cluster's state with the version `text` as its target. Refuse a downgrade or a skipped minor."""
    upgrade = state.upgrade or Upgrade(oldest=state.kubernetes_version, api_servers=state.kubernetes_version)
    oldest, api_version = catalogue.resolve(upgrade.oldest), catalogue.resolve(upgrade.api_servers)
    target = wanted(text, api_version, catalogue.resolve(state.kubernetes_version))
    if target < api_version:
        raise RefusedError(
            f"the API servers run Kubernetes {api_version}, and {target} would be a downgrade",
            code="downgrade",
            remedy=f"Set `kubernetes_version: v{api_version}`. The only way to downgrade is to restore a "
            "snapshot from before the upgrade.",
        )
    if target.minor > oldest.minor + 1:
        step = (
            f"v{api_version}" if api_version.minor > oldest.minor else f"v{oldest.major}.{oldest.minor + 1}"
        )
        raise RefusedError(
            f"{'part of ' if state.upgrade else ''}the cluster runs Kubernetes {oldest}, "
            f"and {target} would skip a minor version",
            code="version_skip",
            remedy=f"Set `kubernetes_version: {step}` and let `kdeploy up` finish first.",
        )
    return state.but(kubernetes_version=str(target), upgrade=None if target == oldest else upgrade)


def unless_withdrawn(state: State, text: str | None) -> State:
    """Return the state without its upgrade, if the file has gone back to the API servers' version.

    Only `up` starts an upgrade, but no command may carry on with one that the file has taken back.
    """
    if not state.upgrade:
        return state
    api_version = catalogue.resolve(state.upgrade.api_servers)
    return moved(state, text) if wanted(text, api_version) == api_version else state


def awaits_api_servers(state: State) -> bool:
    """Return whether an upgrade has yet to reach every API server.

    While this holds, nothing but an API server may run the new version.
    """
    return state.upgrade is not None and state.upgrade.api_servers != state.kubernetes_version


def check_etcd_step(running: Iterable[Version], target: Version) -> None:
    """Refuse an etcd version that the running members cannot move to.

    The cluster's version is that of its oldest member.
    """
    if not (oldest := min(running, default=None)) or oldest.series == target.series:
        return
    min_patch = _ETCD_MIN_PATCH_FOR_UPGRADE.get(oldest.series, oldest)
    if target < oldest:
        problem, remedy = "cannot be downgraded", f"Use an image of etcd {oldest.series}"
    elif target[:2] != (oldest.major, oldest.minor + 1):
        problem, remedy = (
            "cannot skip a minor version",
            f"First upgrade to etcd {oldest.major}.{oldest.minor + 1}",
        )
    elif oldest < min_patch:
        problem, remedy = (
            f"must be upgraded to {min_patch} first",
            f"First upgrade to etcd {min_patch} or a later {oldest.series}",
        )
    else:
        return
    raise RefusedError(
        f"etcd runs {oldest} and {problem}, but the configured image is etcd {target}",
        code="etcd_version",
        remedy=f"{remedy}, by setting `system_images.etcd`.",
    )


def series_of(image: str) -> str | None:
    """Return the minor version in an image's tag, such as `3.6`, or None if it has none."""
    version = catalogue.version_in(ImageReference.parse(image).tag)
    return version.series if version else None


def first_etcd_series(config: ClusterConfig, version: Version) -> str:
    """Return the etcd minor for a new cluster: that of the user's image, or else the catalogue's."""
    return series_of(config.system_images.overrides().get("etcd", "")) or catalogue.etcd_series(version)


def next_etcd_series(
    current: str, wanted: str, running: Collection[Version], obstacle: str | None
) -> tuple[str, str | None]:
    """Return the etcd minor for this run, and why it is not yet the wanted one.

    It rises by one at most, and never falls.
    """
    major, minor = map(int, current.split("."))
    if (major, minor) >= tuple(map(int, wanted.split("."))):
        return current, None
    if obstacle:
        return current, obstacle
    if min(running) < (min_patch := _ETCD_MIN_PATCH_FOR_UPGRADE.get(current, min(running))):
        return (
            current,
            f"every member must run {min_patch} or later first, and this run installs that patch release",
        )
    return f"{major}.{minor + 1}", None

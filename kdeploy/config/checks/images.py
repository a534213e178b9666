"""The Kubernetes version, `system_images` and registries."""

from collections.abc import Iterator
from datetime import date

from kdeploy import catalogue
from kdeploy.config.model import ClusterConfig, supported_version
from kdeploy.config.problems import Kind, Problem, closest, error, warning
from kdeploy.config.registries import RKE_IMAGE_KEYS, image_keys


def check_version(config: ClusterConfig) -> Iterator[Problem]:
    """Check that the tag of RKE's `system_images.kubernetes` is a supported version and the configured one."""
    tagged, wanted = config.system_images.hyperkube_version, config.kubernetes_version
    if not tagged:
        return
    key = "system_images.kubernetes"
    if wanted and not f"{tagged}.".startswith(f"{wanted}."):
        yield error(
            key,
            f"the image's tag means Kubernetes {tagged}, but kubernetes_version is {wanted}; remove this image",
        )
        return
    try:
        supported_version(tagged)
    except ValueError as failure:
        yield error(key, f"the image's tag sets the Kubernetes version, and {failure}", Kind.UNSUPPORTED)


def end_of_life(config: ClusterConfig, today: date) -> list[Problem]:
    """Warn if the Kubernetes version is past its end of life.

    Only `init` and `validate` say this, so it is not among the checks that every command makes.
    """
    chosen = config.kubernetes_version
    series = (catalogue.resolve(chosen) if chosen else catalogue.default_version()).series
    releases = {release.minor: release for release in catalogue.releases()}
    if not releases[series].has_ended(today):
        return []
    message = (
        f"Kubernetes {series}{'' if chosen else ', the default,'} reached its end of life on "
        f"{releases[series].end_of_life}; `kdeploy versions` shows which versions are supported and tested"
    )
    return [warning("kubernetes_version", message)]


def check_system_images(config: ClusterConfig) -> Iterator[Problem]:
    """Warn of `system_images` keys that are unknown, and of RKE's images, which are ignored."""
    images = config.system_images
    used = images.overrides()
    unused = [key for key in images.root if key not in used]
    for key in unused:
        if key not in RKE_IMAGE_KEYS:
            guess = closest(key, image_keys())
            advice = f"did you mean `{guess}`?" if guess else f"the keys are {', '.join(image_keys())}"
            yield warning(f"system_images.{key}", f"unknown key; {advice}", Kind.UNKNOWN)
    if ignored := [key for key in unused if key in RKE_IMAGE_KEYS]:
        names = ", ".join(ignored[:4]) + (f" and {len(ignored) - 4} more" if len(ignored) > 4 else "")
        message = f"ignored: {names}. kdeploy runs the upstream images, and cannot use RKE's"
        yield warning("system_images", message, Kind.IGNORED)


def check_registries(config: ClusterConfig) -> Iterator[Problem]:
    """Check `private_registries` for duplicates, a second default, and half a login."""
    seen = set()
    has_default = False
    for index, registry in enumerate(config.private_registries):
        key = f"private_registries.{index}"
        if registry.url in seen:
            yield error(f"{key}.url", f"duplicate registry {registry.url}; keep one entry")
        if registry.is_default and has_default:
            yield error(f"{key}.is_default", "only one registry can be the default")
        if (registry.user is None) != (registry.password is None):
            missing = "password" if registry.user else "user"
            yield warning(
                f"{key}.{missing}",
                "is not set, so kdeploy has no credentials for this registry; set both `user` and `password`",
            )
        seen.add(registry.url)
        has_default |= registry.is_default

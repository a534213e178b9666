"""The user's manifests and charts, read once for a run, so that what is recorded is what is applied."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from kdeploy.clients.charts import releases as chart_releases
from kdeploy.config import ClusterConfig
from kdeploy.config.placeholders import fingerprint
from kdeploy.config.written import Settings
from kdeploy.desired.objects import manifests
from kdeploy.model.charts import HelmRelease
from kdeploy.model.observed import Json
from kdeploy.support import parallel

MANIFEST, CHART = "manifest ", "chart "
"""How the names of their fingerprints start."""


@dataclass(frozen=True)
class UserSources:
    objects: list[Json] = field(default_factory=list, repr=False)
    """Those of `addons` and `addons_include`."""
    releases: tuple[HelmRelease, ...] = ()
    digests: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Of each manifest and chart, by the name under which a revision records it."""

    @classmethod
    def load(cls, config: ClusterConfig, settings: Settings, *, with_charts: bool = True) -> "UserSources":
        """Read or download them. `settings` are `config` as written, which names each as the user does."""
        sources = {"network": config.network, "load_balancer": config.load_balancer}
        replacements = {key: block.manifest for key, block in sources.items() if block and block.manifest}
        included = parallel.each(manifests.load, config.addons_include, 4)
        inline = manifests.user_objects(config.model_copy(update={"addons_include": ()}))
        releases = chart_releases.load(config) if with_charts and config.charts else ()
        digests = {
            **dict(zip(manifest_names(settings), map(digest_of, included), strict=True)),
            **{f"{MANIFEST}{key}.manifest": digest_of(manifests.load(s)) for key, s in replacements.items()},
            **{f"{CHART}{r.namespace}/{r.name}": r.source_digest for r in releases},
        }
        return cls([*inline, *(body for objects in included for body in objects)], releases, digests)

    def fingerprints(self, cluster_id: str) -> dict[str, str]:
        """Return what a revision records of them. A plain hash would let a reader test guesses of a password."""
        return {name: fingerprint(digest, cluster_id) for name, digest in self.digests.items()}


def manifest_names(settings: Settings) -> list[str]:
    """Name each entry of `addons_include` by its path as written, or by its URL without a login."""
    entries = settings.get("addons_include") or []
    places = (
        entry if isinstance(entry, str) else entry.get("url") or entry["path"]
        for entry in ([entries] if isinstance(entries, str) else entries)
    )
    return [MANIFEST + (manifests.shown_url(place) if "://" in place else place) for place in places]


def digest_of(objects: list[Json]) -> str:
    """Hash a manifest's objects, so that a new comment in it is no change."""
    return hashlib.sha256(json.dumps(objects, sort_keys=True).encode()).hexdigest()

"""The configurations that the state records, as far as this machine can build them again."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from kdeploy.clients.charts import releases as chart_releases
from kdeploy.config import ClusterConfig
from kdeploy.config.placeholders import fingerprint
from kdeploy.config.recalling import Recalled, ValueFinder, recall
from kdeploy.config.recording import Recording
from kdeploy.config.written import Written
from kdeploy.desired.objects import manifests
from kdeploy.engine.user_sources import CHART, MANIFEST, UserSources, digest_of, manifest_names
from kdeploy.state import history, kept_secrets
from kdeploy.state.model import Revision, State
from kdeploy.state.store import Store
from kdeploy.support.errors import KdeployError

_ADDON_KEYS = ("addons", "addons_include", "network", "dns", "ingress", "monitoring", "load_balancer")


class AppliedConfig:
    """Builds each revision's configuration once. `revision` is the one for what belongs to no single node."""

    def __init__(self, state: State, finder: ValueFinder, revision: Revision | None = None) -> None:
        self.state, self.finder = state, finder
        self.revision = revision or history.cluster_revision(state)
        self._recordings: dict[int, Recording] = {}
        self._recalled: dict[int, Recalled] = {}
        self._sources: dict[bool, UserSources | None] = {}

    @classmethod
    def of(
        cls, state: State, store: Store, folder: Path, present: Written, revision: Revision | None = None
    ) -> "AppliedConfig":
        """Look for withheld values among the kept secrets, and in the present file, which is in `folder`."""
        kept = kept_secrets.read(store, state.cluster_id)
        return cls(state, ValueFinder(state.cluster_id, folder, present, kept), revision)

    @property
    def config(self) -> ClusterConfig:
        return self.config_of(self.revision.number)

    @property
    def newest_config(self) -> ClusterConfig:
        """That of the last `up`, finished or not. The state's nodes and certificates follow it."""
        return self.config_of(self.state.history[-1].number)

    @cached_property
    def with_present_values(self) -> ClusterConfig:
        """The same as `config`, but with today's value in place of each applied one that is gone."""
        return recall(self.recording_of(self.revision.number), self.finder, or_present=True).config

    def recording_of(self, number: int) -> Recording:
        if number not in self._recordings:
            revision = next(revision for revision in self.state.history if revision.number == number)
            self._recordings[number] = history.recording_of(revision)
        return self._recordings[number]

    def config_of(self, number: int) -> ClusterConfig:
        """Return a revision's configuration, with a placeholder for each value that cannot be found."""
        return self._recall(number).config

    def missing_keys(self, fingerprints: Iterable[str] | None = None) -> list[str]:
        """List the keys whose values were not found so far, or those of them that had these fingerprints."""
        wanted = None if fingerprints is None else set(fingerprints)
        missing = (pair for recalled in self._recalled.values() for pair in recalled.missing.items())
        return sorted({key for key, mark in missing if wanted is None or mark in wanted})

    def sources(self, *, with_charts: bool) -> UserSources | None:
        """Return the manifests, and perhaps the charts, if all are as they were applied. Otherwise return None."""
        if with_charts not in self._sources:
            self._sources[with_charts] = self._unchanged_sources(with_charts)
        return self._sources[with_charts]

    def changed_sources(self) -> list[str]:
        """Name each manifest and chart that has changed or cannot be read. Unlike `sources`, it tries them all."""
        config, recording = self.config, self.recording_of(self.revision.number)
        sources = dict(zip(manifest_names(recording.settings), config.addons_include, strict=True))
        blocks = {"network": config.network, "load_balancer": config.load_balancer}
        sources |= {f"{MANIFEST}{key}.manifest": b.manifest for key, b in blocks.items() if b and b.manifest}
        digests = {}
        for name, source in sources.items():
            with suppress(KdeployError):
                digests[name] = digest_of(manifests.load(source))
        for chart in config.charts:
            with suppress(KdeployError):
                [release] = chart_releases.load(config.model_copy(update={"charts": (chart,)}))
                digests[f"{CHART}{chart.namespace}/{chart.name}"] = release.source_digest
        return [
            name
            for name, mark in recording.fingerprints.items()
            if name.startswith((MANIFEST, CHART))
            and (name not in digests or fingerprint(digests[name], self.state.cluster_id) != mark)
        ]

    def _recall(self, number: int) -> Recalled:
        if number not in self._recalled:
            self._recalled[number] = recall(self.recording_of(number), self.finder)
        return self._recalled[number]

    def _unchanged_sources(self, with_charts: bool) -> UserSources | None:
        recalled, recording = self._recall(self.revision.number), self.recording_of(self.revision.number)
        blocks = (*_ADDON_KEYS, "charts") if with_charts else _ADDON_KEYS
        if any(key.partition(".")[0] in blocks for key in recalled.missing):
            return None
        try:
            sources = UserSources.load(recalled.config, recording.settings, with_charts=with_charts)
        except KdeployError:
            return None
        is_same = sources.fingerprints(self.state.cluster_id).items() <= recording.fingerprints.items()
        return sources if is_same else None

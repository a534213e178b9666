"""What the caller of any command provides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from kdeploy.config import ClusterConfig, Node, Problem, Reading
from kdeploy.engine.applied_config import AppliedConfig
from kdeploy.engine.run_config import run_config
from kdeploy.model.bundle import Bundle
from kdeploy.model.events import Listener
from kdeploy.model.files import ClusterFiles
from kdeploy.state import history
from kdeploy.state.store import Store
from kdeploy.support.errors import KdeployError

Confirm = Callable[[str], bool]


@dataclass(frozen=True)
class RunOptions:
    """A command's configuration, files and callbacks."""

    config: ClusterConfig
    """The cluster file's, or with `applied` the result of `run_config`."""
    cluster_file: Reading
    """The file as it is now, with any edits that are pending."""
    files: ClusterFiles
    listener: Listener
    passphrase: str | None = None
    lock_timeout: float = 0
    bundle: Bundle | None = None
    """Where images come from instead of their registries."""
    applied: AppliedConfig | None = None
    """None for a command that reads edits, and in a cluster that has recorded no revision."""
    files_nodes: bool = False
    """With `applied`: `config` has the file's own list of nodes."""
    absent: Mapping[str, KdeployError] = field(default_factory=dict, kw_only=True)
    """The entries whose hosts are not ready, and why. They count as down, and are not asked."""
    host_keys: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """The SSH key that each entry's host showed earlier in this command, while it was waited for or prepared."""
    own_entries: tuple[Node, ...] = field(default=(), kw_only=True)
    """The entries that the command itself brings, such as the hosts of `add-node`. `config` lists them."""

    @property
    def warnings(self) -> tuple[Problem, ...]:
        """What reading the cluster file found."""
        return tuple(self.cluster_file.problems)

    def following(self, store: Store) -> Self:
        """Return these options with the store's applied configuration, if it has one."""
        if not history.knows_what_runs(store.state) or (self.applied and self.applied.state == store.state):
            return self
        applied = AppliedConfig.of(store.state, store, self.files.folder, self.cluster_file.written)
        config = run_config(applied, self.cluster_file, files_nodes=self.files_nodes)
        return replace(self, config=config, applied=applied).with_own_entries(self.own_entries)

    def with_own_entries(self, entries: Sequence[Node]) -> Self:
        """Return these options with more entries. Each takes the place of any that has its name or its address."""
        names, places = {e.name for e in entries}, {(e.address, e.port) for e in entries}
        others = (e for e in self.config.nodes if e.name not in names and (e.address, e.port) not in places)
        config = self.config.model_copy(update={"nodes": (*others, *entries)})
        return replace(self, config=config, own_entries=tuple(entries))

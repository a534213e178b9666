"""Kubeconfigs."""

from pathlib import Path

from kdeploy.api.base import AnyPath, ClusterBase, Names, as_names
from kdeploy.model.reports import MergedKubeconfig


class Access(ClusterBase):
    def kubeconfig(self, user: str | None = None, *, groups: Names = (), ttl: float | None = None) -> str:
        """Return the administrator's kubeconfig, or one for `user` that lasts `ttl` seconds (8 hours by default)."""
        from kdeploy.features.access import kubeconfig

        return kubeconfig.text(self._applied_options(), kubeconfig.Identity(user, as_names(groups), ttl))

    def get_kubeconfig(
        self,
        user: str | None = None,
        *,
        groups: Names = (),
        ttl: float | None = None,
        path: AnyPath | None = None,
    ) -> Path:
        """Write what `kubeconfig` returns to a file of its own, by default beside the cluster file."""
        from kdeploy.features.access import kubeconfig

        identity = kubeconfig.Identity(user, as_names(groups), ttl)
        return kubeconfig.write(self._applied_options(), identity, Path(path).expanduser() if path else None)

    def merge_kubeconfig(
        self,
        user: str | None = None,
        *,
        groups: Names = (),
        ttl: float | None = None,
        path: AnyPath | None = None,
    ) -> MergedKubeconfig:
        """Add the cluster to the kubeconfig at `path`, by default the one that kubectl uses. Other entries stay."""
        from kdeploy.features.access import kubeconfig

        identity = kubeconfig.Identity(user, as_names(groups), ttl)
        return kubeconfig.merge(self._applied_options(), identity, Path(path).expanduser() if path else None)

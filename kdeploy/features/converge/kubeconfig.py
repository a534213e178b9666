"""Writes a cluster's kubeconfig as a file of its own, and tells such a file from anyone else's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kdeploy.config import ClusterConfig, Role
from kdeploy.desired.layout import API_PORT
from kdeploy.engine.session import Session
from kdeploy.pki.certificates import KeyPair, split
from kdeploy.pki.kubeconfig import MARK, authorities_in, kubeconfig, server_url
from kdeploy.state.model import State
from kdeploy.support import kubeconfig_file
from kdeploy.support.errors import InputError
from kdeploy.support.output_files import OutputKind
from kdeploy.support.text_files import UnreadableError, read_text_file

ADMIN_PREFIX = "kube-admin-"


def cluster_name(config: ClusterConfig, state: State) -> str:
    """Return the cluster's name in kubeconfigs: `cluster_name`, or else the one that it got when it was built."""
    if state.default_name and not config.is_set("cluster_name"):
        return state.default_name
    return config.cluster_name


@dataclass(frozen=True)
class ClusterAccess:
    """What a kubeconfig says: where a cluster's API is, and who logs in."""

    state: State
    name: str
    """Of the current context."""
    servers: dict[str, str]
    """The URL of each context."""
    user: str
    pair: KeyPair
    alias: str | None
    """A second name for the current context."""

    @classmethod
    def of(
        cls,
        config: ClusterConfig,
        state: State,
        is_healthy: Callable[[str], bool],
        user: tuple[str, KeyPair] | None = None,
    ) -> "ClusterAccess":
        """Return the access of the administrator, or of another `user`, through a healthy API server."""
        if config.api_endpoint_url:
            access = cls.through(config, state, config.api_endpoint_url)
        else:
            urls = {
                record.name: server_url(record.login.address, API_PORT)
                for record in state.nodes
                if Role.CONTROLPLANE in record.roles
            }
            access = cls.through(config, state, urls[next(filter(is_healthy, urls), next(iter(urls)))])
            by_node = {f"{access.name}-{node}": url for node, url in urls.items()}
            access = replace(access, servers=access.servers | by_node)
        return replace(access, user=user[0], pair=user[1]) if user else access

    @classmethod
    def through(cls, config: ClusterConfig, state: State, url: str | None) -> "ClusterAccess":
        """Return the administrator's access through one URL. Without a URL, it only serves to recognise a file."""
        name = cluster_name(config, state)
        # Scripts name the context after `cluster_name`, whose default is `local`.
        alias = config.cluster_name if config.cluster_name != name else None
        return cls(
            state, name, {name: url} if url else {}, ADMIN_PREFIX + name, state.certificates["admin"], alias
        )

    @property
    def text(self) -> str:
        """The kubeconfig."""
        authority = self.state.trusted_with_root("cluster")
        return kubeconfig(
            self.servers, self.name, authority, self.user, self.pair, self.state.cluster_id, self.alias
        )

    def write(self, path: Path, *, is_default: bool = False) -> Path:
        """Write the kubeconfig, unless `path` holds someone else's file.

        `is_default` says that kdeploy chose the name. The file may then be left from an earlier cluster.
        """
        # A link can lead anywhere, so its name says nothing.
        any_cluster = is_default and not path.is_symlink()
        kind = OutputKind(
            "a kubeconfig for this cluster only",
            lambda file: self.owns(file, any_cluster=any_cluster),
            "Name another file. To add this cluster to a kubeconfig, use `kdeploy kubeconfig --merge`.",
        )
        kind.check(path)
        content = self.text.encode()
        if not path.exists() or path.read_bytes() != content:
            kind.write(path, content)
        return path

    def owns(self, path: Path, *, any_cluster: bool = False) -> bool:
        """Whether a file is a kubeconfig that kdeploy or RKE wrote for this cluster, with no one else's entries.

        With `any_cluster`, one that kdeploy wrote for another cluster counts too.
        """
        try:
            found = kubeconfig_file.parse(read_text_file(path))
        except UnreadableError:
            return False
        users, clusters = (kubeconfig_file.entries(found, section) for section in ("users", "clusters"))
        if len(users) != 1 or not clusters:
            return False
        [user] = users
        marks = set(map(_marked_cluster_id, clusters.values()))
        if marks == {self.state.cluster_id} or (any_cluster and None not in marks):
            return True
        # RKE's file has no mark, and a cluster that was rebuilt on the same hosts has another.
        is_our_user = user == self.user or user.startswith(ADMIN_PREFIX)
        return is_our_user and all(map(self._leads_here, clusters.values()))

    def _leads_here(self, cluster: dict[str, Any]) -> bool:
        """Whether a kubeconfig's cluster has this cluster's CA or one of its addresses."""
        nodes = (server_url(record.login.address, API_PORT) for record in self.state.nodes)
        if cluster.get("server") in (*self.servers.values(), *nodes):
            return True
        theirs = authorities_in(str(cluster.get("certificate-authority-data")))
        return not set(theirs).isdisjoint(split(self.state.trusted("cluster")))


def refresh_kubeconfig(session: Session, access: ClusterAccess) -> Path | None:
    """Write the kubeconfig beside the cluster file, and return its path.

    Someone else's file of that name is only a warning, as the work on the cluster has succeeded.
    """
    try:
        return access.write(session.files.kubeconfig, is_default=True).absolute()
    except InputError as error:
        session.control.warn(
            f"no kubeconfig was written: {error.message}. Move that file away and run `kdeploy kubeconfig`, or "
            "run `kdeploy kubeconfig --merge`"
        )
        return None


def delete_kubeconfig(session: Session) -> None:
    """Delete the kubeconfig beside the cluster file, unless it is someone else's."""
    path, state = session.files.kubeconfig, session.require_state()
    if not (path.is_file() and "admin" in state.certificates):
        return
    if ClusterAccess.through(session.config, state, session.config.api_endpoint_url).owns(path):
        path.unlink()
    else:
        session.control.warn(f"{path} was not deleted, because it is not a kubeconfig for this cluster only")


def _marked_cluster_id(cluster: dict[str, Any]) -> str | None:
    """Return the ID that kdeploy wrote into a kubeconfig's cluster, if it did."""
    match cluster.get("extensions"):
        case [{"name": name, "extension": {"cluster-id": str(cluster_id)}}] if name == MARK:
            return cluster_id
    return None

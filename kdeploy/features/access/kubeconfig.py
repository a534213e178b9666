"""`kubeconfig` and `util get-kubeconfig`. Neither changes the cluster."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from kdeploy.clients.cluster import ClusterClients
from kdeploy.desired import issuing
from kdeploy.desired.components import api_server
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading
from kdeploy.features.access import merging
from kdeploy.features.converge.kubeconfig import ADMIN_PREFIX, ClusterAccess
from kdeploy.model.events import Notice
from kdeploy.model.reports import MergedKubeconfig
from kdeploy.pki import certificates as pki
from kdeploy.pki.kubeconfig import kubeconfig
from kdeploy.plan.membership import recorded
from kdeploy.support import kubeconfig_file
from kdeploy.support.errors import InputError, KdeployError, RefusedError

DEFAULT_TTL = 8 * 3600


@dataclass(frozen=True)
class Identity:
    """Whom a kubeconfig is for. Without a `user`, it is the administrator."""

    user: str | None
    groups: tuple[str, ...]
    ttl: float | None


def text(options: RunOptions, identity: Identity) -> str:
    """Return the kubeconfig, and write nothing."""
    return _access(options, identity).text


def write(options: RunOptions, identity: Identity, path: Path | None) -> Path:
    """Write the kubeconfig to a file of its own, by default beside the cluster file."""
    default = options.files.kubeconfig
    if identity.user is not None:
        default = default.with_stem(f"{default.stem}_{re.sub(r'[^A-Za-z0-9@.-]', '_', identity.user)}")
    return _access(options, identity).write(path or default, is_default=not path)


def merge(options: RunOptions, identity: Identity, path: Path | None) -> MergedKubeconfig:
    """Add the cluster, the user and a context to kubectl's own kubeconfig, or to the one at `path`."""
    files = [path] if path else merging.kubectl_files()
    files = [file for file in files if file.resolve() != options.files.kubeconfig.resolve()]
    if not files:
        raise InputError(
            f"cannot merge into {options.files.kubeconfig}, because kdeploy keeps that file for this cluster alone",
            remedy="Unset KUBECONFIG to merge into ~/.kube/config, or name another file with --file.",
        )
    access = _access(options, identity)
    # Two clusters may have one name. The ID tells them apart, and outlasts a change of CA or of hosts.
    cluster = f"{access.name}-{access.state.cluster_id[:8]}"
    context = cluster if identity.user is None else f"{identity.user}@{cluster}"
    user = ADMIN_PREFIX + cluster if identity.user is None else context
    servers = {cluster: access.servers[access.name]}
    own = kubeconfig_file.parse(
        kubeconfig(servers, cluster, access.state.trusted_with_root("cluster"), user, access.pair)
    )
    own["contexts"][0]["name"] = context
    return merging.merge(own, files, lambda message: options.listener(Notice(message, warning=True)))


def _access(options: RunOptions, identity: Identity) -> ClusterAccess:
    """Find a healthy API server, and the certificate to log in with."""
    if identity.user is None and (identity.groups or identity.ttl is not None):
        raise InputError(
            "--group and --ttl need --user",
            remedy="Add --user with the name of the user that the certificate is for.",
        )
    with reading(options, "kubeconfig") as session:
        state, user = session.require_state(), None
        if identity.user is not None:
            ttl = DEFAULT_TTL if identity.ttl is None else identity.ttl
            user = identity.user, _short_lived(session, identity.user, identity.groups, ttl)
        elif pki.expiry(state.certificates["admin"].cert) <= datetime.now(UTC):
            session.control.warn("the admin client certificate has expired; run `kdeploy up` to renew it")
        return ClusterAccess.of(session.config, state, lambda node: _serves(session, node), user)


def _short_lived(session: Session, user: str, groups: tuple[str, ...], ttl: float) -> pki.KeyPair:
    """Issue a client certificate for a user and groups."""
    state = session.require_state()
    if not 0 < ttl <= 36500 * 86400:
        raise InputError(
            "--ttl must be more than zero, and at most 100 years", remedy="Pass a duration such as 8h."
        )
    if not all(name.strip() and name.isprintable() and len(name.encode()) <= 64 for name in (user, *groups)):
        raise InputError(
            "the name of a user or group must have 1 to 64 printable characters", remedy="Correct the name."
        )
    if not state.authorities["cluster"].key:
        raise RefusedError(
            "kdeploy cannot sign a user certificate: the cluster uses an external CA, and "
            "kdeploy does not have its key",
            code="outside_authority",
            remedy="Ask the external CA to issue the user's certificate.",
        )
    issuing.check_authorities(state)
    return issuing.Issuer(session.config, state).issue(
        pki.Request("cluster", user, groups), timedelta(seconds=ttl)
    )


def _serves(session: Session, node: str) -> bool:
    """Whether a node's API server is healthy."""
    state = session.require_state()
    entries = (e for e in session.config.nodes if (r := recorded(e, state.nodes)) and r.name == node)
    if not (entry := next(entries, None)):
        return False
    try:
        return ClusterClients({node: session.pool.host(entry)}, state, (), ()).is_healthy(
            node, api_server.PROBE
        )
    except KdeployError:
        return False

"""Works out how to log in to a host, from cluster.yml and from what the state remembers."""

from dataclasses import replace
from pathlib import Path

from kdeploy.clients.ssh import SshTarget
from kdeploy.config import ClusterConfig, Node, SshLogin
from kdeploy.state.model import Leftover, NodeRecord, State


def unlisted_entry(config: ClusterConfig, node: NodeRecord | Leftover) -> Node:
    """Make up an entry for a host that cluster.yml no longer lists.

    It logs in with the key file that the state names. If that file is gone, it uses the first node's key.
    """
    login = node.login
    values: dict[str, object] = {
        "address": login.address,
        "port": login.port,
        "user": login.user,
        "docker_socket": login.docker_socket,
        "sudo": login.sudo,
        # A leftover's name may be another node's by now, whose host key must not be expected of it.
        "hostname_override": node.name if isinstance(node, NodeRecord) else login.place,
        "internal_address": node.ip if isinstance(node, NodeRecord) else login.address,
        "roles": node.roles if isinstance(node, NodeRecord) else frozenset(),
        "host_key": None,
    }
    if login.key_path and (key := Path(login.key_path).expanduser()).exists():
        certificate = Path(login.certificate_path).expanduser() if login.certificate_path else None
        values |= {"ssh_key": None, "ssh_key_path": key, "ssh_cert": None, "ssh_cert_path": certificate}
    return config.nodes[0].model_copy(update=values)


def node_target(entry: Node, record: NodeRecord | None, state: State | None) -> SshTarget:
    """Return a node's SSH settings, with the host key that the state has pinned for it."""
    # A key accepted with `kdeploy trust` replaces the recorded one, and outranks known_hosts.
    trusted = state.trusted_host_keys.get(entry.name) if state else None
    return replace(
        _target(entry.name, entry),
        pinned_key=trusted or (record.host_key if record else None),
        trust_pin=bool(trusted or (record and record.host_key_trusted)),
    )


def bastion_target(config: ClusterConfig, state: State | None) -> SshTarget | None:
    """Return the bastion's SSH settings and pinned host key, or None if there is no bastion."""
    if not (bastion := config.bastion_host):
        return None
    pinned_key = state.bastion_host_keys.get(bastion.address) if state else None
    return replace(_target(bastion.address, bastion), pinned_key=pinned_key)


def _target(name: str, login: SshLogin) -> SshTarget:
    key, passphrase, certificate = (
        secret.get_secret_value() if secret else None
        for secret in (login.ssh_key, login.ssh_key_passphrase, login.ssh_cert)
    )
    return SshTarget(
        name=name,
        address=login.address,
        port=login.port,
        user=login.user,
        key=key,
        key_path=login.ssh_key_path,
        passphrase=passphrase,
        certificate=certificate,
        certificate_path=login.ssh_cert_path,
        use_agent=login.ssh_agent_auth,
        proxy_command=login.ssh_proxy_command,
        host_key=login.host_key,
    )

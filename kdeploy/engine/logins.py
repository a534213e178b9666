"""Works out how to log in to a host, from cluster.yml and from what the state remembers."""

import shlex
from dataclasses import replace
from pathlib import Path

from kdeploy.clients.ssh import SshTarget
from kdeploy.config import ClusterConfig, Node, SshLogin
from kdeploy.state.model import Leftover, NodeRecord, State
from kdeploy.support.errors import RefusedError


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
    return with_jump_host_pin(state, _target(bastion.address, bastion))


def with_jump_host_pin(state: State | None, jump: SshTarget) -> SshTarget:
    """Return a jump host's SSH settings with the host key that the state has pinned for it."""
    if not state:
        return jump
    pinned_key = state.bastion_host_keys.get(jump.name)
    return replace(jump, pinned_key=pinned_key, trust_pin=jump.name in state.trusted_jump_hosts)


def pinning_jump_hosts(config: ClusterConfig, state: State, shown: dict[str, str]) -> State:
    """Return the state with the keys that the jump hosts have `shown`, or refuse if one has changed.

    A run that fetched the state from the hosts had to log in before it knew the pinned keys.
    """
    bastion = config.bastion_host
    named_in_file = bastion.address if bastion and bastion.host_key else None
    for name, key in shown.items():
        if name != named_in_file and state.bastion_host_keys.get(name, key) != key:
            raise RefusedError(
                f"the SSH host key of the jump host {name} differs from the one in the state file",
                code="host_key_changed",
                remedy="Another machine may be answering. "
                f"If the host was rebuilt, run `kdeploy trust {shlex.quote(name)}`.",
            )
    return state.but(bastion_host_keys=state.bastion_host_keys | shown)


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

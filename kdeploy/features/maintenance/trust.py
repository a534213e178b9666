"""`trust`: accepts the host key that a node or a jump host shows now."""

from kdeploy.clients.ssh import SshTarget, fingerprint
from kdeploy.config import Node
from kdeploy.engine import node_names
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading
from kdeploy.plan.membership import recorded
from kdeploy.state.lock import local_lock
from kdeploy.support.errors import InputError, RefusedError


def trust(options: RunOptions, name: str, expected: str | None) -> str:
    """Pin the key that a node, the bastion or a ProxyJump host shows now, and return its fingerprint."""
    with (
        local_lock(options.files.state, "trust", options.lock_timeout),
        reading(options, "trust") as session,
    ):
        pool, state = session.pool, session.require_state()
        entries = [*session.config.nodes, *map(pool.entry_for, state.nodes)]
        jumps = _jump_hosts_called(session, name, entries)
        entry = None
        if not jumps or node_names.Names(session).find(name):
            node = node_names.resolve_one(session, name)
            entry = next(e for e in entries if (recorded(e, state.nodes) or e).name == node)
        # A node can be its own jump host, whose old key would then stop the scan of the node.
        targets = [*jumps, *([pool.target(entry)] if entry else [])]
        if len(places := sorted({pool.ssh.place(target) for target in targets})) > 1:
            raise InputError(
                f"{name!r} could mean the host at {' or '.join(places)}",
                code="ambiguous_node",
                remedy="Name a node or a ProxyJump host as ADDRESS:PORT, and the bastion as `bastion`.",
            )
        key = pool.ssh.scan_host_key(targets[0])
        if expected:
            _check_fingerprint(key, expected, targets[0])
        names = {jump.name for jump in jumps}
        state = state.but(
            trusted_host_keys=state.trusted_host_keys | ({entry.name: key} if entry else {}),
            bastion_host_keys=state.bastion_host_keys | dict.fromkeys(names, key),
            trusted_jump_hosts=tuple(sorted({*state.trusted_jump_hosts, *names})),
        )
        session.store.save(state, session.command)
        return fingerprint(key)


def _jump_hosts_called(session: Session, word: str, entries: list[Node]) -> list[SshTarget]:
    """Return the jump hosts that a word means: by the name in the state, by the alias, or as `bastion`."""
    pool = session.pool
    hosts = [*map(pool.target, entries)]
    # A leftover is cleaned through the same jump hosts as when it was a node.
    hosts += [pool.target(pool.entry_for(host)) for host in session.require_state().leftovers]
    jumps = dict.fromkeys(jump for host in hosts for jump in pool.ssh.jump_hosts(host))

    def names(jump: SshTarget) -> list[str]:
        return [jump.name.lower(), jump.address.lower(), *([] if jump.is_proxy_jump else ["bastion"])]

    return [jump for jump in jumps if word.lower() in names(jump)]


def _check_fingerprint(key: str, expected: str, target: SshTarget) -> None:
    if expected.strip().rstrip("=").removeprefix("SHA256:") != fingerprint(key).removeprefix("SHA256:"):
        raise RefusedError(
            f"the host shows the key {fingerprint(key)}, not {expected}",
            code="host_key_changed",
            node=target.name,
            remedy="At the host's console, run `ssh-keygen -lf` on each /etc/ssh/ssh_host_*_key.pub "
            "and compare the fingerprints.",
        )

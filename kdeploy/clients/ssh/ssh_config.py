"""Completes a target from ~/.ssh/config and /etc/ssh/ssh_config, with the answers that `ssh -G` gives."""

import hashlib
import os
import re
import shlex
import socket
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kdeploy.clients.ssh.config_file import ALGORITHM_LISTS, Line, config_error, expand_home, read_config
from kdeploy.clients.ssh.config_limits import unhonoured_lines
from kdeploy.clients.ssh.config_lookup import Lookup, expand_tokens, local_user
from kdeploy.clients.ssh.route import Agent, Route, Unhonoured
from kdeploy.clients.ssh.target import SshTarget
from kdeploy.support.errors import InputError

SYSTEM_DIRECTORY = Path("/etc/ssh")
_MAX_HOPS = 16
_HOP = re.compile(
    r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<ip>[^]]+)\]|(?P<name>[^:@/[\]]+))(?::(?P<port>\d+))?/?"
)


class SshConfig:
    """The user's and the system's SSH configuration."""

    def __init__(self) -> None:
        system = SYSTEM_DIRECTORY / "ssh_config"
        self._files = [read_config(Path.home() / ".ssh/config")]
        if os.access(system, os.R_OK):  # ssh too does without it
            self._files.append(read_config(system))

    def route(self, target: SshTarget) -> Route:
        """Return a target's settings. Raise InputError if its ProxyJump hosts form a loop."""
        found = self._look_up(target)
        route = _route(found, target)
        self._check_for_loop(route)
        unhonoured = (*unhonoured_lines(found, target, route), *self._undecided_blocks(found, target, route))
        return replace(route, unhonoured=unhonoured)

    def _look_up(self, target: SshTarget) -> Lookup:
        return Lookup(self._files, target.address.removeprefix("[").removesuffix("]"), target.user)

    def _check_for_loop(self, route: Route) -> None:
        place = "ssh_config"
        for _ in range(_MAX_HOPS):
            if route.jump is None:
                return
            found = self._look_up(route.jump)
            place = line.place if (line := found.line("proxyjump")) else place
            route = _route(found, route.jump)
        raise config_error(f"{place}: the ProxyJump hosts form a loop")

    def _undecided_blocks(self, found: Lookup, target: SshTarget, route: Route) -> Iterator[Unhonoured]:
        """Yield each Match line that kdeploy cannot evaluate, if the login would differ with its block."""
        for line, criterion in found.undecided.values():
            reason = f"kdeploy cannot evaluate `Match {criterion}`, so it skips this block, which changes the login"
            try:
                trial = self._look_up_assuming(line, found)
                other = _route(trial, target)
            except InputError:  # such as a variable that is set only where the block applies
                yield Unhonoured(line.place, reason, decides_host_key=True)
                continue
            if target.names_key and not target.use_agent:
                other = replace(other, agent=route.agent)
            added = {*unhonoured_lines(trial, target, other)} - {*unhonoured_lines(found, target, route)}
            if other != route or added:
                decides = _host_key_rules(other) != _host_key_rules(route)
                yield Unhonoured(line.place, reason, decides or any(item.decides_host_key for item in added))

    def _look_up_assuming(self, match: Line, found: Lookup) -> Lookup:
        """Repeat a lookup as if a Match line held, and so did any undecided line that only it leads to."""
        others = found.undecided.keys() - {match.place}
        return Lookup(self._files, found.alias, found.given_user, lambda line: line.place not in others)


def _host_key_rules(route: Route) -> tuple[object, ...]:
    is_strict = route.strict_checking is not None and route.strict_checking.value == "yes"
    return route.known_hosts_files, route.host_key_alias, route.revoked_keys, is_strict


def _route(found: Lookup, target: SshTarget) -> Route:
    port = target.port or int(found.value("port", "22"))
    tokens = {"h": found.host, "n": found.alias, "p": str(port), "r": found.user}
    tokens["k"] = found.value("hostkeyalias").lower() or found.alias
    jump, command = target.bastion, None
    if not jump and target.proxy_command:
        command = _command(target.proxy_command, tokens, None)
    elif not jump and (line := found.line("proxycommand")):
        command = _command(line.value, tokens, line)
    elif not jump and (line := found.line("proxyjump")):
        jump = _jump(line, tokens, port)
    paths = _Paths(found, tokens | _local_tokens(tokens, jump))
    revoked = found.enabled("revokedhostkeys")
    strict = found.line("stricthostkeychecking")
    uses_files_keys = found.line("identityfile") and not target.names_key
    return Route(
        host=found.host,
        port=port,
        user=found.user,
        address_family=found.address_family,
        jump=jump,
        proxy_command=command,
        identity_files=paths.of("identityfile") if uses_files_keys else None,
        certificate_files=paths.of("certificatefile"),
        identities_only=found.value("identitiesonly") == "yes" and not target.names_key,
        agent=paths.agent(),
        known_hosts_files=paths.of("userknownhostsfile", Path.home() / ".ssh/known_hosts")
        + paths.of("globalknownhostsfile", SYSTEM_DIRECTORY / "ssh_known_hosts"),
        host_key_alias=found.value("hostkeyalias").lower() or None,
        strict_checking=strict if strict and strict.value in ("yes", "no") else None,
        revoked_keys=(paths.of("revokedhostkeys")[0], revoked) if revoked else None,
        minimum_rsa_size=found.line("requiredrsasize"),
        algorithm_limits={keyword: line for keyword in ALGORITHM_LISTS if (line := found.line(keyword))},
    )


class _Paths:
    """Expands `~`, tokens and environment variables in the settings that name files."""

    def __init__(self, found: Lookup, tokens: dict[str, str]) -> None:
        self._found = found
        self._tokens = tokens

    def of(self, keyword: str, default: Path | None = None) -> tuple[Path, ...]:
        """Return the files that a keyword names. ssh reads a `default` file, and one with 2 after its name."""
        lines = self._found.lines(keyword)
        if default and not lines:
            return default, Path(f"{default}2")
        named = ((value, line) for line in lines for value in line.values)
        return tuple(self._expand(value, line) for value, line in named if value.lower() != "none")

    def agent(self) -> Agent | None:
        """Return the agent that IdentityAgent names, or None for the usual one."""
        line = self._found.line("identityagent")
        if line is None or line.value == "SSH_AUTH_SOCK":
            return None
        if re.fullmatch(r"\$\w+", line.value):
            path = os.environ.get(line.value[1:])
            return Agent(Path(path) if path else None, line)
        return Agent(next(iter(self.of("identityagent")), None), line)

    def _expand(self, text: str, line: Line) -> Path:
        def value(part: re.Match[str]) -> str:
            if part[1] is None:
                return expand_tokens(part[0], self._tokens, line)
            if part[1] not in os.environ:
                raise line.error(f"{line.written} uses the variable {part[1]}, which is not set")
            return os.environ[part[1]]

        return expand_home(re.sub(r"\$\{([^}]*)\}|%.?", value, text))


def _local_tokens(tokens: dict[str, str], jump: SshTarget | None) -> dict[str, str]:
    """Return the further tokens that a file's name may use."""
    machine, via = socket.gethostname(), jump.address if jump and jump.is_proxy_jump else ""
    connection = f"{machine}{tokens['h']}{tokens['p']}{tokens['r']}{via}"
    return {
        "C": hashlib.sha1(connection.encode(), usedforsecurity=False).hexdigest(),
        "d": str(Path.home()),
        "i": str(os.getuid()) if hasattr(os, "getuid") else "0",
        "j": via,
        "L": machine.partition(".")[0],
        "l": machine,
        "u": local_user(),
    }


def _command(text: str, tokens: dict[str, str], line: Line | None) -> str | None:
    """Return a proxy command with its tokens replaced. Their values are quoted, so that they stay text."""
    quoted = {token: shlex.quote(value) for token, value in tokens.items()}
    return None if text.lower() == "none" else expand_tokens(text, quoted, line)


def _jump(line: Line, tokens: dict[str, str], own_port: int) -> SshTarget | None:
    """Turn a ProxyJump line into its last hop, whose `bastion` is the hop before it."""
    jump = None
    for text in [] if line.value.lower() == "none" else expand_tokens(line.value, tokens, line).split(","):
        hop = _HOP.fullmatch(text)
        port = int(hop["port"]) if hop and hop["port"] else None
        if not hop or not (port is None or 0 < port < 65536):
            raise line.error(f"{line.written} {line.value} is not [user@]host[:port]")
        address = hop["ip"] or hop["name"]
        if address.lower() in (tokens["n"].lower(), tokens["h"]) and port in (None, own_port):
            break  # `Host *` also matches the jump host itself
        jump = SshTarget(address, address, port, hop["user"], bastion=jump, is_proxy_jump=True)
    return jump

"""Completes a target from ~/.ssh/config.

paramiko's reader is not used: it ignores Include and keeps only one CertificateFile.
"""

import getpass
import glob
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from kdeploy.clients.ssh.target import SshTarget, endpoint
from kdeploy.support.errors import InputError
from kdeploy.support.ssh_keys import tidy

_LINE = re.compile(r"(\w+)(?:\s*=\s*|\s+)(.+)")
_REPEATABLE = ("identityfile", "certificatefile")
_PROXIES = ("proxycommand", "proxyjump")
_HONOURED = (
    *_REPEATABLE,
    *_PROXIES,
    *("hostname", "user", "port", "identitiesonly", "hostkeyalias"),
    *("userknownhostsfile", "globalknownhostsfile"),
)
_MAX_DEPTH = 16

_Condition = tuple[str, list[str]]


@dataclass(frozen=True)
class Route:
    """A target's settings, with ~/.ssh/config and OpenSSH's defaults applied."""

    host: str
    port: int
    user: str
    jump: SshTarget | None
    proxy_command: str | None
    identity_files: tuple[Path, ...]
    certificate_files: tuple[Path, ...]
    identities_only: bool
    known_hosts_files: tuple[Path, ...]
    known_as: str

    @property
    def place(self) -> str:
        return endpoint(self.host, self.port)


@dataclass(frozen=True)
class _Setting:
    conditions: tuple[_Condition, ...]
    keyword: str
    values: list[str]


def matches(patterns: list[str], name: str) -> bool:
    """Whether a name matches an OpenSSH pattern list, with `*`, `?` and `!`. Brackets are ordinary characters."""
    found = False
    for pattern in patterns:
        if fnmatchcase(name.lower(), pattern.lower().removeprefix("!").replace("[", "[[]")):
            if pattern.startswith("!"):
                return False
            found = True
    return found


class SshConfig:
    def __init__(self) -> None:
        self._settings = list(_read(Path.home() / ".ssh/config", (), 0))

    def route(self, target: SshTarget) -> Route:
        """Return a target's settings. Raise InputError if its ProxyJump hosts form a loop."""
        route = hop = self._resolve(target)
        for _ in range(_MAX_DEPTH):
            if hop.jump is None:
                return route
            hop = self._resolve(hop.jump)
        raise _config_error(f"the ProxyJump hosts for {target.address} lead back to each other")

    def _resolve(self, target: SshTarget) -> Route:
        alias = target.address.removeprefix("[").removesuffix("]")
        found = self._lookup(alias, target.user)
        host = _host(found, alias)
        port = target.port or int(found.get("port", ["22"])[0])
        user = found["user"][0] if "user" in found else _local_user()
        tokens = {"h": host, "n": alias, "p": str(port), "r": user, "u": _local_user(), "d": str(Path.home())}

        def paths(keyword: str, *defaults: str) -> tuple[Path, ...]:
            values = found.get(keyword, defaults)
            return tuple(expand_home(_expand(value, tokens)) for value in values if value != "none")

        jump, command = target.bastion, target.proxy_command
        if jump is None and command is None:
            command = found.get("proxycommand", ["none"])[0]
            jump = _jump(_expand(found.get("proxyjump", ["none"])[0], tokens), (alias, host), port)
        quoted = {token: shlex.quote(value) for token, value in tokens.items()}
        return Route(
            host=host,
            port=port,
            user=user,
            jump=jump,
            proxy_command=_expand(command, quoted) if command and command != "none" and not jump else None,
            identity_files=paths("identityfile"),
            certificate_files=paths("certificatefile"),
            identities_only=found.get("identitiesonly", ["no"])[0].lower() in ("yes", "true"),
            known_hosts_files=paths("userknownhostsfile", "~/.ssh/known_hosts", "~/.ssh/known_hosts2")
            + paths("globalknownhostsfile", "/etc/ssh/ssh_known_hosts"),
            known_as=found.get("hostkeyalias", [host if port == 22 else f"[{host}]:{port}"])[0].lower(),
        )

    def _lookup(self, alias: str, user: str | None) -> dict[str, list[str]]:
        """Return the settings that apply to a host. As in OpenSSH, the first value of a keyword wins."""
        found = {"user": [user]} if user else {}
        # A block's header is judged once, before the block's own settings can change the answer.
        verdicts: dict[int, bool] = {}
        for setting in self._settings:
            for condition in setting.conditions:
                if id(condition) not in verdicts:
                    verdicts[id(condition)] = _holds(condition, alias, found)
            if not all(verdicts[id(condition)] for condition in setting.conditions):
                continue
            if setting.keyword in _REPEATABLE:
                found.setdefault(setting.keyword, []).append(setting.values[0])
            elif setting.keyword not in _PROXIES or found.keys().isdisjoint(_PROXIES):
                found.setdefault(setting.keyword, setting.values)
        return found


def expand_home(path: str | Path) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:  # no such user: the file is then reported as missing
        return Path(path)


def _read(path: Path, outer: tuple[_Condition, ...], depth: int) -> Iterator[_Setting]:
    """Yield the settings of a file and of those that it includes, each with the conditions above it."""
    if depth > _MAX_DEPTH:
        raise _config_error(f"{path} includes itself")
    try:
        data = path.read_bytes()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return
    except OSError as error:
        raise _config_error(f"cannot read {path}: {error.strerror}") from None
    skipped_lines = data[: len(data) - len(data.lstrip())].count(b"\n")
    conditions = outer
    for number, line in enumerate(tidy(data).decode(errors="replace").split("\n"), skipped_lines + 1):
        parts = _LINE.fullmatch(line)
        keyword = parts[1].lower() if parts else ""
        if not parts or keyword not in ("host", "match", "include", *_HONOURED):
            continue
        try:
            values = [parts[2]] if keyword == "proxycommand" else shlex.split(re.sub(r"\s#.*", "", parts[2]))
        except ValueError:
            raise _config_error(f"{path}, line {number}: a quote is not closed") from None
        if not values or (keyword == "port" and not (values[0].isdecimal() and 0 < int(values[0]) < 65536)):
            raise _config_error(f"{path}, line {number}: {parts[1]} has no usable value")
        if keyword in ("host", "match"):
            conditions = (*outer, (keyword, values))
        elif keyword == "include":
            for value in values:
                pattern = Path(glob.escape(str(Path.home())), ".ssh") / expand_home(value)
                for included in sorted(glob.glob(str(pattern))):  # noqa: PTH207 (the pattern is absolute)
                    yield from _read(Path(included), conditions, depth + 1)
        else:
            yield _Setting(conditions, keyword, values)


def _holds(condition: _Condition, alias: str, found: dict[str, list[str]]) -> bool:
    """Whether a Host or Match line applies. A criterion that kdeploy does not know never matches."""
    keyword, values = condition
    if keyword == "host":
        return matches(values, alias)
    subjects = {
        "host": _host(found, alias),
        "originalhost": alias,
        "user": found.get("user", [_local_user()])[0],
        "localuser": _local_user(),
    }
    words = iter(values)
    for word in words:
        criterion = word.lower().removeprefix("!")
        if criterion not in ("all", "final", *subjects):
            return False
        met = criterion not in subjects or matches(next(words, "").split(","), subjects[criterion])
        if met == word.startswith("!"):
            return False
    return True


def _jump(hops: str, own_names: tuple[str, str], own_port: int) -> SshTarget | None:
    """Turn a ProxyJump value into its last hop, whose `bastion` is the hop before it."""
    jump = None
    for hop in [] if hops == "none" else hops.split(","):
        try:
            url = urlsplit("ssh://" + hop.strip().removeprefix("ssh://"))
            address, port = url.hostname or "", url.port
        except ValueError:
            raise _config_error(f"ProxyJump {hops} is not [user@]host[:port]") from None
        if address in map(str.lower, own_names) and port in (None, own_port):
            break  # `Host *` also matches the jump host itself
        jump = SshTarget(address, address, port, url.username, bastion=jump)
    return jump


def _host(found: dict[str, list[str]], alias: str) -> str:
    return _expand(found.get("hostname", ["%h"])[0], {"h": alias})


def _expand(text: str, tokens: dict[str, str]) -> str:
    return re.sub("%(.)", lambda token: "%" if token[1] == "%" else tokens.get(token[1], token[0]), text)


def _local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "root"


def _config_error(message: str) -> InputError:
    return InputError(message, code="ssh_config", remedy="Correct your SSH configuration (~/.ssh/config).")

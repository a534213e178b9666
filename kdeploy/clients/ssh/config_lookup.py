"""Finds the ssh_config lines that apply to one host, in the order in which OpenSSH applies them."""

import getpass
import re
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence

from kdeploy.clients.ssh.config_file import MISSPELT, Line
from kdeploy.clients.ssh.patterns import matches, matches_host

_REPEATABLE = ("identityfile", "certificatefile", "include", MISSPELT)
_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
_WITHOUT_ARGUMENT = ("all", "final", "canonical")


class Lookup:
    """The settings for one host. The first value of a keyword wins, and `Match final` adds a second pass."""

    def __init__(
        self,
        files: Sequence[Sequence[Line]],
        alias: str,
        user: str | None,
        assume: Callable[[Line], bool] = lambda _: False,
    ) -> None:
        """`user` outranks the files. `assume` answers for a Match line that kdeploy cannot evaluate."""
        self.alias = alias
        self.undecided: dict[str, tuple[Line, str]] = {}
        """By its place, each Match line that was left to `assume`, with the criterion that was the cause."""
        self.given_user = user
        self._assume = assume
        self._found: dict[str, list[Line]] = {}
        self._wants_final_pass = False
        self._final_host: str | None = None
        for lines in files:
            self._apply(lines, reachable=True)
        self.host = self._final_host = self._normalised(self._host_so_far())
        if self._wants_final_pass or self.value("canonicalizehostname", "no") != "no":
            for lines in files:
                self._apply(lines, reachable=True)

    @property
    def user(self) -> str:
        return self.given_user or self.value("user") or local_user()

    @property
    def address_family(self) -> socket.AddressFamily:
        return _FAMILIES.get(self.value("addressfamily"), socket.AF_UNSPEC)

    def lines(self, keyword: str) -> list[Line]:
        return self._found.get(keyword, [])

    def line(self, keyword: str) -> Line | None:
        return next(iter(self.lines(keyword)), None)

    def value(self, keyword: str, default: str = "") -> str:
        return line.value if (line := self.line(keyword)) else default

    def enabled(self, keyword: str) -> Line | None:
        """Return a keyword's line, unless it says `no` or `none`."""
        return None if self.value(keyword).lower() in ("no", "none") else self.line(keyword)

    def _normalised(self, host: str) -> str:
        """Return a name in lower case, or an address in its shortest form."""
        return numeric_address(host, self.address_family) or host.lower()

    def _apply(self, lines: Sequence[Line], *, reachable: bool) -> None:
        """Apply one file. One that is included from another host's block can still ask for the final pass."""
        active = reachable
        for line in lines:
            if line.keyword == "host":
                active = reachable and matches(line.values, self._final_host or self.alias)
            elif line.keyword == "match":
                criteria = list(_criteria(line))
                self._wants_final_pass |= any(name == "final" for name, _, _ in criteria)
                active = reachable and self._holds(line, criteria)
            elif active:
                self._set(line)
            for included in line.included:
                self._apply(included, reachable=active)

    def _set(self, line: Line) -> None:
        if line.keyword in _REPEATABLE:
            if line not in self.lines(line.keyword):
                self._found.setdefault(line.keyword, []).append(line)
        elif not self._is_outranked(line):
            self._found.setdefault(line.keyword, [line])

    def _is_outranked(self, line: Line) -> bool:
        """Whether the other kind of proxy came first. `ProxyJump none` does not stop a later ProxyCommand."""
        if line.keyword == "proxyjump":
            return bool(self.line("proxycommand"))
        return line.keyword == "proxycommand" and self.value("proxyjump", "none").lower() != "none"

    def _holds(self, line: Line, criteria: list[tuple[str, str, bool]]) -> bool:
        unknown = None
        for name, argument, negated in criteria:
            met = self._meets(name, argument)
            if met is None:
                unknown = unknown or name
            elif met == negated:
                return False
        if unknown:
            self.undecided[line.place] = (line, unknown)
            return self._assume(line)
        return True

    def _meets(self, criterion: str, argument: str) -> bool | None:
        """Whether the host meets one criterion of a Match line, or None if kdeploy cannot tell."""
        match criterion:
            case "all":
                return True
            case "final" | "canonical":
                return self._final_host is not None
            case "host":
                return matches_host(argument, self._final_host or self._host_so_far())
            case "originalhost":
                return matches_host(argument, self.alias)
            case "user":
                return matches(argument.split(","), self.user)
            case "localuser":
                return matches(argument.split(","), local_user())
            case "tagged":
                return matches(argument.split(","), self.value("tag"))
        return None

    def _host_so_far(self) -> str:
        line = self.line("hostname")
        return expand_tokens(line.value, {"h": self.alias}, line) if line else self.alias


def expand_tokens(text: str, tokens: Mapping[str, str], line: Line | None) -> str:
    """Replace `%h` and the like. An unknown token is an error in an ssh_config `line`, and is kept elsewhere."""

    def value(token: re.Match[str]) -> str:
        if token[1] == "%":
            return "%"
        if line and token[1] not in tokens:
            raise line.error(f"{line.written} cannot use {token[0]}")
        return tokens.get(token[1], token[0])

    return re.sub("%(.?)", value, text)


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "root"


def numeric_address(host: str, family: socket.AddressFamily = socket.AF_UNSPEC) -> str | None:
    """Return an IP address in its shortest form, or None for a name. It never asks DNS."""
    try:
        address = socket.getaddrinfo(host, None, family, flags=socket.AI_NUMERICHOST)[0][4]
        return socket.getnameinfo(address, socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)[0]
    except (OSError, UnicodeError):
        return None


def _criteria(line: Line) -> Iterator[tuple[str, str, bool]]:
    """Yield each criterion of a Match line with its argument, and whether it is negated."""
    words = (word for word in line.values if word != "=")
    for word in words:
        written, _, argument = word.partition("=")
        name = written.lower().removeprefix("!")
        if name not in _WITHOUT_ARGUMENT and not argument:
            if (following := next(words, None)) is None:
                raise line.error(f"Match {written} has no value")
            argument = following.removeprefix("=")
        yield name, argument, written.startswith("!")

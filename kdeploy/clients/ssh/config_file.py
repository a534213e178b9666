"""Parses ssh_config files into lines that know where they stand.

paramiko's reader is not used: it ignores Include and keeps only one CertificateFile.
"""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path

from kdeploy.support.errors import InputError
from kdeploy.support.ssh_keys import tidy

_MAX_DEPTH = 16
_LINE = re.compile(r'"?(\w+)"?(?:\s*=\s*|\s+|$)(.*)')
_WORD = re.compile(r"""(?:\\['"\\ ]|"(?:\\['"\\]|[^"])*+"|'(?:\\['"\\]|[^'])*+'|[^\s"'])++""")
_QUOTING = re.compile(r"""\\(['"\\ ])|"((?:\\['"\\]|[^"])*+)"|'((?:\\['"\\]|[^'])*+)'""")

_FLAG = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_CHOICES = {
    "addressfamily": {"any": "any", "inet": "inet", "inet6": "inet6"},
    "canonicalizehostname": _FLAG | {"always": "always"},
    "identitiesonly": _FLAG,
    "proxyusefdpass": _FLAG,
    "pubkeyauthentication": _FLAG | {"unbound": "yes", "host-bound": "yes"},
    "stricthostkeychecking": _FLAG | {"off": "no", "ask": "ask", "accept-new": "accept-new"},
    "verifyhostkeydns": _FLAG | {"ask": "ask"},
}
_NUMBERS = {"port": range(1, 65536), "canonicalizemaxdots": range(1 << 31), "requiredrsasize": range(1 << 31)}
_COMMANDS = ("proxycommand", "knownhostscommand")
_LISTS = (
    *("host", "match", "include", "userknownhostsfile", "globalknownhostsfile"),
    *("canonicaldomains", "canonicalizepermittedcnames"),
)
ALGORITHM_LISTS = (
    *("ciphers", "macs", "kexalgorithms"),
    *("hostkeyalgorithms", "casignaturealgorithms", "pubkeyacceptedalgorithms"),
)
_WORDS = (
    *("hostname", "user", "proxyjump", "hostkeyalias", "revokedhostkeys", "tag"),
    *("identityfile", "certificatefile", "identityagent", "pkcs11provider", "preferredauthentications"),
    *("bindaddress", "bindinterface", *ALGORITHM_LISTS),
)
_LOGIN_KEYWORDS = frozenset((*_CHOICES, *_NUMBERS, *_COMMANDS, *_LISTS, *_WORDS))
"""Those that bear on where ssh connects, how it logs in or which host key it accepts."""
_SYNONYMS = {"pubkeyacceptedkeytypes": "pubkeyacceptedalgorithms", "identityfile2": "identityfile"}
_LOOKALIKES = ("dsaauthentication", "globalknownhostsfile2", "userknownhostsfile2", "cipher")
"""ssh accepts these, so they are no misspellings."""

MISSPELT = "misspelt"
"""Stands for a keyword that is nearly one of those that bear on the login."""


@dataclass(frozen=True)
class Line:
    """One line of an ssh_config file. Two lines are equal if they say the same."""

    keyword: str
    """In lower case."""
    values: tuple[str, ...]
    written: str = field(compare=False)
    """The keyword as the file has it."""
    place: str = field(compare=False)
    """The file and the line's number, for messages."""
    included: tuple[tuple["Line", ...], ...] = ()
    """For Include, the lines of each file."""

    @property
    def value(self) -> str:
        return self.values[0]

    def error(self, problem: str) -> InputError:
        return config_error(f"{self.place}: {problem}")


def config_error(message: str) -> InputError:
    return InputError(message, code="ssh_config", remedy="Correct your SSH configuration.")


def read_config(path: Path) -> tuple[Line, ...]:
    """Return the lines that bear on a login. A relative Include starts from this file's directory."""
    return tuple(_read(path, path.parent, 0))


def numbered_lines(data: bytes) -> Iterator[tuple[int, str]]:
    """Yield each line of a file with its number, except blank lines and comments."""
    # `tidy` drops leading blank lines, which still count.
    leading = data[: len(data) - len(data.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"))]
    for number, text in enumerate(tidy(data).decode(errors="replace").split("\n"), leading.count(b"\n") + 1):
        if text and not text.startswith("#"):
            yield number, text


def expand_home(path: str | Path) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:  # no such user: the file is then reported as missing
        return Path(path)


def _read(path: Path, base: Path, depth: int) -> Iterator[Line]:
    try:
        data = path.read_bytes()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return
    except OSError as error:
        raise config_error(f"cannot read {path}: {error.strerror}") from None
    for number, text in numbered_lines(data):
        if not (parts := _LINE.fullmatch(text)):
            continue
        keyword = _SYNONYMS.get(parts[1].lower(), parts[1].lower())
        line = Line(keyword, (), parts[1], f"{path}, line {number}")
        if keyword in _LOGIN_KEYWORDS:
            line = replace(line, values=_values(line, parts[2]))
            yield _with_included(line, base, depth) if keyword == "include" else line
        elif _is_misspelt(keyword):
            yield replace(line, keyword=MISSPELT, values=(keyword,))


def _with_included(line: Line, base: Path, depth: int) -> Line:
    if depth >= _MAX_DEPTH:
        raise line.error("the file includes itself")
    patterns = (Path(glob.escape(str(base))) / expand_home(value) for value in line.values)
    paths = [path for pattern in patterns for path in sorted(glob.glob(str(pattern)))]  # noqa: PTH207 (absolute)
    return replace(line, included=tuple(tuple(_read(Path(path), base, depth + 1)) for path in paths))


@lru_cache
def _is_misspelt(keyword: str) -> bool:
    return keyword not in _LOOKALIKES and bool(get_close_matches(keyword, _LOGIN_KEYWORDS, 1, 0.87))


def _values(line: Line, text: str) -> tuple[str, ...]:
    """Return a line's checked values. A choice gets one spelling, so that `True` becomes `yes`."""
    keyword = line.keyword
    values = [text] if keyword in _COMMANDS else _split(line, text)
    if not values or not values[0]:
        raise line.error(f"{line.written} has no value")
    if len(values) > 1 and keyword not in _LISTS:
        raise line.error(f"{line.written} takes one value")
    if keyword in _CHOICES:
        if values[0].lower() not in _CHOICES[keyword]:
            raise line.error(f"{line.written} takes one of {', '.join(_CHOICES[keyword])}")
        return (_CHOICES[keyword][values[0].lower()],)
    if keyword in _NUMBERS and not (values[0].isdecimal() and int(values[0]) in _NUMBERS[keyword]):
        raise line.error(f"{line.written} has no usable number")
    return tuple(values)


def _split(line: Line, text: str) -> list[str]:
    """Split text into words, up to a comment. Unlike in a shell, a backslash before a letter is kept."""
    words = []
    while (text := text.lstrip()) and not text.startswith("#"):
        if not (word := _WORD.match(text)):
            raise line.error("a quote is not closed")
        words.append(_QUOTING.sub(_unquote, word[0]))
        text = text[word.end() :]
    return words


def _unquote(part: re.Match[str]) -> str:
    return part[1] or re.sub(r"""\\(['"\\])""", r"\1", part[2] or part[3] or "")

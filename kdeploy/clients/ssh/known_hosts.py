"""Reads what known_hosts files and a RevokedHostKeys file say about a host."""

import base64
import hmac
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from kdeploy.clients.ssh.config_file import Line, numbered_lines
from kdeploy.clients.ssh.patterns import matches_host
from kdeploy.clients.ssh.public_keys import plain_key
from kdeploy.clients.ssh.route import Route, Unhonoured

_AUTHORITY, _REVOKED = "@cert-authority", "@revoked"
_KRL_MAGIC = b"SSHKRL\n"


@dataclass(frozen=True)
class KnownKey:
    key: str
    """As "type base64"."""
    place: str
    """The file and the line's number."""


@dataclass
class KnownHost:
    """All that the files say about one host."""

    keys: list[KnownKey] = field(default_factory=list)
    keys_without_port: list[KnownKey] = field(default_factory=list)
    """For a host on another port than 22. As in ssh, these can vouch for a key, but contradict none."""
    authorities: list[KnownKey] = field(default_factory=list)
    revoked: list[KnownKey] = field(default_factory=list)
    damaged_keys: list[Unhonoured] = field(default_factory=list)
    """Lines that might have vouched for a key. They matter only if nothing else does."""
    unread_revocations: list[Unhonoured] = field(default_factory=list)
    """Lines and files that might have revoked a key."""


@dataclass(frozen=True)
class _Entry:
    marker: str
    text: str
    place: str


class KnownHostsFile:
    """One known_hosts file. paramiko's reader fails on markers and does not match wildcards."""

    def __init__(self, path: Path) -> None:
        self.failure: Unhonoured | None = None
        self._plain: dict[str, list[_Entry]] = defaultdict(list)
        self._patterns: list[tuple[str, _Entry]] = []
        self._hashed: list[tuple[bytes, bytes, _Entry]] = []
        try:
            for number, text in numbered_lines(path.read_bytes()):
                with suppress(ValueError):  # the line names no host
                    self._add(text, f"{path}, line {number}")
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            self.failure = Unhonoured(str(path), f"cannot be read: {error.strerror}", decides_host_key=True)

    def entries(self, name: str) -> list[_Entry]:
        return [
            *self._plain.get(name, ()),
            *(entry for patterns, entry in self._patterns if matches_host(patterns, name)),
            *(entry for salt, mac, entry in self._hashed if hmac.digest(salt, name.encode(), "sha1") == mac),
        ]

    def _add(self, text: str, place: str) -> None:
        words = text.split()
        marker = words.pop(0) if text.startswith("@") else ""
        names, *key = words
        entry = _Entry(marker, " ".join(key), place)
        if names.startswith("|1|"):
            salt, mac = names.removeprefix("|1|").split("|")
            self._hashed.append((base64.b64decode(salt), base64.b64decode(mac), entry))
        elif marker and plain_key(" ".join(words)):
            # The hosts were left out, so the line may have been meant for any.
            self._patterns.append(("*", _Entry(marker, "", place)))
        elif re.search(r"[*?!]", names):
            self._patterns.append((names, entry))
        else:
            for name in names.lower().split(","):
                self._plain[name].append(entry)


def look_up(route: Route, files: Iterable[KnownHostsFile]) -> KnownHost:
    """Gather a host's entries. Like ssh, also look for its name without the port."""
    known = KnownHost()
    for file in files:
        if file.failure:
            known.unread_revocations.append(file.failure)
        entries = file.entries(route.known_as)
        for entry in entries:
            _file_under(known, entry, known.keys)
        for entry in file.entries(route.principal) if route.principal != route.known_as else ():
            if entry not in entries:
                _file_under(known, entry, known.keys_without_port)
    return known


def _file_under(known: KnownHost, entry: _Entry, plain_keys: list[KnownKey]) -> None:
    """Add an entry to the list that its marker calls for."""
    lists = {"": plain_keys, _AUTHORITY: known.authorities, _REVOKED: known.revoked}
    if entry.marker in lists and (key := plain_key(entry.text)):
        lists[entry.marker].append(KnownKey(key, entry.place))
        return
    reason = "the line is damaged" if entry.marker in lists else f"{entry.marker} is not a marker"
    problems = known.damaged_keys if entry.marker in ("", _AUTHORITY) else known.unread_revocations
    problems.append(Unhonoured(entry.place, reason, decides_host_key=True))


def read_revoked_keys(path: Path, line: Line) -> KnownHost:
    """Read the file that a RevokedHostKeys line names, which holds for every host of that line."""
    known = KnownHost()
    try:
        data = path.read_bytes()
    except OSError as error:
        reason = f"cannot read {path}: {error.strerror}"
    else:
        if not data.startswith(_KRL_MAGIC):
            for number, text in numbered_lines(data):
                _file_under(known, _Entry(_REVOKED, text, f"{path}, line {number}"), known.keys)
            return known
        reason = f"{path} is a binary revocation list (KRL); kdeploy reads only a list of public keys"
    known.unread_revocations.append(Unhonoured(line.place, reason, decides_host_key=True))
    return known

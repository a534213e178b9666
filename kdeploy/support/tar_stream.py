"""A tar archive that is made while it is sent, and whose size is known beforehand."""

import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

_END = bytes(2 * tarfile.BLOCKSIZE)


@dataclass(frozen=True)
class Member:
    """One file in an archive. `read` yields its content, and is called only when that is sent."""

    name: str
    size: int
    read: Callable[[], Iterable[bytes]]

    @classmethod
    def of(cls, name: str, content: bytes) -> "Member":
        """Make a member from content that is in memory."""
        return cls(name, len(content), lambda: [content])

    @property
    def header(self) -> bytes:
        info = tarfile.TarInfo(self.name)
        info.size, info.mode = self.size, 0o644
        return info.tobuf()

    @property
    def padding(self) -> bytes:
        """The zero bytes that fill the member's last block."""
        return bytes(-self.size % tarfile.BLOCKSIZE)


class Archive:
    """A tar archive of these members. Of two with the same name, the later one is kept."""

    def __init__(self, members: Iterable[Member]) -> None:
        self._members = list({member.name: member for member in members}.values())
        self.size = sum(len(m.header) + m.size + len(m.padding) for m in self._members) + len(_END)

    def chunks(self) -> Iterator[bytes]:
        """Yield the archive's bytes, piece by piece."""
        for member in self._members:
            yield member.header
            yield from member.read()
            yield member.padding
        yield _END

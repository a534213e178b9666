"""Reads text files however an editor saved them, and writes them back the same way."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path

MAX_BYTES = 10_000_000
# A byte that is not UTF-8, as `surrogateescape` keeps it.
UNDECODED = re.compile("[\udc80-\udcff]")

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)


class UnreadableError(ValueError):
    """A file cannot be read at all."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line

    @property
    def is_absent(self) -> bool:
        """Whether another machine or user might well be able to read it."""
        return isinstance(self.__cause__, FileNotFoundError | PermissionError)


@dataclass(frozen=True)
class TextFile:
    text: str
    codec: str
    mark: bytes

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.codec, "surrogateescape")


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as failure:
        raise UnreadableError(f"cannot be read: {failure.strerror}") from failure
    if len(content) > MAX_BYTES:
        raise UnreadableError(f"is larger than {MAX_BYTES // 1_000_000} MB, the most that kdeploy reads")
    return content


def decode(content: bytes) -> TextFile:
    """Bytes that are not UTF-8 are kept, since in a comment they do no harm."""
    mark, codec = next((pair for pair in _MARKS if content.startswith(pair[0])), (b"", "utf-8"))
    if not mark and content[:2].count(0) == 1:
        codec = "utf-16-be" if content[0] == 0 else "utf-16-le"
    if mark and content.startswith(mark * 2):
        mark *= 2
    try:
        text = content[len(mark) :].decode(codec, "surrogateescape" if codec == "utf-8" else "strict")
    except UnicodeDecodeError as failure:
        raise UnreadableError("is not a text file, or is cut short; save it as UTF-8") from failure
    return TextFile(text, codec, mark)


def read_text_file(path: Path) -> TextFile:
    return decode(read_bytes(path))

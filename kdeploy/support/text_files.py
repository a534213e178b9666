"""Reads the files that users write, within a size limit."""

import codecs
import json
import re
from pathlib import Path
from typing import BinaryIO

MAX_BYTES = 10_000_000
# A byte that is not UTF-8, as `surrogateescape` keeps it.
UNDECODED = re.compile("[\udc80-\udcff]")
# Python reads either byte order after a mark, but would write this machine's.
_BIG_ENDIAN_MARKS = {codecs.BOM_UTF32_BE: "utf-32-be", codecs.BOM_UTF16_BE: "utf-16-be"}


class UnreadableError(ValueError):
    """A file cannot be read at all."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line

    @property
    def is_absent(self) -> bool:
        """Whether the file is missing or forbidden here, so that another machine or user might be able to
        read it.
        """
        return isinstance(self.__cause__, FileNotFoundError | PermissionError)


def read_bytes(path: Path) -> bytes:
    """Read a file. Raises UnreadableError if that fails or the file is larger than MAX_BYTES."""
    try:
        with path.open("rb") as file:
            return read_limited(file)
    except OSError as failure:
        raise UnreadableError(f"cannot be read: {failure.strerror}") from failure


def read_limited(file: BinaryIO) -> bytes:
    """Read an open file to its end. Raises UnreadableError if it is larger than MAX_BYTES."""
    content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UnreadableError(f"is larger than {MAX_BYTES // 1_000_000} MB, the most that kdeploy reads")
    return content


def decode(content: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32.

    Bytes that are not UTF-8 are kept, since in a comment they do no harm.
    """
    try:
        return content.decode(json.detect_encoding(content), "surrogateescape")
    except UnicodeDecodeError as failure:
        raise UnreadableError("is not a text file, or is cut short; save it as UTF-8") from failure


def encode_like(original: bytes, text: str) -> bytes:
    """Encode a file's edited text as the original was, with the same byte order and mark."""
    for mark, codec in _BIG_ENDIAN_MARKS.items():
        if original.startswith(mark):
            return mark + text.encode(codec)
    return text.encode(json.detect_encoding(original), "surrogateescape")


def read_text_file(path: Path) -> str:
    """Read and decode a text file, or raise UnreadableError."""
    return decode(read_bytes(path))

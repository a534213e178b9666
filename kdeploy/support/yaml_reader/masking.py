"""Hides from libyaml a few things that it refuses, and that real files have.

Every replacement keeps the text's length, so that libyaml's positions hold in the original text.
"""

import re

from kdeploy.support.text_files import UNDECODED

# Unicode keeps these two for a program's internal use.
_COLON, _BACKSLASH = "\ufdd0", "\ufdd1"
MASKS = re.compile(f"[{_COLON}{_BACKSLASH}]")

# Inside brackets, libyaml takes a colon at either end of a value for syntax, as in [::1, fd00::] or {port: :80}.
_LEADING_COLON = re.compile(r"((?:[\[,]|:[ \t])\s*):(?=[^\s,\[\]{}])")
_TRAILING_COLON = re.compile(r"""(?<=[^\s"']):(?=[,?\]}])""")
# JSON writes a character outside the basic plane as two such escapes.
_SURROGATE_ESCAPE = re.compile(r"(\\\\)|\\(?=u[dD][89a-fA-F][0-9a-fA-F]{2})")
_MASKED_SURROGATE = re.compile(f"{_BACKSLASH}u(....)")
_END_OF_FILE_MARK = re.compile(r"\x1a(?=\s*\Z)")
TAB_BEFORE_NOTHING = re.compile(r"^ *\t[ \t]*(?=#|\r?$)", re.MULTILINE)


def masked(text: str) -> str:
    """Replace the characters that libyaml would refuse with placeholders."""
    text = _END_OF_FILE_MARK.sub(" ", UNDECODED.sub("\ufffd", text))
    text = _TRAILING_COLON.sub(_COLON, _LEADING_COLON.sub(rf"\1{_COLON}", text))
    return _SURROGATE_ESCAPE.sub(lambda found: found[1] or _BACKSLASH, text)


def unmasked(value: str, *, double_quoted: bool) -> str:
    """Restore the characters that `masked` replaced in a scalar.

    Raises UnicodeError for half a surrogate pair.
    """
    if double_quoted:
        halves = _MASKED_SURROGATE.sub(lambda found: chr(int(found[1], 16)), value)
        value = halves.encode("utf-16", "surrogatepass").decode("utf-16")
    return value.replace(_COLON, ":").replace(_BACKSLASH, "\\")

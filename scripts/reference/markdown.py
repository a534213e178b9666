"""Formats text for the generated Markdown pages."""

import re

# Text in backticks matches first, so that it stays as it is.
_CODE = re.compile(r"`[^`]*`|(?<![\w-])(--[a-z][a-z0-9-]*|\$[A-Z_]+|KDEPLOY_[A-Z_]+|NAME[._][a-z]+)")


def cell(text: str) -> str:
    """Escape text for a cell of a table."""
    return text.replace("|", "\\|")


def with_code_spans(text: str) -> str:
    """Put backticks around the flags, variables and file names in a help text."""
    return _CODE.sub(lambda found: f"`{found[1]}`" if found[1] else found[0], text)

"""Takes secrets out of text that is meant to be passed on."""

import base64
import json
import re
from collections.abc import Iterable
from urllib.parse import quote

REMOVED = "[removed]"
_SECRET_NAME_PATTERN = r"passw|passphrase|secret|token|credential|api[_-]?key|access[_-]?key|private[_-]?key"
SENSITIVE_NAME = re.compile(_SECRET_NAME_PATTERN, re.IGNORECASE)
# Anything shorter would match ordinary text everywhere.
_MIN_SECRET_LENGTH = 4
# A path or a switch is worth seeing, whatever its name.
_HARMLESS = r"(?!/|(?:true|false|on|off)(?![\w-]))"
_PATTERNS = (
    (
        re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)", re.S),
        REMOVED,
    ),
    (re.compile(r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"), REMOVED),
    (re.compile(r"(?<=://)[^/\s\"']+(?=@)"), REMOVED),
    (re.compile(r"(?i)(authorization\W{1,4}(?:bearer|basic) +)[^\s\"']+"), rf"\1{REMOVED}"),
    (
        re.compile(rf'(?i)((?:{_SECRET_NAME_PATTERN})[\w-]{{0,40}}(?:=|": ?)"){_HARMLESS}(?:[^"\\\n]|\\.)+'),
        rf"\1{REMOVED}",
    ),
    (
        re.compile(rf"(?i)((?:{_SECRET_NAME_PATTERN})[\w-]{{0,40}}=(?:\\?[\"'])?){_HARMLESS}[^\s\"'&\\]+"),
        rf"\1{REMOVED}",
    ),
)


class Redactor:
    """Removes the given secrets in each form that they travel in, and whatever else looks like one."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        forms = {form for secret in secrets for form in _forms(secret) if len(form) >= _MIN_SECRET_LENGTH}
        self._forms = sorted(forms, key=len, reverse=True)

    def knows_any_in(self, text: str) -> bool:
        """Return whether the text holds one of the given secrets, in any of its encodings."""
        return any(form in text for form in self._forms)

    def __call__(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, REMOVED)
        for pattern, replacement in _PATTERNS:
            text = pattern.sub(replacement, text)
        return text


def _forms(secret: str) -> list[str]:
    """Return the ways in which a secret may appear: plain, in base64, JSON or a URL, or line by line."""
    if len(secret) < _MIN_SECRET_LENGTH:
        return []
    # A log may hold a key one line at a time. Shorter lines are headers, or too common to mean anything.
    lines = [line.strip() for line in secret.splitlines() if len(line.strip()) >= 20 and "-----" not in line]
    encoded = base64.b64encode(secret.encode(errors="replace")).decode()
    return [secret, encoded, json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace"), *lines]

"""Finds values that another program should have replaced: SOPS's ciphertext, `${VAR}`, and masked secrets."""

import re
from collections.abc import Iterator
from typing import Any

from kdeploy.config.document import Document
from kdeploy.config.fields import ENCRYPTED
from kdeploy.config.placeholders import fingerprints_in
from kdeploy.config.problems import Problem, error, warning
from kdeploy.config.written import Settings
from kdeploy.support.text_files import UnreadableError

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::?[-=?+][^}]*)?\}")
# Scripts and manifests, in which variables are ordinary.
_PROGRAM_TEXT = re.compile(r"addons|(.*\.)?(files\.\d+\.content|ssh_proxy_command)")
# These go to a program that may expand variables itself.
_PASSED_ON = re.compile(r"charts\.\d+\.values\..*|.*\.(extra_\w+|options|config)(\..*)?")
_DECRYPT = "`sops -d FILE | kdeploy COMMAND --config - --state STATE_FILE`"


def refuse_encrypted_file(parsed: Document) -> None:
    """Raise UnreadableError for a whole file that SOPS has encrypted."""
    metadata = parsed.data.get("sops")
    if isinstance(metadata, dict) and "mac" in metadata:
        raise UnreadableError(
            f"is encrypted by SOPS; decrypt it first, as in {_DECRYPT}", parsed.line_of("sops")
        )


def problems(settings: Settings) -> Iterator[Problem]:
    """Yield a problem for each such value, without quoting it."""
    for key, text in _texts(settings, ""):
        if ENCRYPTED.fullmatch(text):
            yield error(key, f"is still encrypted by SOPS (`ENC[...]`); decrypt the file, as in {_DECRYPT}")
        elif fingerprints_in(text):
            source = "`kdeploy history show` or `validate --print`"
            yield error(key, f"holds a placeholder from {source}; replace it with the real value")
        elif (variable := _VARIABLE.search(text)) and not _PROGRAM_TEXT.fullmatch(key):
            yield _unexpanded(key, variable)


def _unexpanded(key: str, variable: re.Match[str]) -> Problem:
    if variable.string.strip() != variable[0]:  # it may be part of a password, and so is not shown
        return warning(
            key,
            "has `${...}` in it, which kdeploy does not expand; if it is a variable, pass the file through "
            "envsubst",
        )
    message = (
        f"is the unexpanded variable ${{{variable[1]}}}; "
        f"for a secret write {{env: {variable[1]}}}, and otherwise pass the file through envsubst"
    )
    return (warning if _PASSED_ON.fullmatch(key) else error)(key, message)


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, f"{key}.{name}" if key else str(name))

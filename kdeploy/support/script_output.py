"""Parses what a fact-gathering script prints into a typed value.

A script prints every key on every run, as one `key=value` line. The field of that name says how it is read:

    str, int, float, Literal    the text after `=`; empty text is None where the type allows that
    bool                        `yes` or `no`
    tuple[X, ...]               the words after `=`, and then one item for each following line that starts with a space
    tuple[SomeNamedTuple, ...]  each such line is split at spaces, and the last field takes the rest

So an empty list is a key with nothing after it, and a key that is missing is always an error.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from types import NoneType
from typing import Any, ClassVar, Self, cast, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from kdeploy.support.errors import KdeployError
from kdeploy.support.templating import render

_Printed = list[str]
"""The text after a key's `=`, and then its rows."""


class ScriptOutputError(KdeployError):
    """A script left out a key, or printed a value of the wrong type."""

    default_code = "host_unfit"
    default_remedy = (
        "Check that the host runs Linux and has the standard command-line tools. If it does, report this "
        "as a kdeploy bug."
    )


@dataclass(frozen=True)
class ScriptOutput:
    """The base of one frozen dataclass for each script. Its fields are the script's keys, and have no defaults."""

    TEMPLATE: ClassVar[str]

    @classmethod
    def script(cls, **values: object) -> str:
        """Render the script that prints this value."""
        return render(cls.TEMPLATE, **values)

    @classmethod
    def parse(cls, output: str, node: str, stderr: str = "") -> Self:
        """Read the script's output. `stderr` only adds to the message of an error."""

        def error(problem: str) -> ScriptOutputError:
            script = cls.TEMPLATE.rpartition("/")[2].removesuffix(".j2")
            cause = f": {stderr.strip()[-300:]}" if stderr.strip() else ""
            return ScriptOutputError(f"the script {script} printed {problem}{cause}", node=node)

        printed = _by_key(output)
        adapter, shapers = _reader_of(cast(type, cls))
        if missing := [key for key in shapers if key not in printed]:
            raise error(f"no `{missing[0]}`")
        try:
            parsed: Self = adapter.validate_python({key: shapers[key](printed[key]) for key in shapers})
        except ValidationError as invalid:
            # The value stays out of the message, as it may hold a proxy's password.
            first = invalid.errors()[0]
            raise error(f"an unusable `{first['loc'][0]}` ({first['msg']})") from None
        return parsed


def _by_key(output: str) -> dict[str, _Printed]:
    """Group the lines by key. A line that is neither a key nor a row is some program's noise, and is skipped."""
    printed: dict[str, _Printed] = {}
    current: _Printed = []
    for line in output.split("\n"):
        if line.startswith(" "):
            current.append(line[1:])
        elif "=" in line:
            key, _, text = line.partition("=")
            current = printed[key] = [text.strip()]
    return printed


@cache
def _reader_of(kind: type) -> tuple[TypeAdapter[Any], dict[str, Callable[[_Printed], object]]]:
    """Return the validator of an output class, and for each field the function that splits its text."""
    return TypeAdapter(kind), {field.name: _shaper(field.type) for field in fields(kind)}


def _shaper(annotation: object) -> Callable[[_Printed], object]:
    """Return the function that cuts a key's text into the shape of this type. pydantic converts the pieces."""
    if NoneType in get_args(annotation):
        return lambda printed: printed[0] or None
    if get_origin(annotation) is not tuple:
        return lambda printed: printed[0]
    if width := len(getattr(get_args(annotation)[0], "_fields", ())):
        return lambda printed: [row.split(" ", width - 1) for row in printed[1:]]
    return lambda printed: [*printed[0].split(), *printed[1:]]

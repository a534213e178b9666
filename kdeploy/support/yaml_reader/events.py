"""Parses YAML into events, and explains syntax errors without quoting text that may be secret."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import yaml

from kdeploy.support.errors import KdeployError
from kdeploy.support.text_files import UnreadableError
from kdeploy.support.yaml_reader import masking

CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"
ODD_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u200b\u202f\u3000\ufeff"
CURLY_ADVICE = "curly quotes are not YAML quotes; retype them as straight ones (\" or ')"
SPACE_ADVICE = "has a non-breaking or invisible space; retype it with plain spaces"
LINE_BREAK = re.compile("\r\n|[\r\n]")
_INDENTED_TEXT = re.compile(r"\n( *)\t*\S")


def events(text: str) -> Iterator[Any]:
    """Yield libyaml's events. A scalar's value may hold the masks of `masking`."""
    if reserved := masking.MASKS.search(text):
        raise _control_character_error(text[: reserved.start()])
    parsable = masking.masked(text)
    try:
        yield from _parse(_without_idle_tabs(parsable))
    except yaml.MarkedYAMLError as failure:
        raise _explain(failure, LINE_BREAK.split(text)) from None
    except yaml.reader.ReaderError as failure:
        # This one position counts bytes.
        raise _control_character_error(
            parsable.encode()[: failure.position].decode(errors="ignore")
        ) from None


def require_libyaml() -> None:
    """Fail if PyYAML was built without libyaml, as it may be where it has no wheel."""
    if not yaml.__with_libyaml__:
        raise KdeployError(
            "the installed PyYAML was built without libyaml, which kdeploy needs",
            remedy="Install libyaml's headers (libyaml-dev on Debian and Ubuntu), and then run "
            "`pip install --force-reinstall --no-cache-dir pyyaml`.",
        )


def _parse(text: str) -> Iterator[Any]:
    require_libyaml()
    return iter(yaml.CBaseLoader(text).get_event, None)


def _without_idle_tabs(text: str) -> str:
    """Turn tabs into spaces on empty lines and before comments, except where they are a block scalar's text."""
    if "\t" not in text or not masking.TAB_BEFORE_NOTHING.search(text):
        return text
    spaced = masking.TAB_BEFORE_NOTHING.sub(lambda found: " " * len(found[0]), text)
    blocks = [
        (event.start_mark.index, event.end_mark.index)
        for event in _parse(spaced)
        if getattr(event, "style", None) in ("|", ">")
    ]

    def replacement(found: re.Match[str]) -> str:
        start, end = blocks[index - 1] if (index := bisect_right(blocks, (found.start(), 0))) else (0, 0)
        first_line = _INDENTED_TEXT.search(text, start, end)
        is_content = found.start() < end and first_line and found[0].startswith(first_line[1])
        return found[0] if is_content else " " * len(found[0])

    return masking.TAB_BEFORE_NOTHING.sub(replacement, text)


def _control_character_error(text_before: str) -> UnreadableError:
    return UnreadableError(
        "has a control character; is this a text file?", len(LINE_BREAK.split(text_before))
    )


def _explain(failure: yaml.MarkedYAMLError, lines: list[str]) -> UnreadableError:
    """Turn libyaml's error into one that names the line and the likely mistake."""
    marks = [mark for mark in (failure.problem_mark, failure.context_mark) if mark]
    numbers = [min(mark.line, len(lines) - 1) for mark in marks] or [0]
    # The parser often notices a mistake only on the next line with content.
    above = (number for number in reversed(range(numbers[0])) if lines[number].partition("#")[0].strip())
    for number in (*numbers, next(above, numbers[0])):
        if advice := _advice_for_line(lines[number]):
            return UnreadableError(advice, number + 1)
    message = f"is not valid YAML: {failure.problem}"
    if failure.context and numbers[-1] != numbers[0]:
        message += f" ({failure.context} from line {numbers[-1] + 1})"
    advice = "check the indentation, and quote values that hold ': ', ' #' or brackets"
    return UnreadableError(f"{message}; {advice}", numbers[0] + 1)


def _advice_for_line(line: str) -> str | None:
    """Return advice if the line shows a common mistake, such as a tab or a curly quote."""
    content = line.partition("#")[0]
    if "\t" in content.rstrip():
        return "has a tab; YAML is indented with spaces, so replace the tabs"
    if any(quote in content for quote in CURLY_QUOTES):
        return CURLY_ADVICE
    if any(space in content for space in ODD_SPACES):
        return SPACE_ADVICE
    if content.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        return "has a merge conflict marker; finish the merge"
    if content.startswith("```"):
        return "has a Markdown code fence; remove the lines with ```"
    if "{{" in content or "{%" in content:
        return "has a template placeholder; render the template first, or quote the value"
    return None

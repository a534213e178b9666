"""Parses YAML into events, and explains syntax errors without quoting text that may be secret."""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

from kdeploy.support.text_files import UNDECODED, UnreadableError

CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"
ODD_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u200b\u202f\u3000\ufeff"
CURLY_ADVICE = "curly quotes are not YAML quotes; retype them as straight ones (\" or ')"
SPACE_ADVICE = "has a non-breaking or invisible space; retype it with plain spaces"
LINE_BREAK = re.compile("\r\n|[\r\n]")


class _Scanner(Scanner):
    _sure_of_token = -1

    def need_more_tokens(self) -> bool:
        """The parser asks nine times a token, and a no holds until it takes that token."""
        if self._sure_of_token == self.tokens_taken:
            return False
        if not (needs := super().need_more_tokens()):
            self._sure_of_token = self.tokens_taken
        return needs

    def scan_to_next_token(self) -> None:
        """Accepts tabs between tokens and on empty lines, as RKE's parser does."""
        super().scan_to_next_token()
        reader = self.reader
        while reader.peek() == "\t":
            width = 1
            while reader.peek(width) in " \t":
                width += 1
            indents = self.allow_simple_key and not self.flow_level
            if indents and reader.peek(width) not in "#\r\n\0":
                return
            reader.forward(width)
            super().scan_to_next_token()


def events(text: str) -> Iterator[Any]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _Scanner
    # Both substitutions keep the length, so that positions hold in the original text.
    printable = re.sub(r"\x1a(?=\s*\Z)", " ", UNDECODED.sub("\ufffd", text))
    try:
        yield from yaml.parse(printable)
    except MarkedYAMLError as failure:
        raise _explain(failure, LINE_BREAK.split(text)) from None
    except ReaderError as failure:
        line = len(LINE_BREAK.split(text[: failure.position]))
        raise UnreadableError("has a control character; is this a text file?", line) from None
    except (YAMLError, ValueError, OverflowError, AssertionError):
        # The parser lets these out for bad escapes and %YAML directives.
        raise UnreadableError("is not valid YAML: check its backslash escapes and % directives") from None


def _explain(failure: MarkedYAMLError, lines: list[str]) -> UnreadableError:
    marks = [mark for mark in (failure.problem_mark, failure.context_mark) if mark]
    numbers = [min(mark.line, len(lines) - 1) for mark in marks] or [0]
    # The parser often notices a mistake only on the next line with content.
    above = (number for number in reversed(range(numbers[0])) if lines[number].partition("#")[0].strip())
    for number in (*numbers, next(above, numbers[0])):
        if advice := _cause(lines[number]):
            return UnreadableError(advice, number + 1)
    found = re.split(r",? but (?:found|got)", str(failure.problem))[0]
    message = f"is not valid YAML: {found}"
    if failure.context and numbers[-1] != numbers[0]:
        message += f" ({failure.context} from line {numbers[-1] + 1})"
    advice = "check the indentation, and quote values that hold ': ', ' #' or brackets"
    return UnreadableError(f"{message}; {advice}", numbers[0] + 1)


def _cause(line: str) -> str | None:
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

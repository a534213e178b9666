"""Makes copies of a script's template in which one printing command prints nothing."""

import re
from collections import defaultdict
from collections.abc import Iterator

TESTS_OF: dict[str, list] = defaultdict(list)
"""By template: the tests that run it. Each takes a new LocalHost, and nothing else."""

_COMMENT = re.compile(r"(?m)^ *#.*$")
_AWK_PROGRAM = re.compile(r"\bawk(?: -[vF] (?:'[^']*'|\S+))* '[^']*'")
# Each way to print, and what silences it while the script stays valid.
_IN_SHELL = {
    r"(?<![\w-])(echo|printf)\b": ":",
    r"\byes_no(?= )": ":",
    r"-printf\b": "-false -printf",
    r"\bsed(?= ')": "sed -n",
    r"(?<=\\1/)p(?=')": "",
}
_IN_AWK = {r"\bprintf?\b": r"if (0) \g<0>"}


def runs(*templates: str):
    """Mark a test as one that must fail when these templates lose a printing command."""

    def register(test):
        for template in templates:
            TESTS_OF[f"{template}.sh.j2"].append(test)
        return test

    return register


def mutants(source: str) -> Iterator[tuple[str, str]]:
    """Yield each mutant's place, as LINE:COLUMN, and its source."""

    def is_within(pattern: re.Pattern, position: int) -> bool:
        return any(found.start() <= position < found.end() for found in pattern.finditer(source))

    for pattern, silent in (_IN_SHELL | _IN_AWK).items():
        for found in re.finditer(pattern, source):
            start = found.start()
            if not is_within(_COMMENT, start) and is_within(_AWK_PROGRAM, start) == (pattern in _IN_AWK):
                line, column = source.count("\n", 0, start) + 1, start - source.rfind("\n", 0, start)
                yield f"{line}:{column}", source[:start] + found.expand(silent) + source[found.end() :]

"""A plan for people: as text for a terminal, or as Markdown for a pull request."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import typer

from kdeploy.cli.progress_text import CLUSTER
from kdeploy.cli.reporting import table
from kdeploy.model.results import Difference, Impact, StepReport
from kdeploy.support.errors import counted, some

_COLOURS = {"-": "red", "+": "green"}
# Users' text must not move the cursor over what a reviewer is reading.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

Steps = Sequence[StepReport]


def as_text(steps: Steps) -> str:
    """Format a plan for a terminal. typer drops the colours where the output is none."""
    lines = [_printable(_table(steps))]
    for heading, changes in _details(steps):
        lines += ["", typer.style(_printable(heading), bold=True)]
        lines += [typer.style(line, fg=_COLOURS.get(line[0])) for line in difference_lines(changes)]
    return "\n".join([*lines, "", *_impact(steps)])


def as_markdown(steps: Steps, left: Steps) -> str:
    """Format a plan for a pull request."""
    parts = [f"### kdeploy plan: {counted(len(steps), 'step') if steps else 'no changes'}"]
    if steps:
        parts.append("\n".join(f"- {_escaped(line)}" for line in _impact(steps)))
    for heading, changes in _details(steps):
        parts += [f"**{_escaped(heading)}**", _fenced("\n".join(difference_lines(changes)), "diff")]
    for summary, listed in (("Every step, in order", steps), ("Left for a later run", left)):
        if listed:
            parts += [
                f"<details><summary>{summary}</summary>",
                _fenced(_printable(_table(listed))),
                "</details>",
            ]
    return "\n\n".join(parts)


def _table(steps: Steps) -> str:
    return table([("NODE", "ACTION", "REASON"), *((s.node or CLUSTER, s.action, s.reason) for s in steps)])


def _details(steps: Steps) -> Iterator[tuple[str, tuple[Difference, ...]]]:
    """Yield each step's changes under a heading. Nodes that change alike share one."""
    alike: dict[tuple[str, tuple[Difference, ...]], list[str]] = defaultdict(list)
    for step in steps:
        if step.changes:
            alike[step.action, step.changes].append(step.node or CLUSTER)
    for (action, changes), nodes in alike.items():
        yield f"{some(nodes)}: {action}", changes


def difference_lines(changes: Sequence[Difference]) -> Iterator[str]:
    """Yield each change's key, then its old value after `-` and its new one after `+`."""
    for change in changes:
        yield f"  {_printable(change.path)}".replace("\n", r"\n")
        for sign, text in (("-", change.old), ("+", change.new)):
            if text is not None:
                yield from (f"{sign}   {line}" for line in _printable(text or '""').split("\n"))


def _impact(steps: Steps) -> Iterator[str]:
    """Yield the lines that sum up restarts, drains and any pause of the API."""
    restarts: dict[str, list[str]] = defaultdict(list)
    for step in steps:
        for name in step.impact.restarts:
            restarts[name] += filter(None, [step.node])
    total = Impact(
        restarts=tuple(f"{name} on {some(nodes)}" if nodes else name for name, nodes in restarts.items()),
        drains=tuple(dict.fromkeys(node for step in steps for node in step.impact.drains)),
        pauses_api=any(step.impact.pauses_api for step in steps),
    )
    yield _printable(f"Restarts: {'; '.join(total.restarts) or 'nothing'}")
    yield f"Drains: {some(total.drains) or 'no node'}"
    yield f"The API: {'pauses' if total.pauses_api else 'does not pause'}"


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_<>\[\]|@#]", r"\\\g<0>", _printable(text))


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"

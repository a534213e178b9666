"""Generates the reference of commands from the command tree, with the same texts as `--help`."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import typer

from kdeploy.cli import help_pages
from kdeploy.cli.app import app
from kdeploy.cli.help_pages import Parameter
from kdeploy.support.templating import render
from reference.markdown import cell, with_code_spans

LINE_WIDTH = 130


@dataclass(frozen=True)
class Section:
    """What the page says about one command."""

    name: str
    paragraphs: list[str]
    usage: str
    rows: list[list[str]]
    common: list[str]
    """The names of the common flags that the command has. The page describes those once."""


def page() -> str:
    """Return the text of docs/reference/commands.md."""
    root = typer.main.get_command(app)
    common = _common_flags(root)
    tasks = {
        task: [
            _section(name, command, common)
            for top_name, top in commands.items()
            for name, command in _runnable(top_name, top)
        ]
        for task, commands in help_pages.by_task(root).items()
    }
    return render(
        "manual/commands.md.j2",
        tasks=tasks,
        global_rows=[_row(flag) for flag in help_pages.parameters(root) if not flag.is_hidden],
        common_rows=list(map(_row, common)),
        hidden_commands=list(_hidden_commands(root)),
        hidden_flags=list(_hidden_flags(root)),
    )


def _runnable(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    """Yield a command and its visible subcommands, with their full names. Skip a group that does nothing itself."""
    if getattr(command, "invoke_without_command", True):
        yield name, command
    for inner_name, inner in help_pages.subcommands(command).items():
        yield from _runnable(f"{name} {inner_name}".strip(), inner)


def _common_flags(root: Any) -> list[Parameter]:
    """Return the common flags. Where commands describe one differently, the usual description counts."""
    uses = Counter(
        flag
        for _, command in _runnable("", root)
        for flag in help_pages.parameters(command)
        if flag.is_common
    )
    usual: dict[str, Parameter] = {}
    for flag, _ in uses.most_common():
        usual.setdefault(flag.name, flag)
    return list(usual.values())


def _section(name: str, command: Any, common: list[Parameter]) -> Section:
    shown = [each for each in help_pages.parameters(command) if not each.is_hidden]
    own = sorted((each for each in shown if each not in common), key=lambda each: not each.is_argument)
    return Section(
        name=name,
        paragraphs=[
            textwrap.fill(with_code_spans(text), LINE_WIDTH, break_on_hyphens=False)
            for text in help_pages.paragraphs(command)
        ],
        usage=" ".join(["kdeploy", name, *help_pages.usage(command)]),
        rows=list(map(_row, own)),
        common=[flag.name for flag in common if flag in shown],
    )


def _row(parameter: Parameter) -> list[str]:
    """Return the cells for a flag or an argument: its label, and its help with its default and its variables."""
    sentences = [with_code_spans(parameter.help)]
    if parameter.is_required and not parameter.is_argument:
        sentences.append("Required.")
    if parameter.default:
        sentences.append(f"The default is `{parameter.default}`.")
    if parameter.variables:
        sentences.append(f"Environment: {', or else '.join(f'`{name}`' for name in parameter.variables)}.")
    return [cell(f"`{parameter.label}`"), cell(" ".join(sentences))]


def _hidden_commands(root: Any) -> Iterator[tuple[str, str]]:
    """Yield each hidden command's name, and what to use instead."""
    # A command that is registered under two names has the same description under both.
    names_by_help = {command.help: name for name, command in _runnable("", root)}
    for top_name, top in root.commands.items():
        for name, command in _runnable(top_name, top) if top.hidden else ():
            original = names_by_help.get(command.help)
            yield name, f"The same as `kdeploy {original}`." if original else with_code_spans(command.help)


def _hidden_flags(root: Any) -> Iterator[tuple[str, str, str]]:
    """Yield the hidden flags and spellings, the commands that accept them, and what they do."""
    commands: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, command in [("", root), *_runnable("", root)]:
        place = f"`{name or 'kdeploy'}`"
        for flag in help_pages.parameters(command):
            if flag.is_hidden:
                commands[flag.label, with_code_spans(flag.help)].append(place)
            for alias in flag.aliases:
                commands[alias, f"The same as `{flag.name}`."].append(place)
    for (label, meaning), places in commands.items():
        yield label, ", ".join(places), cell(meaning)

"""Lays out `--help`: commands grouped by task, and flags without RKE's aliases.

Typer's own plain layout cannot group commands, cuts their summaries short, and differs between its releases.
docs/reference/commands.md is generated from the same descriptions.
"""

import inspect
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from typer.core import TyperCommand, TyperGroup

COMMON = "Common options"
"""The `rich_help_panel` of the flags that most commands have. They are listed after a command's own."""
# Typer adds these to the top command. `kdeploy completion` does their job.
_COMPLETION_FLAGS = ("--install-completion", "--show-completion")
_WIDEST_LABEL = 28


class Task(StrEnum):
    """The headings under which `kdeploy --help` lists commands, in order."""

    CLUSTER = "Create and change a cluster"
    NODES = "Nodes and hosts"
    DAILY = "Daily work"
    HEALTH = "Health and troubleshooting"
    BACKUP = "Backup and recovery"
    SECURITY = "Security"
    RKE = "Migration from RKE"
    OTHER = "Other commands"


@dataclass(frozen=True)
class Parameter:
    """A flag or an argument, as help and the command reference show it."""

    label: str
    """Such as `-o, --output FORMAT`, or `NODE` for an argument."""
    name: str
    """A flag's first long spelling."""
    aliases: tuple[str, ...]
    """A flag's other long spellings, which work but are not shown."""
    help: str
    default: str
    variables: tuple[str, ...]
    is_argument: bool
    is_required: bool
    is_common: bool
    is_hidden: bool


def parameters(command: Any) -> list[Parameter]:
    """Describe all flags and arguments of a command that typer has built, including the hidden ones."""
    return [_describe(parameter) for parameter in command.params if "--help" not in parameter.opts]


def _describe(parameter: Any) -> Parameter:
    is_argument = parameter.param_type_name == "argument"
    takes_value = is_argument or not parameter.is_flag
    if is_argument:
        name, aliases = parameter.metavar or parameter.name.upper(), []
        label = name
    else:
        short = [spelling for spelling in parameter.opts if not spelling.startswith("--")]
        name, *aliases = [spelling for spelling in parameter.opts if spelling not in short] or short
        label = ", ".join(dict.fromkeys([*short, name, *parameter.secondary_opts]))
        label += f" {parameter.metavar or 'VALUE'}" if takes_value else ""
    variables = parameter.envvar or ()
    return Parameter(
        label=label,
        name=name,
        aliases=tuple(aliases),
        help="Use `kdeploy completion` instead." if name in _COMPLETION_FLAGS else parameter.help or "",
        default=str(parameter.default) if takes_value and parameter.default is not None else "",
        variables=(variables,) if isinstance(variables, str) else tuple(variables),
        is_argument=is_argument,
        is_required=parameter.required,
        is_common=parameter.rich_help_panel == COMMON,
        is_hidden=parameter.hidden or name in _COMPLETION_FLAGS,
    )


def paragraphs(command: Any) -> list[str]:
    """Return a command's description, each paragraph on one line. The first one is the summary."""
    return [" ".join(text.split()) for text in inspect.cleandoc(command.help or "").split("\n\n")]


def usage(command: Any) -> list[str]:
    """Return the words that follow a command's name in its usage line."""
    words = ["[OPTIONS]", *(each.label for each in parameters(command) if each.is_argument)]
    if isinstance(command, TyperGroup):
        words.append("[COMMAND]" if command.invoke_without_command else "COMMAND")
    return words


def subcommands(command: Any) -> dict[str, Any]:
    """Return the commands of a group that help shows, by name."""
    return {name: inner for name, inner in getattr(command, "commands", {}).items() if not inner.hidden}


def by_task(root: Any) -> dict[Task, dict[str, Any]]:
    """Return the top command's visible subcommands under their tasks."""
    tasks: dict[Task, dict[str, Any]] = {task: {} for task in Task}
    for name, command in subcommands(root).items():
        tasks[Task(command.rich_help_panel)][name] = command
    return {task: commands for task, commands in tasks.items() if commands}


class _PlainHelp:
    """Overrides the methods with which a typer command writes its help. Typer exports no types for their arguments."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return usage(self)

    def get_short_help_str(self, limit: int = 45) -> str:
        """Return the whole summary, which shells show while they complete a command."""
        return paragraphs(self)[0]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write_usage(ctx.command_path, " ".join(usage(self)))
        for block in _blocks(self, ctx.command_path, ctx.parent is None, formatter.width):
            formatter.write(f"\n{block}\n")


class Command(_PlainHelp, TyperCommand):
    """A command with kdeploy's layout of help."""


class Group(_PlainHelp, TyperGroup):
    """A group of commands with kdeploy's layout of help."""


def _blocks(command: Any, path: str, is_root: bool, width: int) -> Iterator[str]:
    """Yield the parts of a help page that follow its usage line."""
    yield from (_wrapped(text, width, "  ") for text in paragraphs(command))
    commands = subcommands(command)
    for title, listed in (by_task(command) if is_root else {"Commands": commands}).items():
        if listed:
            rows = [(name, paragraphs(inner)[0]) for name, inner in listed.items()]
            yield _section(title, rows, max(map(len, commands)), width)

    shown = [each for each in parameters(command) if not each.is_hidden]
    own = [_row(each) for each in shown if not (each.is_argument or each.is_common)]
    common = [_row(each) for each in shown if each.is_common]
    (common or own).append(("-h, --help", "Show this help."))
    sections = {
        "Arguments": [_row(each) for each in shown if each.is_argument],
        "Options": own,
        COMMON: common,
    }
    labels = [label for rows in sections.values() for label, _ in rows]
    label_width = max(len(label) for label in labels if len(label) <= _WIDEST_LABEL)
    yield from (_section(title, rows, label_width, width) for title, rows in sections.items() if rows)
    if commands:
        yield _wrapped(f"Run `{path} COMMAND --help` for a command's details and options.", width, "")


def _row(parameter: Parameter) -> tuple[str, str]:
    notes = [
        "required" if parameter.is_required and not parameter.is_argument else "",
        f"default: {parameter.default}" if parameter.default else "",
        f"env: {', '.join(parameter.variables)}" if parameter.variables else "",
    ]
    note = "; ".join(filter(None, notes))
    return parameter.label, f"{parameter.help} [{note}]" if note else parameter.help


def _section(title: str, rows: Sequence[tuple[str, str]], label_width: int, width: int) -> str:
    """Lay out labels and their texts in two columns. A label that is too wide gets a line of its own."""
    lines, indent = [f"{title}:"], " " * (label_width + 4)
    for label, text in rows:
        body = _wrapped(text, width, indent)
        if len(label) > label_width:
            lines += [f"  {label}", body]
        else:
            lines.append(f"  {label:<{label_width}}  {body.lstrip()}".rstrip())
    return "\n".join(lines)


def _wrapped(text: str, width: int, indent: str) -> str:
    """Wrap text between words, so that no flag is split at a hyphen."""
    return textwrap.fill(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )

"""`--help` groups the commands by task, and hides RKE's aliases, which still work."""

import re
import signal

import pytest
import typer
from typer.testing import CliRunner

from kdeploy.cli import help_pages
from kdeploy.cli.app import app
from kdeploy.cli.help_pages import Task


def tree(command, path=()):
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from tree(inner, (*path, name))


COMMANDS = dict(tree(typer.main.get_command(app)))


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, words, prog_name="kdeploy", terminal_width=80)


def test_commands_are_listed_by_task_with_whole_summaries(run):
    text = run("--help").stdout
    assert re.findall(r"^(\w.*):$", text, re.MULTILINE) == [*Task, "Options"]
    for name, command in help_pages.subcommands(COMMANDS[()]).items():
        summary = re.escape(help_pages.paragraphs(command)[0])
        assert re.search(rf"^  {name} +{summary}$", text, re.MULTILINE), f"{name}'s summary needs two lines"


def test_every_help_page_fits_the_terminal_and_names_its_command(run):
    for path in COMMANDS:
        result = run(*path, "-h")
        assert result.exit_code == 0 and result.stdout.startswith(" ".join(["Usage: kdeploy", *path]))
        assert max(map(len, result.stdout.splitlines())) <= 80, path


def test_every_flag_is_described_and_its_value_is_named():
    flags = [(path, each) for path, command in COMMANDS.items() for each in help_pages.parameters(command)]
    assert [(path, flag.name) for path, flag in flags if not flag.help.endswith(".")] == []
    assert [(path, flag.name) for path, flag in flags if "VALUE" in flag.label and not flag.is_hidden] == []
    # Typer spells a flag like its metavar if the two differ only in case.
    assert [flag.name for _, flag in flags if not flag.is_argument and not flag.name.islower()] == []


@pytest.mark.parametrize(
    ("command", "hidden"),
    [
        ("", "config util --trace --install-completion --show-completion"),
        ("up", "--local --dind --disable-port-check --ignore-docker-version"),
        ("remove", "--force"),
        ("init", "--name --version --list-version"),
    ],
)
def test_aliases_are_hidden_but_stay_in_the_tree(run, command, hidden):
    labels = re.findall(r"^  (\S+(?:, \S+)*)", run(*command.split(), "--help").stdout, re.MULTILINE)
    assert not set(hidden.split()) & set(", ".join(labels).split(", "))
    built = COMMANDS[tuple(command.split())]
    known = {*getattr(built, "commands", ()), *(name for each in built.params for name in each.opts)}
    assert set(hidden.split()) <= known


def test_a_hidden_command_runs_with_hidden_flags(run):
    result = run("config", "--list-version", "--version", "1.33")
    assert result.exit_code == 0 and result.stdout.startswith("v1.33.")

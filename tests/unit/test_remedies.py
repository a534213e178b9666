"""Every command that a message advises is one that the command line takes."""

import ast
import re
import shlex

import pytest
import typer

from kdeploy.cli.app import app
from kdeploy.engine import session
from tests import CHECKOUT

VALUE = "VALUE"


def texts(tree):
    """Yield a module's strings, with a placeholder for each value that is filled in."""
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else VALUE for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def advised_commands():
    found = set()
    for path in (CHECKOUT / "kdeploy").rglob("*.py"):
        for text in texts(ast.parse(path.read_text())):
            found.update(re.findall(r"`kdeploy ([^`]+)`", text))
    return sorted(found)


def unknown_word(advice):
    """Return the first subcommand or flag of some advice that does not exist, or None."""
    command, words = typer.main.get_command(app), shlex.split(advice)
    while words and getattr(command, "commands", None) and not words[0].startswith(("-", VALUE)):
        if not (command := command.commands.get(word := words.pop(0))):
            return word
    flags = {"--", "--help", *(flag for parameter in command.params for flag in parameter.opts)}
    return next((word for word in words if word.startswith("--") and word not in flags), None)


@pytest.mark.parametrize(
    ("advice", "word"), [("etcd shrink", "shrink"), ("up --cancel", "--cancel"), ("up", None)]
)
def test_the_check_finds_a_wrong_word(advice, word):
    assert unknown_word(advice) == word


def test_every_advised_command_exists():
    assert len(advised := advised_commands()) > 40
    assert {advice: word for advice in advised if (word := unknown_word(advice))} == {}


def test_every_operation_that_can_be_left_unfinished_has_a_way_out():
    commands = set()
    for path in (CHECKOUT / "kdeploy/features").rglob("*.py"):
        if re.search(r"Intent\(|intent_of\(", source := path.read_text()):
            commands.update(re.findall(r'(?:^COMMAND = |changing\(options, )"([^"]+)"', source, re.MULTILINE))
    assert len(commands) >= 7 and commands <= session._WAYS_OUT.keys()

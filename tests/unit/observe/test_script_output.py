"""The one reader of scripts' output."""

from dataclasses import dataclass
from typing import NamedTuple

import pytest

from kdeploy.support.script_output import ScriptOutput, ScriptOutputError


class Row(NamedTuple):
    size: int
    path: str


@dataclass(frozen=True)
class Sample(ScriptOutput):
    TEMPLATE = "host/sample.sh.j2"

    text: str
    number: int | None
    flag: bool
    words: tuple[str, ...]
    rows: tuple[Row, ...]


EMPTY = "text=\nnumber=\nflag=no\nwords=\nrows=\n"


def test_values_take_the_types_of_their_fields():
    printed = "text=a=b c \nnumber=7\nflag=yes\nwords=a b \n flag=no, in a row\nrows=\n 1 /a b\n 2 \n"
    words, rows = ("a", "b", "flag=no, in a row"), (Row(1, "/a b"), Row(2, ""))
    assert Sample.parse(printed, "n1") == Sample("a=b c", 7, True, words, rows)


def test_noise_around_the_keys_is_skipped():
    noisy = f"Welcome!\n  to this host\nLANG=C\n{EMPTY}Bye\n"
    assert Sample.parse(noisy, "n1") == Sample("", None, False, (), ())


@pytest.mark.parametrize("key", ["text", "number", "flag", "words", "rows"])
def test_a_missing_key_is_named_with_its_node_and_script(key):
    printed = "".join(line for line in EMPTY.splitlines(True) if not line.startswith(key))
    with pytest.raises(
        ScriptOutputError, match=f"n1: the script sample.sh printed no `{key}`: awk: not found"
    ):
        Sample.parse(printed, "n1", "awk: not found\n")


@pytest.mark.parametrize("line", ["flag=", "flag=s3cret", "number=s3cret", "rows=\n s3cret /a", "rows=\n 1"])
def test_a_value_of_the_wrong_type_is_named_and_not_shown(line):
    with pytest.raises(ScriptOutputError, match=f"unusable `{line.partition('=')[0]}`") as raised:
        Sample.parse(f"{EMPTY}{line}\n", "n1")
    assert "s3cret" not in str(raised.value)

"""What the YAML reader makes of text. tests/lab/test_manifest_reading.py holds AS_KUBECTL against the real kubectl."""

import json

import pytest

from kdeploy.support.text_files import UnreadableError
from kdeploy.support.yaml_reader import tree, values

AS_KUBECTL = {
    "a: [1e3, 1_000, 1.5e3, 1.0, -.5, 1., 1e-2]": {"a": [1000, 1000, 1500, 1, -0.5, 1, 0.01]},
    "a: [0644, 0o17, 0x1F, 0b11, -0x10, +7, 08, 0, 00]": {"a": [420, 15, 31, 3, -16, 7, 8, 0, 0]},
    "a: [9223372036854775807, 1e999, 1_, _1, 0x, 1e, .]": {
        "a": [2**63 - 1, "1e999", 1, "_1", "0x", "1e", "."]
    },
    "a: [1.2.3, 12:30, 2001-12-14, 1 000, 100m, 0.5Gi]": {
        "a": ["1.2.3", "12:30", "2001-12-14", "1 000", "100m", "0.5Gi"]
    },
    "a: [y, No, ON, off, True, oN, ~, Null, 'true', '']": {
        "a": [True, False, True, False, True, "oN", None, None, "true", ""]
    },
    "a: [&x !!str 5, !!str &y 6, *x, !!int '7', !own 8]": {"a": ["5", "6", "5", 7, "8"]},
    "a: !!binary aGk=": {"a": "hi"},
    "a:\tb\t# comment\nc: [d,\te]": {"a": "b", "c": ["d", "e"]},
    "on: 1\n0x10: 2\n'no': 3\n1.5: 4": {"true": 1, "16": 2, "no": 3, "1.5": 4},
    "a: 1\na: 2": {"a": 2},
    "x: &x {a: 1, b: 1}\nz: {a: 2, <<: *x, b: 2}": {"x": {"a": 1, "b": 1}, "z": {"a": 1, "b": 2}},
    "z: {<<: [{a: 1}, {a: 2, b: 2}]}": {"z": {"a": 1, "b": 2}},
    "a: |\n  all:\n  \t# a recipe's comment\n  \t\n  \techo\nb: []": {
        "a": "all:\n\t# a recipe's comment\n\t\n\techo\n",
        "b": [],
    },
    "a: '\\ud83d [::1] b:]'": {"a": "\\ud83d [::1] b:]"},
    'a: "\\\\ud83d \\0"': {"a": "\\ud83d \0"},
}
# kubectl refuses these, and people write them.
TOLERATED = {
    "a: [::1, fd00::, :80, b:c]": {"a": ["::1", "fd00::", ":80", "b:c"]},
    "a: {b: ::1, c: fd00::}": {"a": {"b": "::1", "c": "fd00::"}},
    "a:\n\t\n  b: 1\n\t# comment\n  c: |\n    text\n\t\n  d: 2\n\t": {"a": {"b": 1, "c": "text\n", "d": 2}},
    "a: 1\r\n\t\r\nb: 2\r\n\x1a": {"a": 1, "b": 2},
    "a: 1  # caf\udce9": {"a": 1},
}


def read(text):
    [root] = tree.documents(text, values.GENEROUS)
    return values.as_kubectl_reads(root)


@pytest.mark.parametrize(("text", "expected"), (AS_KUBECTL | TOLERATED).items(), ids=ascii)
def test_values(text, expected):
    assert json.dumps(read(text)) == json.dumps(expected)


@pytest.mark.parametrize(
    "style", [{}, {"indent": "\t"}, {"separators": (",", ":")}, {"separators": (" ,", " :")}]
)
def test_json_is_read_as_it_is(style):
    value = {"a": ["\U0001f600", "\\ud83d", {"b": [":", "::1"], "c": {}}], "d:": 1, "e": "\u00e9"}
    assert read(json.dumps(value, **style)) == value


def test_an_element_knows_its_place_after_characters_of_any_width():
    text = "\u00e9: \U0001f600\r\n\t\r\nb: [::1, '\u20ac', last]\r\n"
    [root] = tree.documents(text, values.GENEROUS)
    last = root.children[1][1].children[-1]
    assert (last.line, text[last.start : last.end]) == (3, "last")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("\u20ac\u20ac\u20ac\u20ac: 1\nb: \x01\nc: 1\nd: 1\ne: 1", 2, "control character"),
        ("a: 1\nb: \ufdd0", 2, "control character"),
        ('a: 1\nb: "\\ud83d"', 2, "invalid character"),
        ("a: 1\nb: caf\udce9", 2, "not UTF-8"),
        ("a:\n\tb: 1", 2, "has a tab"),
        ("a: 1\n~: 2", 2, "null key"),
        ("a: !!binary a", 1, "not base64"),
    ],
    ids=ascii,
)
def test_errors_name_their_line(text, line, words):
    with pytest.raises(UnreadableError, match=words) as caught:
        read(text)
    assert caught.value.line == line


def test_a_version_can_be_read_as_it_is_written():
    assert values.load_as_text(b"\xef\xbb\xbfversion: 1.10\nurls: [1e3]") == {
        "version": "1.10",
        "urls": ["1e3"],
    }

"""The table of error codes has exactly the codes that the source raises, with their exit codes."""

import ast
from collections import defaultdict
from functools import cache

import pytest

from kdeploy.support.error_codes import ERROR_CODES
from tests import CHECKOUT

ENTRIES = [entry for entries in ERROR_CODES.values() for entry in entries]
# These are caught and raised again as another class, with `code=error.code`, which the search cannot follow.
RAISED_AGAIN = {("addon_rejected", 2), ("etcd_unknown", 3)}


def name_of(node):
    """Return the last part of `name` or `a.name`, or None for any other expression."""
    return getattr(node, "id", None) or getattr(node, "attr", None)


def assignments(node):
    """Yield the name and the value of each assignment that a node makes, also of `a, b = 1, 2`."""
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(map(name_of, target.elts), node.value.elts, strict=False)
            else:
                yield name_of(target), node.value


class Source:
    """Finds the error codes in modules, wherever a value is given to something named `code`."""

    def __init__(self, texts):
        self._nodes = [node for text in texts for node in ast.walk(ast.parse(text))]
        self._classes = {node.name: node for node in self._nodes if isinstance(node, ast.ClassDef)}
        self._constants, self._positions = defaultdict(list), defaultdict(set)
        for node in self._nodes:
            for name, value in assignments(node):
                if name and name.isupper():
                    self._constants[name].append(value)
            if "code" in (parameters := self._parameters(node)):
                self._positions[node.name].add(parameters.index("code"))

    def raised(self):
        """Return each code with its exit code. That is 1 where the error's class is not evident."""
        return {
            (code, self._exit_code(kind) or 1)
            for node in self._nodes
            for kind, value in self._uses(node)
            for code in self._strings(value)
        }

    def compared(self):
        """Return the codes that the source compares an error's code with."""
        tests = (node for node in self._nodes if isinstance(node, ast.Compare))
        values = (test.comparators[0] for test in tests if getattr(test.left, "attr", None) == "code")
        return {code for value in values for code in self._strings(value)}

    def _uses(self, node):
        """Yield the name of the error's class, if it is evident, and the expression of each code in a node."""
        if isinstance(node, ast.Call):
            callee = name_of(node.func)
            kind = name_of(node.args[0]) if callee == "partial" else callee
            yield from ((kind, keyword.value) for keyword in node.keywords if keyword.arg == "code")
            yield from (
                (kind, node.args[at]) for at in self._positions.get(callee, ()) if at < len(node.args)
            )
        elif isinstance(node, ast.ClassDef):
            yield from ((node.name, value) for value in self._own(node, "default_code"))
        elif isinstance(node, ast.arguments):
            defaults = [
                *zip(reversed(node.args), reversed(node.defaults), strict=False),
                *zip(node.kwonlyargs, node.kw_defaults, strict=True),
            ]
            yield from ((None, value) for parameter, value in defaults if parameter.arg == "code")
        else:
            yield from ((None, value) for name, value in assignments(node) if name == "code")

    def _strings(self, value):
        """Yield the texts that an expression can have."""
        assert not isinstance(value, ast.JoinedStr | ast.BinOp), f"write the code out: {ast.unparse(value)}"
        match value:
            case ast.Constant(str(text)):
                yield text
                return
            case ast.IfExp(_, body, otherwise):
                parts = [body, otherwise]
            case ast.BoolOp(_, parts) | ast.Tuple(parts) | ast.Dict(_, parts):
                pass
            case ast.Subscript(table):
                parts = [table]
            case ast.Call(ast.Attribute(table, "get"), [_, *fallback]):
                parts = [table, *fallback]
            case _:
                parts = self._constants.get(name_of(value), [])
        for part in parts:
            yield from self._strings(part)

    def _exit_code(self, kind):
        if not (definition := self._classes.get(kind)):
            return None
        own = [value.value for value in self._own(definition, "exit_code")]
        return next(
            filter(None, [*own, *(self._exit_code(name_of(base)) for base in definition.bases)]), None
        )

    @staticmethod
    def _own(definition, attribute):
        return [value for node in definition.body for name, value in assignments(node) if name == attribute]

    @staticmethod
    def _parameters(node):
        """Return the positional parameters of a function, or the fields of a dataclass."""
        if isinstance(node, ast.FunctionDef):
            return [each.arg for each in node.args.args if each.arg not in ("self", "cls")]
        if isinstance(node, ast.ClassDef):
            return [name_of(field.target) for field in node.body if isinstance(field, ast.AnnAssign)]
        return []


@cache
def package():
    paths = (CHECKOUT / "kdeploy").rglob("*.py")
    return Source(path.read_text() for path in paths if path.name != "error_codes.py")


def test_the_table_has_the_codes_that_are_raised_and_no_others():
    assert sorted(entry.code for entry in ENTRIES) == sorted({code for code, _ in package().raised()})


def test_the_table_has_the_exit_codes_that_are_raised_and_no_others():
    documented = {(entry.code, exit_code) for entry in ENTRIES for exit_code in entry.exit_codes}
    assert documented == package().raised() | RAISED_AGAIN


def test_the_source_tests_only_for_codes_that_exist():
    assert package().compared() - {entry.code for entry in ENTRIES} == set()


def test_each_text_is_a_sentence_that_fits_in_a_table():
    texts = [text for entry in ENTRIES for text in (entry.meaning, entry.action)]
    assert [text for text in texts if "|" in text or not text.endswith(".")] == []


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Refusal('m', code='a' if x == 'no' else 'b')", {("a", 3), ("b", 3)}),
        ("partial(Refusal, code='a')", {("a", 3)}),
        ("class Special(Refusal): default_code = 'a'", {("a", 3)}),
        ("error.code, error.remedy = 'a', 'no'", {("a", 1)}),
        ("code = {'no': 'a'}.get(error.code, 'b')", {("a", 1), ("b", 1)}),
        ("NAME = 'a'\nRefusal('m', code=NAME)", {("a", 3)}),
        ("def fail(self, text, code='a'): ...\nself.fail('no', 'b')", {("a", 1), ("b", 1)}),
        ("Refusal('m', code=error.code)  # code='no'", set()),
    ],
)
def test_the_search_finds_each_way_to_give_a_code(text, found):
    assert Source(["class Refusal: exit_code = 3", text]).raised() == found

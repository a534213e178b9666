"""What a diff shows, and what it must not."""

import pytest

from kdeploy.cli.plan_display import as_markdown, as_text
from kdeploy.model.results import Difference, Impact, StepReport
from kdeploy.plan.differences import Differ


def compared(old, new, secrets=()):
    return [(d.path, d.old, d.new) for d in Differ(secrets).compare("", old, new)]


def test_entries_are_matched_by_name_and_flags_by_flag():
    old = {"env": [{"name": "A", "value": "1"}], "args": ["run", "--v=1", "--fast"]}
    new = {"env": [{"name": "B", "value": "2"}, {"name": "A", "value": "1"}], "args": ["run", "--v", "2"]}
    assert compared(old, new) == [
        ("env.B.value", None, "2"),
        ("args.--v", "1", "2"),
        ("args.--fast", "", None),
    ]


def test_a_text_shows_only_the_lines_that_differ():
    assert compared({"f": "a\nb\nc\n"}, {"f": "a\nB\nc\nd\n"}) == [
        ("f, line 2", "b", "B"),
        ("f, line 4", None, "d"),
    ]


@pytest.mark.parametrize(
    "shape",
    [
        lambda text: {"auth": {"password": text}},
        lambda text: {"registry": {"auth": text}},
        lambda text: {"env": [{"name": "API_TOKEN", "value": text}]},
        lambda text: {"args": ["--client-secret", text]},
        lambda text: {"args": [f"--password={text}"]},
        lambda text: {"tokens": [text]},
        lambda text: {"url": f"postgres://me:{text.lstrip('/')}@db/shop"},
        lambda text: {"file": f"port: 1\npassword: {text}\n"},
        lambda text: {"script": f"PGPASSWORD={text} psql"},
        lambda text: {"pem": f"-----BEGIN EC PRIVATE KEY-----\n{text}\n-----END EC PRIVATE KEY-----\n"},
    ],
)
def test_a_secret_that_no_file_names_any_more_is_masked_by_its_place(shape):
    [(_, old, new)] = compared(shape("/hunter2"), shape("/hunter3"))
    assert "hunter" not in old + new and "(secret)" in old


def test_a_known_secret_hides_its_predecessor_too():
    assert compared({"x": "was-this"}, {"x": "is-this"}, ["is-this"]) == [("x", "(secret)", "(secret)")]


def test_what_only_points_to_a_secret_is_shown():
    old, new = ({"secretName": n, "--token-file": f"/{n}", "mountToken": n == "a"} for n in "ab")
    assert [pair[1:] for pair in compared(old, new)] == [("a", "b"), ("/a", "/b"), ("true", "false")]


def test_users_text_breaks_neither_a_terminal_nor_a_code_block():
    change = Difference("data", None, "\x1b[2Jgone\n```\n# heading")
    steps = [StepReport(None, "apply <b>", "why", changes=(change,), impact=Impact(("etcd",), ("n1",), True))]
    assert "\x1b[2J" not in as_text(steps) and as_text(steps).endswith("etcd\nDrains: n1\nThe API: pauses")
    assert "````diff\n  data\n+   \\x1b[2Jgone\n+   ```\n+   # heading\n````" in as_markdown(steps, ())
    assert r"apply \<b\>" in as_markdown(steps, ())

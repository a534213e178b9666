"""The progress display reads well from 80 columns, and a pull shows its image and its bytes."""

import io
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from rich.console import Console

from kdeploy import Notice, Planned, Pulling, Status, StepFinished, StepReport, StepStarted, Waiting
from kdeploy.cli import progress, reporting
from kdeploy.cli.progress_board import Board
from kdeploy.cli.progress_text import amount, fitted_names

LONG = "k8s-production-frankfurt-worker-{:03}.dc1.example.com"
PULL = Pulling(
    "n1", "registry.k8s.io/kube-controller-manager:v1.34.3", "downloading", 12_300_000, 127_100_000
)


@pytest.fixture(autouse=True)
def usual_verbosity(monkeypatch):
    monkeypatch.setattr(reporting.verbosity, "quiet", False)


def step(node, action="start kubelet", status=Status.DONE):
    return StepReport(node, action, "new", status)


def drawn(board, width=80, height=24):
    console = Console(file=io.StringIO(), width=width, height=height, color_system="standard", record=True)
    console.print(board)
    return [line.rstrip() for line in console.export_text().splitlines()]


def run_step(board, node, action="start kubelet", status=Status.DONE):
    board.start(node, step(node, action))
    board.finish(node, step(node, action, status))


@pytest.mark.parametrize("width", [80, 100, 160])
@pytest.mark.parametrize("name", ["n{}", LONG])
def test_many_steps_at_once_squeeze_neither_the_name_nor_the_bar_nor_the_count(width, name):
    first, second = name.format(1), name.format(2)
    board = Board([first, second] * 24)
    run_step(board, first)
    for number in range(12):
        board.start(first, step(first, f"configure part-{number}"))
    busy, idle = drawn(board, width)
    _, label, bar, count, activity = busy.split(maxsplit=4)
    assert label.partition(".")[0].endswith("1") and label != idle.split()[1]
    assert len(bar) >= 10 and count == "1/24"
    assert activity.startswith("configure part-0, ") and f"+{12 - activity.count('configure')}" in activity


@pytest.mark.parametrize("width", [80, 100, 160])
@pytest.mark.parametrize("name", ["n1", LONG.format(1)])
def test_a_pull_shows_its_image_and_its_bytes_until_it_ends(width, name):
    board, pull = Board([name] * 24), replace(PULL, node=name)
    board.start(name, step(name, "pull images"))
    board.pull(pull)
    [row] = drawn(board, width)
    assert "pull kube-controller" in row and row.endswith("12.3/127.1 MB")
    board.pull(Pulling(name, "etcd:3.6", "unpacking", 5000, 5000))
    assert "12.3/127.1 MB" in drawn(board, width)[0]
    board.pull(replace(pull, stage="done"))
    assert drawn(board, width)[0].endswith("unpack etcd:3.6 5 kB")


def test_a_step_that_runs_alone_says_why():
    board = Board(["n1"])
    board.start("n1", StepReport("n1", "prepare host", "install Docker", Status.DONE))
    assert drawn(board)[0].endswith("prepare host (install Docker)")


def test_the_board_ends_although_a_failed_nodes_later_steps_never_run():
    board = Board(["n1", "n1", "n2"])
    run_step(board, "n1", status=Status.FAILED)
    assert not board.has_ended
    run_step(board, "n2")
    assert board.has_ended


def test_many_nodes_fit_the_screen_with_failures_first_and_a_sum():
    names = [f"n{number:03}" for number in range(200)]
    board = Board([*names, "n199", "cluster"])
    for name in names[:50]:
        run_step(board, name)
    for name in names[50:90]:
        board.start(name, step(name))
    run_step(board, "n199", "configure host", Status.FAILED)
    run_step(board, "n199")
    failed, busy, *_, summary = lines = drawn(board)
    assert len(lines) < 24
    assert failed.startswith("✗ n199") and failed.endswith("failed: configure host") and "n050" in busy
    assert summary == "51/202 steps. Nodes: 50 done, 40 busy, 109 waiting, 1 failed"


@pytest.mark.parametrize(
    "pattern",
    [
        LONG,
        "{:03}-of-the-production-cluster",
        "production-eu-node-{:03}-rack-a-hall-seven",
        "node.rack-{}.frankfurt.example.com",
    ],
)
def test_shortened_names_stay_distinct(pattern):
    labels = fitted_names([pattern.format(number) for number in range(120)], 20).values()
    assert len(set(labels)) == 120 and max(map(len, labels)) <= 20


@pytest.mark.parametrize(
    ("received", "total", "text"),
    [
        (0, None, ""),
        (0, 0, ""),
        (2_500_000, None, "2.5 MB"),
        (40_000, 3_000_000, "0.0/3.0 MB"),
        (9000, 9000, "9 kB"),
    ],
)
def test_bytes_are_shown_as_far_as_they_are_known(received, total, text):
    assert amount(replace(PULL, received=received, total=total)) == text


def log_of_a_slow_pull(kind, monkeypatch, capsys):
    """Play a pull of twelve seconds, with an event each second."""
    now = 0
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now))
    show = kind()
    for now in range(13):
        show(
            replace(
                PULL, stage="done" if now == 12 else "downloading", received=now * 10**6, total=12 * 10**6
            )
        )
    return capsys.readouterr().err.splitlines()


def test_a_plain_log_has_a_slow_pulls_bytes_every_five_seconds(monkeypatch, capsys):
    assert log_of_a_slow_pull(progress.PlainProgress, monkeypatch, capsys) == [
        "[  5.0s] n1: downloading kube-controller-manager:v1.34.3 (5.0/12.0 MB)",
        "[ 10.0s] n1: downloading kube-controller-manager:v1.34.3 (10.0/12.0 MB)",
        "[ 12.0s] n1: pulled kube-controller-manager:v1.34.3 (12.0 MB)",
    ]


def test_a_json_log_has_a_pulls_start_and_end_and_little_between(monkeypatch, capsys):
    events = list(map(json.loads, log_of_a_slow_pull(progress.JsonProgress, monkeypatch, capsys)))
    assert [event["received"] // 10**6 for event in events] == [0, 5, 10, 12]
    last = {"event": "pulling", "node": "n1", "image": PULL.image, "stage": "done", "total": 12 * 10**6}
    assert last.items() <= events[-1].items()


def test_a_terminal_is_told_of_a_slow_pull_that_comes_before_the_plan(monkeypatch, capsys):
    assert len(log_of_a_slow_pull(progress.LiveProgress, monkeypatch, capsys)) == 2


def test_a_warning_breaks_between_words_and_never_inside_a_command(capsys):
    command = "`kdeploy reset-host 192.0.2.11 --forget`"
    progress.LiveProgress()(
        Notice(f"the host has left the cluster and is not clean: run {command} now", "n1", True)
    )
    assert capsys.readouterr().err.splitlines() == [
        "Warning: n1: the host has left the cluster and is not clean: run",
        f"  {command} now",
    ]


def test_a_wait_is_printed_once_and_the_board_ends_with_its_last_step(capsys):
    with progress.LiveProgress() as show:
        show(Planned((step("n1"),)))
        show(StepStarted(step("n1")))
        for status in ("out", "out", "turning"):
            show(Waiting("n1", "the tide", status))
        show(StepFinished(step("n1")))
        screen = capsys.readouterr().err
    assert (screen.count("tide: out"), screen.count("tide: turning")) == (1, 1)
    assert "✓ n1" in screen

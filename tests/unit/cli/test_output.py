"""`--log-format json` and `up --timings`, with `Cluster.up` replaced by a recorded run."""

import json
import sys
from datetime import datetime

import pytest

from kdeploy import (
    Cluster,
    KdeployError,
    Notice,
    Planned,
    Result,
    Status,
    StepFinished,
    StepReport,
    StepStarted,
    Waiting,
)
from kdeploy.cli import app, reporting, timings

STEPS = (
    StepReport("n1", "start kubelet", "new", Status.DONE, seconds=4, started=3, critical=True),
    StepReport("n1", "start kube-proxy", "new", Status.DONE, seconds=1, started=3),
    StepReport(None, "save state", "new cluster", Status.DONE, seconds=3, started=0, critical=True),
)


class Recording:
    """Plans for 2 s, runs steps for 7 s, and ends 1 s later."""

    now = 100.0
    failure = None

    def monotonic(self):
        return self.now

    def play(self, emit):
        emit(Notice("two\nlines", "n1", warning=True))
        self.now += 2
        for event in (
            Planned(STEPS),
            StepStarted(STEPS[0]),
            Waiting("n1", "the tide", "out"),
            StepFinished(STEPS[0]),
        ):
            emit(event)
        self.now += 8
        if self.failure:
            raise Result(STEPS).failing(self.failure)
        return Result(STEPS)


@pytest.fixture
def recording(monkeypatch):
    recording = Recording()
    monkeypatch.setattr(timings, "time", recording)
    monkeypatch.setattr(Cluster, "up", lambda cluster, **_: recording.play(cluster._listener))
    return recording


@pytest.fixture
def kdeploy(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reporting.signal, "signal", lambda *_: None)
    for name, value in vars(reporting.verbosity).items():
        monkeypatch.setattr(reporting.verbosity, name, value)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["kdeploy", *words])
        with pytest.raises(SystemExit) as ended:
            app.run()
        return ended.value.code or 0, *capsys.readouterr()

    return run


def events(log):
    lines = [json.loads(line) for line in log.splitlines()]
    assert all(datetime.fromisoformat(line.pop("time")).tzinfo for line in lines)
    return lines


@pytest.mark.parametrize(
    "words", ["--log-format json up", "up --log-format json --yes", "up --log-format=json"]
)
def test_each_event_is_one_json_line(kdeploy, recording, words):
    status, output, log = kdeploy(*words.split())
    step = {"node": "n1", "action": "start kubelet", "reason": "new"}
    notice, planned, *others = events(log)
    assert notice == {"event": "notice", "message": "two\nlines", "node": "n1", "warning": True}
    assert (planned["event"], planned["steps"][0], len(planned["steps"])) == ("planned", step, 3)
    assert others == [
        {"event": "step_started", **step},
        {"event": "waiting", "node": "n1", "condition": "the tide", "status": "out"},
        {"event": "step_finished", **step, "status": "done", "seconds": 4},
    ]
    assert status == 0 and output.startswith("The cluster is ready")


def test_quiet_leaves_only_the_error(kdeploy, recording):
    recording.failure = KdeployError("no", code="timeout", node="n1")
    status, output, log = kdeploy("up", "--quiet", "--log-format", "json", "-o", "json")
    assert (status, events(log)) == (1, [{"event": "error", **json.loads(output)["error"]}])


def test_a_usage_error_is_a_json_line(kdeploy):
    status, output, log = kdeploy("up", "--log-format", "json", "--no-such-flag")
    assert (status, output, [event["code"] for event in events(log)]) == (2, "", ["bad_input"])


@pytest.mark.parametrize("words", [("--log-format", "xml"), ("--log-format",)])
def test_an_unknown_log_format_is_bad_input(kdeploy, words):
    status, _, log = kdeploy("versions", *words)
    assert status == 2 and "--log-format" in log


def test_warnings_about_the_file_are_json_lines(kdeploy, tmp_path):
    (tmp_path / "cluster.yml").write_text(
        "nodes: [{address: h, role: [etcd, controlplane, worker]}]\nodd: 1\n"
    )
    status, _, log = kdeploy("validate", "--log-format", "json")
    assert status == 0
    assert any(event["warning"] and "odd" in event["message"] for event in events(log))


@pytest.mark.parametrize("failure", [None, KdeployError("no")])
def test_timings_account_for_the_whole_run(kdeploy, recording, failure):
    recording.failure = failure
    found = json.loads(kdeploy("up", "--timings", "-o", "json")[1])["timings"]
    assert found["seconds"] == 10
    assert [tuple(stretch.values()) for stretch in found["critical_path"]] == [
        (None, timings.BEFORE_STEPS, 0, 2),
        (None, "save state", 2, 3),
        ("n1", "start kubelet", 5, 4),
        (None, timings.AFTER_STEPS, 9, 1),
    ]


def test_timings_are_a_table_only_when_asked_for(kdeploy, recording):
    rows = [line.split() for line in kdeploy("up", "--timings")[1].splitlines()]
    assert ["5.0", "4.0", "n1", "start", "kubelet"] in rows
    assert "kubelet" not in kdeploy("up")[1]

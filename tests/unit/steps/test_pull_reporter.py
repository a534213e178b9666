"""A pull tells its image and its bytes, and does not flood its listener."""

from types import SimpleNamespace

from kdeploy import Pulling
from kdeploy.clients.pull_meter import PullMeter
from kdeploy.steps import pull_reporter


def line(status, layer, **detail):
    return {"status": status, "id": layer, "progressDetail": detail}


def figures(*lines):
    meter = PullMeter()
    for each in lines:
        meter.read(each)
    return meter.received, meter.total, meter.is_unpacking


def test_the_total_is_unknown_until_every_layer_has_told_its_size():
    lines = [
        {"status": "Pulling from library/busybox", "id": "1.37"},
        line("Already exists", "base"),
        line("Pulling fs layer", "a"),
        line("Waiting", "b"),
        line("Downloading", "a", current=30, total=100),
    ]
    assert figures(*lines[:2]) == (0, 0, False)
    assert figures(*lines) == (30, None, False)
    lines += [line("Download complete", "a"), line("Downloading", "b", current=5, total=50)]
    assert figures(*lines) == (105, 150, False)
    lines += [line("Verifying Checksum", "b"), line("Extracting", "a", current=1, total=100)]
    assert figures(*lines, {"status": "Digest: sha256:0"}) == (150, 150, True)


def test_seconds_of_extraction_are_not_bytes():
    lines = line("Downloading", "a", current=9, total=70), line("Extracting", "a", current=3, units="s")
    assert figures(*lines) == (70, 70, True)


def test_a_layer_of_unknown_size_counts_what_has_arrived():
    arriving = line("Downloading", "a", current=40, total=-1)
    assert figures(arriving) == (40, None, False)
    assert figures(arriving, line("Download complete", "a")) == (40, 40, True)


def test_a_thousand_lines_in_four_seconds_make_six_events(monkeypatch):
    clock, events, meter = SimpleNamespace(monotonic=lambda: now), [], PullMeter()
    monkeypatch.setattr(pull_reporter, "time", clock)
    now = 0
    with pull_reporter.PullReporter("n1", "etcd:3", events.append) as reporter:
        for received in range(1, 1001):
            now = received / 250
            meter.read(line("Downloading", "a", current=received, total=1000))
            reporter.update(meter)
    assert [event.received for event in events] == [0, 250, 500, 750, 1000, 1000]
    assert events[-1] == Pulling("n1", "etcd:3", "done", 1000, 1000)

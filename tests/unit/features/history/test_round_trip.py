"""`history show` gives back the configuration that was recorded."""

import json
import os
import random
import re
import subprocess
import sys

import pytest

from kdeploy.config import document, read, read_text
from kdeploy.config.recalling import ValueFinder, recall
from kdeploy.config.recording import record
from kdeploy.config.written import Written
from kdeploy.config.yaml_writer import as_yaml
from kdeploy.engine.applied_config import AppliedConfig
from kdeploy.engine.revision_file import as_cluster_file
from kdeploy.plan import next_state
from kdeploy.state import history
from kdeploy.state.store import writer
from kdeploy.support.yaml_reader.tree import Unquoted
from kdeploy.support.yaml_reader.values import typed
from tests.unit.config.helpers import NODE, ROOT, SAMPLES, config_of
from tests.unit.features.history.operator import settings

FILES = [*sorted(ROOT.glob("inventories/*.yml")), *sorted(SAMPLES.glob("rke-configs/*.yml"))]


@pytest.fixture(scope="module")
def state():
    return next_state.with_settings(config_of(NODE), None)


def shown(state, written, folder, monkeypatch):
    recording, secrets = record(written, state.cluster_id)
    state = history.with_revision(state, recording, writer("up"))
    # The samples' URLs are other people's.
    monkeypatch.setattr(AppliedConfig, "changed_sources", lambda _: [])
    return as_cluster_file(AppliedConfig(state, ValueFinder(state.cluster_id, folder, written, secrets)))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_gives_the_same_configuration_again(path, state, monkeypatch):
    for name in re.findall(r"\{env: (\w+)\}", path.read_text()):
        monkeypatch.setenv(name, "value")
    original = read(path)
    file = shown(state, original.written, path.parent, monkeypatch)
    assert file.warnings == ()
    assert read_text(file.text, folder=path.parent).salvaged == original.salvaged

    recording, secrets = record(original.written, state.cluster_id)
    recalled = recall(recording, ValueFinder(state.cluster_id, path.parent, Written({}), secrets))
    assert recalled.missing == {} and recalled.config.services == original.salvaged.services

    of_model = shown(state, Written.of_model(original.salvaged), path.parent, monkeypatch)
    again = read_text(of_model.text, folder=path.parent).salvaged
    assert again.model_dump(exclude={"charts"}) == original.salvaged.model_dump(exclude={"charts"})


def test_any_text_survives_the_writer():
    pieces = [
        *" \t\n\r#:-'\"\\|>[]{},&*!%@`~?",
        "null",
        "<<",
        "1",
        "0x1F",
        "yes",
        "é",
        "“",
        "\u00a0",
        "\u2028",
    ]
    pieces += ["\x85", "\ufeff", "\x1b", "[::1]", "---", "a", "\U0001f600"]
    chance = random.Random(1)
    for _ in range(1500):
        text = "".join(chance.choices(pieces, k=chance.randrange(5)))
        data = {"list": [text, {"nested": text}]}
        assert typed(document.parse(as_yaml(data)).data) == data, repr(text)


def test_unquoted_scalars_stay_unquoted():
    data = {"a": Unquoted("1.30"), "b": "1.30", "c": Unquoted("0644"), "d": None, "e": Unquoted("yes")}
    assert as_yaml(data) == 'a: 1.30\nb: "1.30"\nc: 0644\nd: null\ne: yes\n'


def kdeploy(operator, words):
    script = f"{sys.executable} -m kdeploy {words}"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        script, shell=True, cwd=operator.folder, env=environment, capture_output=True, text=True
    )


def test_going_back_through_the_command(operator):
    first = settings(services={"kubelet": {"extra_env": ["A=secret"]}})
    operator.up(first)
    operator.up(settings())
    listed = json.loads(kdeploy(operator, "history --output json").stdout)["revisions"]
    assert [(r["number"], r["command"], r["finished"]) for r in listed] == [(1, "up", True), (2, "up", True)]
    assert "-   (secret)" in kdeploy(operator, "history diff 1").stdout

    result = kdeploy(operator, "history show 1 >cluster.yml")
    assert (result.returncode, result.stderr) == (0, "")
    assert ("n2", "replace kubelet") in operator.up()
    assert operator.cluster.diff_revisions(1, 3) == []

    unknown = kdeploy(operator, "history show 9 --output json")
    assert (unknown.returncode, json.loads(unknown.stdout)["error"]["code"]) == (2, "unknown_revision")
    assert kdeploy(operator, "history --config other.yml show 1").returncode == 2

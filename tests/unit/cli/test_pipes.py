"""A second `--config`, `--config -`, a pipe in place of the file, and `--state`."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from kdeploy import Cluster, InputError
from tests.unit.config.helpers import NODE

KDEPLOY = shlex.join([sys.executable, "-m", "kdeploy"])


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "base.yml").write_text(NODE)
    (tmp_path / "cluster.yml").write_text("include: [base.yml]\n")

    def shell(line):
        script = line.replace("kdeploy", KDEPLOY) + " --output json"
        done = subprocess.run(["bash", "-c", script], cwd=tmp_path, input="", capture_output=True, text=True)
        return done.returncode, json.loads(done.stdout)

    return shell


@pytest.mark.parametrize(
    "line",
    [
        "cat cluster.yml | kdeploy validate --config -",
        "iconv -t utf-16 cluster.yml | kdeploy validate --config=- --state a.kdstate",
        "kdeploy validate --config <(cat cluster.yml)",
        "kdeploy validate --config /dev/stdin <cluster.yml",
        "kdeploy validate --config cluster.yml --config cluster.yml",
    ],
)
def test_a_pipe_is_read_and_its_paths_start_in_the_working_directory(shell, line):
    exit_code, document = shell(line)
    assert (exit_code, [node["name"] for node in document["nodes"]]) == (0, ["192.0.2.1"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("kdeploy validate --config base.yml --config=cluster.yml", "more than once.*`include`"),
        ("kdeploy history --state a --state b", "more than once"),
        ("cat cluster.yml | kdeploy up --config -", "--state FILE"),
        ("kdeploy up --config <(cat cluster.yml)", "--state FILE"),
        ("false | kdeploy up --config - --state a.kdstate", "standard input: is empty"),
        ("echo 'dns: x' | kdeploy validate --config -", "standard input:1: dns"),
        ("kdeploy up --state cluster.yml", "cannot be the state file"),
        ("kdeploy up --state .", "cannot be the state file"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(shell, tmp_path, line, cause):
    exit_code, document = shell(line)
    assert exit_code == 2 and re.search(
        cause, f"{document['error']['message']} {document['error']['remedy']}"
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["base.yml", "cluster.yml"]


def test_the_merged_file_and_each_problems_file_are_in_the_json(shell, tmp_path):
    (tmp_path / "base.yml").write_text(f"{NODE}nonsense: 1\n")
    _, document = shell("kdeploy validate --print")
    assert [(problem["file"], problem["line"]) for problem in document["problems"]] == [("base.yml", 5)]
    assert document["text"].startswith("nodes:\n- address: 192.0.2.1\n") and "include" not in document["text"]


def test_only_a_pipes_other_files_follow_the_state():
    named, piped = (Cluster(path, state="kept/prod.kdstate").files for path in ("a/cluster.yml", "-"))
    assert (str(named.state), str(named.kubeconfig)) == ("kept/prod.kdstate", "a/kube_config_cluster.yml")
    assert (str(piped.kubeconfig), str(piped.certificates)) == (
        "kept/kube_config_prod.yml",
        "kept/prod_certs",
    )
    with pytest.raises(InputError, match="--state"):
        Cluster("-").history()

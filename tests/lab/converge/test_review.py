"""Diffs, saved plans and limits, and a team that keeps no state file."""

import base64
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from kdeploy.lab import conda
from tests import CHECKOUT
from tests.lab.harness import run
from tests.lab.sharing import shared_lab
from tests.lab.workloads import changes_in, planned, planned_changes, refused, state_of, up
from tests.pages import blocks

SECRETS = ("registry-password", "database-password", "variable-password", "flag-password", "file-password")


def configure(lab, age, replicas=1):
    registry, database, variable, flag, file = (f"/{age}-{name}" for name in SECRETS)
    container = {
        "name": "main",
        "image": lab.busybox,
        "command": ["sh", "-c", "sleep 9999", "--db-password", flag],
        "env": [{"name": "DB_PASSWORD", "value": variable}],
    }
    labels = {"app": "shop"}
    pod = {"terminationGracePeriodSeconds": 0, "containers": [container]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}}
    objects = [
        ("v1", "Secret", {"stringData": {"dsn": database}}),
        ("v1", "ConfigMap", {"data": {"app.ini": f"[db]\nage = {age}\nport = 1\npassword = {file}\n"}}),
        (
            "apps/v1",
            "Deployment",
            {"spec": spec | {"template": {"metadata": {"labels": labels}, "spec": pod}}},
        ),
    ]
    with lab.edit() as config:
        config["private_registries"][1:] = [{"url": "registry.invalid", "user": "me", "password": registry}]
        config["addons"] = "\n---\n".join(
            json.dumps({"apiVersion": version, "kind": kind, "metadata": {"name": "shop"}, **rest})
            for version, kind, rest in objects
        )


def set_flag(lab, value):
    with lab.edit() as config:
        config["services"]["kubelet"]["extra_args"]["max-pods"] = str(value)


def changes(document, node, action):
    [step] = (step for step in document["steps"] if (step["node"], step["action"]) == (node, action))
    return {change["path"]: (change["old"], change["new"]) for change in step["changes"]}


@shared_lab
def lab(boot):
    """Even the first install is a saved plan."""
    lab = boot(nodes=1, workers=1)
    configure(lab, "old")
    set_flag(lab, 100)
    assert "NetworkPolicy" in lab.kdeploy("plan", "--out", "first.json").stderr
    up(lab, "--plan", "first.json")
    return lab


@pytest.fixture
def restored(lab):
    text = lab.config_path.read_text()
    yield
    lab.config_path.write_text(text)


def test_a_plan_shows_values_and_no_secret(lab, restored):
    configure(lab, "new", replicas=2)
    set_flag(lab, 99)
    as_json = lab.kdeploy("plan", "--output=json", "--out", "plan.json")
    as_text, as_markdown = lab.kdeploy("plan"), lab.kdeploy("plan", "--markdown", "-q")
    print(as_text.stdout)
    assert changes(as_json.json, "n2", "replace kubelet") == {"--max-pods": ("100", "99")}
    [(path, values)] = changes(as_json.json, "n2", "configure runtime").items()
    assert path.endswith("registry.invalid.auth.password") and values == ("(secret)", "(secret)")
    objects = changes(as_json.json, None, "apply user-addons")
    assert objects["Deployment default/shop spec.replicas"] == ("1", "2")
    assert objects["Secret default/shop data.dsn"] == ("(secret)", "(secret)")
    assert objects["ConfigMap default/shop data.app.ini, line 2"] == ("age = old", "age = new")
    assert "n1, n2: replace kubelet\n  --max-pods\n-   100\n+   99\n" in as_text.stdout
    assert "kubelet on n1, n2" in as_text.stdout and "the pods of Deployment default/shop" in as_text.stdout
    assert "```diff\n  --max-pods\n-   100\n+   99\n```" in as_markdown.stdout
    assert "NetworkPolicy" not in as_text.stderr

    # New certificates and new encryption settings bring the cluster's keys into the diff.
    with lab.edit() as config:
        config["authentication"] = {"sans": ["api.invalid"]}
        config["services"]["kube-api"] = {"secrets_encryption_config": {"enabled": False}}
    with_keys = lab.kdeploy("plan", "--output=json")
    first = next(step for step in with_keys.json["steps"] if step["action"] == "replace kube-apiserver")
    assert "api.invalid" in str(first["changes"])
    outputs = (as_json, as_text, as_markdown, with_keys)
    everything = (lab.directory / "plan.json").read_text() + "".join(r.stdout + r.stderr for r in outputs)
    state = state_of(lab)
    pairs = [
        *state["authorities"].values(),
        *(pair for n in state["nodes"] for pair in n["certificates"].values()),
    ]
    secrets = [f"/{age}-{name}" for age in ("old", "new") for name in SECRETS]
    secrets += [
        key.splitlines()[2] for key in (state["service_account_key"], *(pair["key"] for pair in pairs))
    ]
    secrets += [key["secret"] for key in state["encryption_keys"]]
    forms = [form for secret in secrets for form in (secret, base64.b64encode(secret.encode()).decode())]
    assert [form for form in forms if form in everything] == []


def test_a_saved_plan_runs_once_and_only_as_it_was_reviewed(lab, restored):
    def stale():
        before = [lab.containers(name) for name in ("n1", "n2")], state_of(lab)
        error = refused(lab, "up", "--plan", "plan.json")
        assert error["code"] == "plan_stale"
        assert ([lab.containers(name) for name in ("n1", "n2")], state_of(lab)) == before
        return error["message"]

    with lab.edit() as config:
        config["nodes"][1]["labels"] = {"rack": "one"}
    saved = lab.kdeploy("plan", "--out", "plan.json", "--output=json").json
    assert changes(saved, "n2", "update node") == {"label rack": (None, "one")}
    reviewed = lab.config_path.read_text()
    set_flag(lab, 98)
    assert "`services` has changed" in stale()
    lab.config_path.write_text(f"# a comment\n{reviewed}", newline="\r\n")
    lab.sh("n2", "chmod 644 /etc/kdeploy/kubelet/config.json")
    assert "the host of n2 has changed" in stale()
    lab.sh("n2", "chmod 600 /etc/kdeploy/kubelet/config.json")
    assert changes_in(up(lab, "--plan", "plan.json").json["steps"]) == [("n2", "update node")]
    assert "has changed the cluster" in stale()

    colleague = lab.directory / "colleague"
    colleague.mkdir()
    (colleague / "cluster.yml").write_text(reviewed.replace("rack: one", "rack: other"))
    lab.kdeploy("plan", "--out", "plan.json")
    up(lab, "--recover-state", cwd=colleague)
    assert "(`kdeploy up`" in stale()
    lab.kdeploy("state", "recover")
    with lab.edit() as config:
        del config["nodes"][1]["labels"]
    assert refused(lab, "up")["code"] == "config_stale"
    assert "rack: other" in (lab.directory / "cluster.applied.yml").read_text()
    up(lab, "--yes")


def test_a_damaged_or_foreign_plan_is_bad_input(lab):
    lab.kdeploy("plan", "--out", "plan.json")
    text, other = (lab.directory / "plan.json").read_text(), lab.directory / "other"
    other.mkdir()
    state = json.loads((CHECKOUT / "tests/unit/state/format-1.json").read_text())
    (other / "cluster.kdstate").write_text(json.dumps(state))
    shutil.copy(lab.config_path, other)
    for folder, content, complaint in (
        (lab.directory, text[:200], "damaged"),
        (lab.directory, text.replace('"limit": []', '"limit": ["n1"]'), "damaged or edited"),
        (other, text, "another cluster"),
    ):
        (folder / "bad.json").write_text(content)
        result = up(lab, "--plan", "bad.json", cwd=folder, check=False)
        assert (result.returncode, result.json["error"]["code"]) == (2, "bad_plan")
        assert complaint in result.json["error"]["message"]
    assert lab.kdeploy("plan", "--out", "cluster.yml", check=False).returncode == 2


def test_a_limit_changes_its_node_alone(lab):
    set_flag(lab, 97)
    configure(lab, "old", replicas=0)
    before = lab.containers("n1")
    limited = up(lab, "--limit", "n2").json
    assert changes_in(limited["steps"]) == [("n2", "replace kubelet")]
    rest = [("n1", "replace kubelet"), (None, "apply user-addons")]
    assert [(step["node"], step["action"]) for step in limited["left"]] == rest
    assert lab.containers("n1") == before and set(planned_changes(lab)) == set(rest)
    before = lab.containers("n2")
    up(lab)
    assert lab.containers("n2") == before and planned(lab) == []
    unknown = up(lab, "--limit", "n2,n9", check=False)
    assert unknown.returncode == 2 and "the nodes are n1, n2" in unknown.json["error"]["message"]


def test_commands_that_pull_nothing_need_no_login(lab, restored):
    with lab.edit() as config:
        config["private_registries"][1]["password"] = {"env": "NOT_SET_HERE"}
    status = lab.kdeploy("status", "--output=json").json
    assert status["healthy"] and status["drift"] is None
    lab.kdeploy("etcd", "status")
    for command in (["plan"], ["up"]):
        assert lab.kdeploy(*command, check=False).returncode == 2


@pytest.mark.spoils
def test_the_workflow_of_the_guide(lab, tmp_path):
    [block] = (block for block in blocks("guides/team") if block.path)
    repository, summary = tmp_path / "repository", tmp_path / "summary.md"
    (repository / block.path).parent.mkdir(parents=True)
    (repository / block.path).write_text(block.text)
    with lab.edit() as config:
        del config["ssh_key_path"]
        config["ssh_key"] = {"env": "SSH_KEY"}
        config["nodes"][1]["labels"] = {"rack": "two"}
    shutil.copy(lab.config_path, repository)
    identity = "-c user.name=test -c user.email=test@example.com"
    run(["sh", "-ec", f"git init -q; git add .; git {identity} commit -qm change"], cwd=repository)
    run([conda.actionlint(print)], cwd=repository)
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(CHECKOUT),
        "HOME": str(tmp_path),
        "GITHUB_STEP_SUMMARY": str(summary),
        "SSH_KEY": lab.ssh_key.read_text(),
        "KDEPLOY_STATE_PASSPHRASE": "",
    }

    def job(name):
        checkout = tmp_path / name
        shutil.rmtree(checkout, ignore_errors=True)
        run(["git", "clone", "-q", repository, checkout])
        scripts = [step["run"] for step in YAML().load(block.text)["jobs"][name]["steps"] if "run" in step]
        results = [
            run(["bash", "-ec", script], cwd=checkout, env=variables, check=False) for script in scripts
        ]
        print(*(result.stdout + result.stderr for result in results))
        assert run(["git", "status", "--porcelain"], cwd=checkout).stdout == ""
        return results[0].returncode

    assert (job("drift"), job("plan")) == (4, 0)
    assert "label rack" in summary.read_text()
    assert (job("apply"), job("drift"), job("apply")) == (0, 0, 3)
    assert lab.kubectl_json("get", "node", "n2")["metadata"]["labels"]["rack"] == "two"

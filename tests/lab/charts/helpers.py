"""Small charts, and shorthands for listing them and for looking at their releases."""

import json
import shutil

import pytest

from kdeploy.lab import conda
from tests import SAMPLES
from tests.lab.harness import run
from tests.lab.workloads import planned, up

needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared/samples is not on this machine")
# It renders the objects among its values, and those may use templates.
ANY_OBJECTS = "{{- range .Values.objects }}\n---\n{{ tpl (toYaml .) $ }}\n{{- end }}\n"


def write_chart(lab, name, files=None, description=""):
    """Write a chart's folder. Without `files`, it makes whatever `objects` holds."""
    folder = lab.directory / name
    shutil.rmtree(folder, ignore_errors=True)
    contents = {"Chart.yaml": f"apiVersion: v2\nname: {name}\nversion: 1.0.0\n{description}"}
    for path, content in (contents | {"templates/objects.yaml": ANY_OBJECTS} | (files or {})).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def sample(name):
    return str(SAMPLES / "faults" / name)


def release(name, namespace, *objects, **keys):
    """An entry of `charts` that makes these objects."""
    entry = {"name": name, "namespace": namespace, "chart": "./any", "timeout": 20}
    return entry | ({"values": {"objects": list(objects)}} if objects else {}) | keys


def want(lab, *releases, manifests=()):
    """Make these the cluster file's charts and manifests."""
    if not (lab.directory / "any").exists():
        write_chart(lab, "any")
    with lab.edit() as config:
        config["charts"] = json.loads(json.dumps(releases))
        config["addons"] = "\n---\n".join(map(json.dumps, manifests))


def converge(lab, *words):
    """Run `up`, check that nothing is left to do, and return its steps' actions."""
    steps = up(lab, *words).json["steps"]
    assert planned(lab) == []
    return [step["action"] for step in steps if step["action"] != "save state"]


def plan_of(lab):
    """Return the planned steps by action, each with its `changes` as old and new value by path."""
    steps = lab.kdeploy("plan", "--output=json").json["steps"]
    return {
        s["action"]: s | {"changes": {c["path"]: (c["old"], c["new"]) for c in s["changes"]}} for s in steps
    }


def bad_input(lab, *commands):
    """Check that `plan` and `up` exit 2 with one and the same error, and return it."""
    results = [lab.kdeploy(command, "--output=json", check=False) for command in commands or ("plan", "up")]
    assert {result.returncode for result in results} == {2}, [result.stdout for result in results]
    assert len({result.json["error"]["message"] for result in results}) == 1
    return results[0].json["error"]


def helm(lab, *words, version=conda.HELM_VERSION, **options):
    variables = {"KUBECONFIG": str(lab.kubeconfig_path), "HOME": str(lab.directory)}
    return run([conda.helm(print, version), *words], cwd=lab.directory, env=variables, **options).stdout


def releases(lab):
    return {r["name"]: (r["chart"], r["status"]) for r in json.loads(helm(lab, "list", "-A", "-o", "json"))}


def revision(lab, namespace, name):
    return json.loads(helm(lab, "status", "-n", namespace, name, "-o", "json"))["version"]


def get(lab, namespace, what):
    """Return an object, or None if it is gone or on its way out."""
    text = lab.kubectl("get", "-n", namespace, what, "--ignore-not-found", "-o", "json").stdout
    return live if text and "deletionTimestamp" not in (live := json.loads(text))["metadata"] else None


def uid(lab, namespace, what):
    return get(lab, namespace, what)["metadata"]["uid"]

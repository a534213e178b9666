"""A release is planned by its objects, in one order with the manifests, and mended when it drifts."""

import json

import pytest

from tests.lab import workloads
from tests.lab.charts.helpers import (
    bad_input,
    converge,
    get,
    helm,
    needs_samples,
    plan_of,
    release,
    releases,
    revision,
    sample,
    uid,
    want,
    write_chart,
)
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import planned, refused
from tests.objects import body, config_map, crd, deployment, secret

pytestmark = [needs_samples, pytest.mark.usefixtures("emptied")]


@shared_lab
def lab(boot):
    """A new cluster whose manifests need its charts, and whose charts need its manifests."""
    lab = boot(nodes=1)
    want(
        lab,
        release("reader", "db", chart=sample("chart-with-lookup")),
        release("signing", "certs", chart=sample("chart-with-crd"), namespace_labels={"tier": "system"}),
        manifests=[secret("db-login", "db", word="hush")],
    )
    with lab.edit() as config:
        config["addons_include"] = [sample("needs-the-crd.yaml")]
    lab.first_plan, lab.first_steps = lab.kdeploy("plan"), converge(lab)
    lab.first_objects = [get(lab, "db", "configmap/uses-db-login"), get(lab, "certs", "signer/main")]
    with lab.edit() as config:
        del config["addons_include"]
    want(lab)
    lab.last_steps = converge(lab)
    return lab


def test_a_new_cluster_gets_manifests_and_charts_that_need_each_other_in_one_run(lab):
    assert all(lab.first_objects)
    assert "CustomResourceDefinition signers.certs.example.com" in lab.first_plan.stdout
    assert "the objects of reader cannot be listed until its step runs" in lab.first_plan.stderr
    own = [action for action in lab.first_steps if "chart" in action or "user-addons" in action]
    assert own == ["apply user-addons", "install chart reader", "install chart signing", "apply user-addons"]
    assert lab.last_steps.index("remove user-addons") < lab.last_steps.index("remove chart signing")
    assert get(lab, "", "namespace/certs")["metadata"]["labels"]["tier"] == "system"


def test_the_plan_shows_each_object_and_no_secret(lab, monkeypatch):
    def shop(word, *more):
        monkeypatch.setenv("WORD", word)
        page = deployment("page", container={"env": [{"name": "DSN", "value": "db://{{ .Values.word }}"}]})
        objects = [page, secret("login", word="{{ .Values.word }}", salt="{{ randAlpha 9 }}"), *more]
        want(lab, release("shop", "review", values={"objects": objects, "word": {"env": "WORD"}}))

    shop("first-word", config_map("old"), config_map("same"), config_map("sizes", size="1"))
    converge(lab)
    shop("second-word", config_map("new"), config_map("same"), config_map("sizes", size="2"))
    step = plan_of(lab)["upgrade chart shop"]
    assert {path: pair for path, pair in step["changes"].items() if not path.startswith("values")} == {
        "ConfigMap review/old": ("present", None),
        "ConfigMap review/new": (None, "present"),
        "ConfigMap review/sizes data.size": ("1", "2"),
        "Secret review/login data.word": ("(secret)", "(secret)"),
        "Secret review/login data.salt": ("(secret)", "(secret)"),
        "Deployment review/page spec.template.spec.containers.main.env.DSN.value": ("(secret)", "(secret)"),
    }
    assert "-word" not in json.dumps(step) and step["impact"]["restarts"] == [
        "the pods of Deployment review/page"
    ]
    assert revision(lab, "review", "shop") == 1
    assert "delete ConfigMap review/old" in refused(lab, "up", "--no-remove")["message"]
    converge(lab)
    assert not get(lab, "review", "configmap/old")


def test_what_up_would_refuse_exits_2_from_plan_and_changes_nothing(lab):
    want(lab, release("shop", "refusals", deployment("page")))
    converge(lab)
    before = workloads.state_of(lab)
    write_chart(lab, "unparsed", {"templates/bad.yaml": "{{ if }}"})
    write_chart(lab, "typed", {"values.schema.json": {"properties": {"size": {"type": "integer"}}}})
    for entry, complaint in (
        (release("shop", "refusals", chart="./unparsed"), "parse error"),
        (release("shop", "refusals", chart="./typed", values={"size": "big"}), "want integer"),
        (release("shop", "refusals", deployment("page", app="other")), "Deployment refusals/page is refused"),
    ):
        want(lab, entry, manifests=[config_map("too-early", "default")])
        error = bad_input(lab)
        assert error["code"] == "bad_chart" and complaint in error["message"]
    assert workloads.state_of(lab) == before and revision(lab, "refusals", "shop") == 1
    assert not get(lab, "default", "configmap/too-early")


def test_drift_is_shown_and_mended_and_a_controllers_fields_are_left(lab):
    page = deployment(
        "page", container={"resources": {"requests": {"cpu": 0.5}}, "args": []}, minReadySeconds=3
    )
    objects = [
        page,
        deployment("scaled", app="b"),
        config_map("sizes", a="1", b="2"),
        secret("key", k="{{ randAlpha 9 }}"),
    ]
    want(lab, release("shop", "drift", *objects))
    converge(lab)
    key = get(lab, "drift", "secret/key")["data"]

    lab.kubectl("delete", "-n", "drift", "deployment/page", "secret/key")
    lab.kubectl("patch", "-n", "drift", "configmap/sizes", "-p", '{"data": {"a": "9", "b": null}}')
    patch = '{"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "newer"}]}}}}'
    lab.kubectl("patch", "-n", "drift", "deployment/scaled", "--field-manager=image-updater", "-p", patch)
    status = lab.kdeploy("status", "--output=json", check=False)
    assert status.returncode and "has lost" in status.stdout and "repair chart shop" in status.stdout
    assert plan_of(lab)["repair chart shop"]["changes"] == {
        "Deployment drift/page": (None, "present"),
        "Secret drift/key": (None, "present"),
        "ConfigMap drift/sizes data.a": ("9", "1"),
        "ConfigMap drift/sizes data.b": (None, "2"),
    }
    assert converge(lab) == ["repair chart shop"]
    assert get(lab, "drift", "configmap/sizes")["data"] == {"a": "1", "b": "2"} and get(
        lab, "drift", "deployment/page"
    )
    assert get(lab, "drift", "secret/key")["data"] == key and revision(lab, "drift", "shop") == 1
    assert (
        get(lab, "drift", "deployment/scaled")["spec"]["template"]["spec"]["containers"][0]["image"]
        == "newer"
    )


def test_crds_follow_the_chart_and_a_schema_needs_no_download(lab):
    schema = {"properties": {"limits": {"$ref": "https://schemas.invalid/limits.json"}}}
    order = body("shop.example.org/v1", "Order", "first", item="tea")
    write_chart(
        lab, "orders", {"crds/o.yaml": crd("Order", "shop.example.org", "item"), "values.schema.json": schema}
    )
    want(lab, release("orders", "crds", order, chart="./orders"))
    converge(lab)
    write_chart(lab, "orders", {"crds/o.yaml": crd("Order", "shop.example.org", "item", "note")})
    want(lab, release("orders", "crds", order | {"note": "hot"}, chart="./orders"))
    assert (
        "CustomResourceDefinition orders.shop.example.org" in plan_of(lab)["upgrade chart orders"]["changes"]
    )
    converge(lab)
    assert get(lab, "crds", "order/first")["note"] == "hot"


@pytest.mark.long
def test_more_drift_is_mended_and_an_edit_that_cannot_be_undone_is_named(lab):
    policy = body("networking.k8s.io/v1", "NetworkPolicy", "deny", spec={"podSelector": {}})
    kind, thing = crd("Thing", "drift.example.com"), body("drift.example.com/v1", "Thing", "one")
    want(lab, release("shop", "edits", policy, kind, config_map("a", a="1"), config_map("fixed", a="1")))
    converge(lab)
    want(
        lab, release("shop", "edits", policy, kind, config_map("a", a="1"), config_map("fixed", a="1"), thing)
    )
    converge(lab)
    narrowed = '{"spec": {"podSelector": {"matchLabels": {"app": "none"}}}}'
    lab.kubectl("patch", "-n", "edits", "networkpolicy/deny", "--type=merge", "-p", narrowed)
    lab.kubectl("label", "-n", "edits", "configmap/a", "app.kubernetes.io/managed-by-", "team=mine")
    lab.kubectl("patch", "-n", "edits", "configmap/fixed", "-p", '{"immutable": true, "data": {"a": "2"}}')
    lab.kubectl("delete", "crd/things.drift.example.com")
    assert "ConfigMap edits/fixed of the release shop was edited, and cannot" in lab.kdeploy("plan").stderr
    assert converge(lab) == ["repair chart shop"]
    assert get(lab, "edits", "networkpolicy/deny")["spec"]["podSelector"] == {} and get(
        lab, "edits", "thing/one"
    )
    assert get(lab, "edits", "configmap/a")["metadata"]["labels"] == {
        "app.kubernetes.io/managed-by": "Helm",
        "team": "mine",
    }


@pytest.mark.long
def test_a_release_is_repaired_while_its_conversion_webhook_is_down(lab):
    kind = crd("Old", "convert.example.com")
    entry = release("shop", "convert", deployment("operator"), body("convert.example.com/v1", "Old", "one"))
    workloads.apply(lab, kind)
    want(lab, entry)
    converge(lab)
    [first] = kind["spec"]["versions"]
    kind["spec"]["versions"] = [first | {"storage": False}, first | {"name": "v2"}]
    workloads.apply(lab, kind)
    workloads.apply(lab, body("convert.example.com/v2", "Old", "two", "convert"))
    service = {"service": {"name": "absent", "namespace": "convert"}}
    webhook = {
        "strategy": "Webhook",
        "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": service},
    }
    workloads.apply(lab, kind | {"spec": kind["spec"] | {"conversion": webhook}})
    eventually(
        lambda: lab.kubectl("get", "olds.v1.convert.example.com", "-A", check=False).returncode, "it to fail"
    )
    lab.kubectl("delete", "-n", "convert", "deployment/operator")
    assert converge(lab) == ["repair chart shop"]
    workloads.apply(lab, kind | {"spec": kind["spec"] | {"conversion": {"strategy": "None"}}})


@pytest.mark.long
def test_a_crd_that_another_looks_after_is_not_overwritten(lab):
    def fields(plural):
        [version] = get(lab, "", f"crd/{plural}.shared.example.com")["spec"]["versions"]
        return sorted(version["schema"]["openAPIV3Schema"]["properties"])

    workloads.apply(lab, crd("Manual", "shared.example.com", "new"))
    write_chart(lab, "newer", {"crds/a.yaml": crd("Common", "shared.example.com", "new")})
    older = {
        f"crds/{kind}.yaml": crd(kind, "shared.example.com", "old") for kind in ("Common", "Manual", "Own")
    }
    write_chart(lab, "older", older)
    want(lab, release("newer", "default", chart="./newer"), release("older", "default", chart="./older"))
    converge(lab)
    assert [fields(plural) for plural in ("commons", "manuals", "owns")] == [["new"], ["new"], ["old"]]


@pytest.mark.long
def test_more_that_is_refused_beforehand(lab):
    workloads.apply(lab, config_map("by-hand", "default"))
    helm(lab, "install", "theirs", "./any", "--set-json", f"objects={json.dumps([config_map('theirs')])}")
    write_chart(lab, "needy", {"templates/a.yaml": '# {{ required "size is needed" .Values.size }}'})
    for entries, manifests, complaint in (
        ([release("a", "default", config_map("by-hand"))], [], "belongs to no release"),
        ([release("a", "default", config_map("theirs"))], [], "which the cluster file does not list"),
        (
            [release("a", "default", config_map("x")), release("b", "default", config_map("x"))],
            [],
            "is also in",
        ),
        ([release("a", "default", config_map("x"))], [config_map("x")], "is also in user-addons"),
        ([release("a", "new", deployment("page", replicas=-1))], [], "spec.replicas"),
        ([release("a", "new", deployment("page", replica=1))], [], "replica"),
        ([release("a", "new", body("absent.example.com/v1", "Thing", "x"))], [], "serves no Thing"),
        ([release("a", "new", chart="./needy")], [config_map("x")], "size is needed"),
        ([release("a", "new", chart=sample("chart-with-lookup"))], [], "db-login is absent"),
    ):
        want(lab, *entries, manifests=manifests)
        assert complaint in bad_input(lab, "plan")["message"]
    helm(lab, "uninstall", "theirs")
    lab.kubectl("delete", "configmap/by-hand")


@pytest.mark.long
def test_a_chart_that_reads_the_cluster_sees_what_is_there_and_what_comes_first(lab):
    workloads.apply(lab, secret("db-login", "default"))
    monitor = body("watch.example.com/v1", "Monitor", "page")
    condition = '{{ if .Capabilities.APIVersions.Has "watch.example.com/v1/Monitor" }}'
    asks = "\n".join([condition, json.dumps(monitor), "{{ end }}"])
    write_chart(lab, "watched", {"templates/monitor.yaml": asks})
    write_chart(lab, "watcher", {"crds/monitor.yaml": crd("Monitor", "watch.example.com")})
    want(
        lab,
        release("reader", "default", chart=sample("chart-with-lookup")),
        release("watched", "default", chart="./watched"),
        release("watcher", "default", chart="./watcher"),
    )
    steps = plan_of(lab)
    assert "ConfigMap default/uses-db-login" in steps["install chart reader"]["changes"]
    assert "Monitor default/page" in steps["install chart watched"]["changes"]
    assert converge(lab) == ["install chart reader", "install chart watcher", "install chart watched"]
    assert get(lab, "default", "monitor/page")

    lab.kubectl("delete", "crd/monitors.watch.example.com")
    eventually(lambda: "upgrade chart watched" in plan_of(lab), "the plan to miss the kind", 20)
    converge(lab)
    lab.kubectl("delete", "secret/db-login")


@pytest.mark.long
def test_an_object_with_a_finalizer_goes_before_the_chart_that_serves_it(lab):
    held = body("keys.example.com/v1", "Key", "held", "final")
    held["metadata"]["finalizers"] = ["keys.example.com/revoke"]
    user = release("user", "final", body("keys.example.com/v1", "Key", "users"))
    want(lab, user, release("keys", "final", crd("Key", "keys.example.com")), manifests=[held])
    steps = converge(lab)
    assert steps[1:] == ["install chart keys", "apply user-addons", "install chart user"]
    want(lab)
    with lab.spawn("up") as running:
        eventually(lambda: not get(lab, "final", "key/held"), "its deletion to begin", 60)
        assert "keys" in releases(lab) and "user" not in releases(lab)
        lab.kubectl(
            "patch", "-n", "final", "key/held", "--type=merge", "-p", '{"metadata": {"finalizers": null}}'
        )
        running.communicate(timeout=120)
    assert running.returncode == 0 and releases(lab) == {}


@pytest.mark.long
def test_a_saved_plan_runs_though_the_chart_is_random(lab):
    def roll(size):
        want(lab, release("dice", "saved", config_map("dice", size=size, eyes="{{ randNumeric 12 }}x")))

    roll("1")
    converge(lab)
    first = uid(lab, "saved", "configmap/dice")
    roll("2")
    lab.kdeploy("plan", "--out", "reviewed.json")
    lab.kdeploy("up", "--plan", "reviewed.json")
    assert planned(lab) == [] and uid(lab, "saved", "configmap/dice") == first


@pytest.mark.long
def test_values_files_nulls_subcharts_and_namespace_labels(lab):
    write_chart(
        lab, "base", {"templates/a.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: base}}"}
    )
    show = "{apiVersion: v1, kind: ConfigMap, metadata: {name: shown}, data: {all: {{ toJson .Values | quote }}}}"
    dependency = "dependencies: [{name: base, version: 1.x, repository: file://../base}]"
    write_chart(lab, "top", {"templates/a.yaml": show, "values.yaml": "{a: 1, base: {b: 2}}"}, dependency)
    helm(lab, "dependency", "update", "./top")
    text = "\ufeffpodLabels: {env: PROD}\r\n"
    text += "x: &x {file: a.json, on: yes, big: 12345678901234567890}\r\ny: *x\r\n---\r\nx: {n: 010}\r\n"
    (lab.directory / "one.yaml").write_text(text, newline="")
    (lab.directory / "two.yaml").write_text("a: null\nbase: {b: ~}\n")
    files = ("-f", "one.yaml", "-f", "two.yaml")
    helm(lab, "install", "by-hand", "./top", "-n", "by-hand", "--create-namespace", *files)
    (lab.directory / "top/charts/base-1.0.0.tgz").unlink()

    entry = release(
        "top", "files", chart="./top", values_files=["one.yaml"], namespace_labels={"a": "1", "b": "2"}
    )
    want(lab, entry)
    converge(lab)
    want(lab, entry | {"values_files": ["one.yaml", "two.yaml"], "namespace_labels": {"a": "3"}})
    assert converge(lab) == ["prepare namespace files", "upgrade chart top"]
    assert get(lab, "files", "configmap/shown")["data"] == get(lab, "by-hand", "configmap/shown")["data"]
    labels = get(lab, "", "namespace/files")["metadata"]["labels"]
    assert get(lab, "files", "configmap/base") and labels["a"] == "3" and "b" not in labels
    helm(lab, "uninstall", "by-hand", "-n", "by-hand")

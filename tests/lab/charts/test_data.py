"""No upgrade, rollback, rename, move, removal or takeover of a release loses data."""

import json
import subprocess

import pytest

from kdeploy.lab import conda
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
from tests.lab.workloads import apply, failed, refused, up
from tests.objects import body, claim, claim_spec, config_map, crd, deployment, secret

pytestmark = [needs_samples, pytest.mark.usefixtures("emptied")]
KEEPS_ITS_PASSWORD = """
{{- $old := lookup "v1" "Secret" .Release.Namespace "login" }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data: {password: {{ if $old }}{{ $old.data.password }}{{ else }}{{ randAlpha 12 | b64enc }}{{ end }}}
"""


@shared_lab
def lab(boot):
    lab = boot(nodes=1)
    want(lab)
    up(lab)
    return lab


def by_hand(verb, name, namespace, *objects, chart="./any"):
    """Helm's arguments for a release with these objects."""
    return verb, name, chart, "-n", namespace, "--set-json", f"objects={json.dumps(objects)}"


def with_volume(lab, name):
    """Give the next claim a volume. Helm waits for each claim to be bound."""
    spec = {
        "capacity": {"storage": "1Mi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": f"/srv/{name}"},
    }
    lab.kubectl("apply", "-f", "-", input=json.dumps(body("v1", "PersistentVolume", name, spec=spec)))


def test_a_claim_outlives_a_failed_upgrade_its_rollback_a_rename_and_the_removal(lab):
    for name in ("one", "two"):
        with_volume(lab, name)
    entry = release("store", "claims", chart=sample("chart-with-claim"), timeout=20)
    want(lab, entry)
    converge(lab)
    first = uid(lab, "claims", "pvc/store-data")

    want(lab, entry | {"values": {"prefix": "shop", "broken": True}, "timeout": 4})
    assert "keep PersistentVolumeClaim claims/store-data" in plan_of(lab)["upgrade chart store"]["reason"]
    message = failed(lab, "up", "--no-remove")["error"]["message"]
    assert (
        "The previous revision is in place. These were kept: PersistentVolumeClaim claims/shop-data"
        in message
    )
    assert get(lab, "claims", "pvc/shop-data") and not get(lab, "claims", "pod/never-ready")
    assert "store-data" in helm(lab, "get", "manifest", "-n", "claims", "store")

    want(lab, entry | {"name": "renamed"})
    assert "adopt PersistentVolumeClaim claims/store-data" in plan_of(lab)["install chart renamed"]["reason"]
    assert converge(lab) == ["remove chart store", "install chart renamed"]
    want(lab)
    converge(lab)
    assert uid(lab, "claims", "pvc/store-data") == first and releases(lab) == {}


def test_an_object_moves_between_manifests_and_releases(lab):
    def settings(**data):
        return config_map("settings", "moves", **data)

    want(lab, release("a", "moves"), manifests=[settings(manifest="1")])
    converge(lab)
    first = uid(lab, "moves", "configmap/settings")
    for entries, manifests, key in (
        ([release("a", "moves", settings(a="1"))], [], "a"),
        ([release("a", "moves"), release("b", "moves", settings(b="1"))], [], "b"),
        ([], [settings(again="1")], "again"),
    ):
        want(lab, *entries, manifests=manifests)
        converge(lab, *(["--no-remove"] if entries else []))
        live = get(lab, "moves", "configmap/settings")
        assert (live["metadata"]["uid"], live["data"]) == (first, {key: "1"})
    assert "meta.helm.sh/release-name" not in live["metadata"]["annotations"]


def test_a_release_of_helm_3_is_taken_over_and_its_values_need_consent(lab):
    old = deployment("page", container={"env": [{"name": "OLD", "value": "1"}]})
    words = (
        *by_hand("install", "old", "helm3", old),
        "--create-namespace",
        "--set=size=big,db.password=hunter2",
    )
    helm(lab, *words, version=conda.HELM_3_VERSION)
    first = uid(lab, "helm3", "deployment/page")
    want(lab, release("old", "helm3", deployment("page")))
    changes = plan_of(lab)["upgrade chart old"]["changes"]
    assert (changes["values size"], changes["values db.password"]) == (("big", None), ("(secret)", None))
    error = refused(lab, "up")
    assert error["code"] == "not_confirmed" and "db.password, size" in error["message"]
    converge(lab, "--yes")
    live = get(lab, "helm3", "deployment/page")
    assert live["metadata"]["uid"] == first and "env" not in live["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.long
def test_a_takeover_from_helm_3_that_fails_is_rolled_back_and_its_saved_values_need_no_consent(lab):
    def page(probe):
        return deployment("page", container={"readinessProbe": {probe: {"port": 80}}})

    for verb, probe in (("install", "tcpSocket"), ("upgrade", "httpGet")):
        words = by_hand(verb, "old", "undone", page(probe), config_map("extra"))
        helm(lab, *words, "--create-namespace", "--set=db.size=big,off=null", version=conda.HELM_3_VERSION)
    first = uid(lab, "undone", "deployment/page")
    for kept, lost in (
        ({"db": {"size": "big"}}, "does not set: off"),
        ({"db": {"other": 1}, "off": None}, "does not set: db.size"),
    ):
        want(lab, release("old", "undone", values=kept | {"objects": []}))
        assert refused(lab, "up")["message"].endswith(lost)

    (lab.directory / "old.yaml").write_text(helm(lab, "get", "values", "old", "-n", "undone", "-o", "yaml"))
    want(lab, release("old", "undone", deployment("page", replicas=1), values_files=["old.yaml"], timeout=5))
    assert "The previous revision is in place." in failed(lab, "up")["error"]["message"]
    assert (
        get(lab, "undone", "configmap/extra")
        and get(lab, "undone", "deployment/page")["spec"]["replicas"] == 0
    )
    want(lab, release("old", "undone", page("tcpSocket"), values_files=["old.yaml"]))
    converge(lab)
    live = get(lab, "undone", "deployment/page")
    [container] = live["spec"]["template"]["spec"]["containers"]
    assert live["metadata"]["uid"] == first and "httpGet" not in container["readinessProbe"]


@pytest.mark.parametrize(
    "version", [conda.HELM_VERSION, pytest.param(conda.HELM_3_VERSION, marks=pytest.mark.long)]
)
def test_a_release_whose_install_timed_out_is_upgraded_in_place(lab, version):
    namespace = f"failed-{version[0]}"
    write_chart(lab, "keeper", {"templates/login.yaml": KEEPS_ITS_PASSWORD})
    words = by_hand(
        "install", "slow", namespace, deployment("page", replicas=1), config_map("extra"), chart="./keeper"
    )
    helm(lab, *words, "--create-namespace", "--wait", "--timeout=1s", version=version, check=False)
    login = get(lab, namespace, "secret/login")
    assert releases(lab)["slow"][1] == "failed"
    want(lab, release("slow", namespace, deployment("page"), chart="./keeper"))
    assert f"delete ConfigMap {namespace}/extra" in plan_of(lab)["upgrade chart slow"]["reason"]
    converge(lab)
    now = get(lab, namespace, "secret/login")
    assert (now["metadata"]["uid"], now["data"]) == (login["metadata"]["uid"], login["data"])
    assert revision(lab, namespace, "slow") == 2 and not get(lab, namespace, "configmap/extra")


@pytest.mark.parametrize(
    "verb", ["upgrade", *(pytest.param(verb, marks=pytest.mark.long) for verb in ("install", "rollback"))]
)
def test_a_release_that_was_left_pending_and_then_scaled_recovers(lab, verb):
    namespace = f"pending-{verb}"
    stuck = (deployment("page", replicas=1), config_map("extra"))
    lab.kubectl("create", "namespace", namespace)
    words = by_hand(verb, "shop", namespace, *stuck)
    if verb != "install":
        helm(
            lab,
            *by_hand("install", "shop", namespace, *(stuck if verb == "rollback" else [deployment("page")])),
        )
    if verb == "rollback":
        helm(lab, *by_hand("upgrade", "shop", namespace, deployment("page")))
        words = ("rollback", "shop", "1", "-n", namespace)
    variables = {"KUBECONFIG": str(lab.kubeconfig_path)}
    with subprocess.Popen([conda.helm(print), *words, "--wait"], cwd=lab.directory, env=variables) as dying:
        eventually(
            lambda: (get(lab, namespace, "deployment/page") or {}).get("spec", {}).get("replicas"), "Helm"
        )
        dying.kill()
    lab.kubectl("scale", "-n", namespace, "deployment/page", "--replicas=2")
    want(lab, release("shop", namespace, deployment("page"), timeout=8))
    assert f"its last revision is pending-{verb}" in plan_of(lab)["upgrade chart shop"]["reason"]
    converge(lab)
    assert get(lab, namespace, "deployment/page")["spec"]["replicas"] == 0
    assert not get(lab, namespace, "configmap/extra")


@pytest.mark.long
def test_namespaces_crds_volumes_and_what_a_chart_keeps_outlive_an_upgrade(lab):
    kept = [
        body("v1", "Namespace", "inner"),
        crd("Ledger", "books.example.com"),
        body("v1", "ConfigMap", "asked", annotations={"helm.sh/resource-policy": "keep"}),
    ]
    listed = {
        "apiVersion": "v1",
        "kind": "List",
        "items": [body("v1", "Namespace", "listed"), config_map("in-a-list")],
    }
    want(lab, release("books", "books", *kept, listed, body("v1", "Namespace", "books")))
    converge(lab)
    want(lab, release("books", "books"))
    assert "left for you to delete" in up(lab).stderr
    for what in (
        "namespace/inner",
        "namespace/listed",
        "namespace/books",
        "crd/ledgers.books.example.com",
        "cm/asked",
    ):
        assert get(lab, "books", what)
    assert not get(lab, "books", "configmap/in-a-list")


@pytest.mark.long
def test_a_claim_outlives_the_statefulset_that_owns_it_and_is_no_hook(lab):
    def database(replicas):
        policy = {"whenDeleted": "Delete", "whenScaled": "Delete"}
        templates = [{"metadata": {"name": "data"}, "spec": claim_spec()}]
        more = {"volumeClaimTemplates": templates, "persistentVolumeClaimRetentionPolicy": policy}
        return deployment("db", replicas=replicas, kind="StatefulSet", **more)

    helm(lab, *by_hand("install", "db", "owned", database(1)), "--create-namespace")
    eventually(
        lambda: (get(lab, "owned", "pvc/data-db-0") or {}).get("metadata", {}).get("ownerReferences"),
        "its owner",
    )
    want(lab, release("db", "owned", database(0)))
    assert "would delete the PersistentVolumeClaims" in bad_input(lab)["message"]
    lab.kubectl("scale", "-n", "owned", "statefulset/db", "--replicas=2")
    want(lab, release("db", "owned", database(1)))
    assert "would delete the PersistentVolumeClaims" in bad_input(lab, "plan")["message"]
    want(lab, release("db", "owned", claim("data-db-0", annotations={"helm.sh/hook": "pre-upgrade"})))
    assert "is a hook, so Helm would delete it" in bad_input(lab)["message"]
    want(lab, release("db", "owned", config_map("instead")))
    assert "kept, though their owner is deleted: PersistentVolumeClaim owned/data-db-0" in up(lab).stderr
    eventually(lambda: not get(lab, "owned", "pod/db-0"), "the garbage collector")
    assert "ownerReferences" not in get(lab, "owned", "pvc/data-db-0")["metadata"]


@pytest.mark.long
def test_a_namespace_outlives_the_object_that_owns_it(lab):
    tenant = body("rbac.authorization.k8s.io/v1", "ClusterRole", "tenant")
    want(lab, release("tenants", "default", tenant))
    converge(lab)
    owner = {key: tenant[key] for key in ("apiVersion", "kind")} | {"name": "tenant"}
    owners = [owner | {"uid": uid(lab, "", "clusterrole/tenant")}]
    for name in ("owned-one", "owned-two"):
        apply(
            lab,
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "ownerReferences": owners}},
        )
    want(lab)
    assert "kept, though their owner is deleted: Namespace owned-one, Namespace owned-two" in up(lab).stderr
    assert "ownerReferences" not in get(lab, "", "namespace/owned-one")["metadata"]


@pytest.mark.long
def test_what_shows_only_at_a_releases_turn_deletes_nothing(lab):
    needy = '{{ if not (lookup "v1" "Secret" "late" .Values.needs) }}{{ fail "absent" }}{{ end }}'
    write_chart(lab, "needy", {"templates/needs.yaml": needy})
    want(lab, release("late", "late", config_map("old")))
    converge(lab)
    apply(lab, claim("data", "late"))
    hook = claim("data", annotations={"helm.sh/hook": "pre-upgrade"})
    for needs, objects, complaint in (
        ("one", [config_map("old"), hook], "is a hook, so Helm would delete it"),
        ("two", [], "would also lose ConfigMap late/old, which the plan did not show"),
    ):
        entry = release("late", "late", chart="./needy", values={"needs": needs, "objects": objects})
        want(lab, entry, manifests=[secret(needs, "late")])
        assert complaint in failed(lab, "up")["error"]["message"]
        assert get(lab, "late", "pvc/data") and get(lab, "late", "configmap/old")
    assert converge(lab) == ["upgrade chart late"] and not get(lab, "late", "configmap/old")


@pytest.mark.long
def test_a_rename_recreates_what_cannot_change_and_refuses_a_claim_that_differs(lab):
    with_volume(lab, "three")
    want(lab, release("one", "renames", deployment("page", app="one"), claim("data"), secret("login", a="1")))
    converge(lab)
    login = uid(lab, "renames", "secret/login")
    other = claim("data")
    other["spec"]["accessModes"] = ["ReadWriteMany"]
    want(lab, release("two", "renames", other))
    assert "PersistentVolumeClaim renames/data is refused" in bad_input(lab)["message"] and "one" in releases(
        lab
    )

    want(lab, release("two", "renames", deployment("page", app="two"), claim("data"), secret("login", a="1")))
    assert "delete Deployment renames/page" in plan_of(lab)["remove chart one"]["reason"]
    converge(lab)
    assert uid(lab, "renames", "secret/login") == login
    assert get(lab, "renames", "deployment/page")["spec"]["selector"]["matchLabels"] == {"app": "two"}


@pytest.mark.long
def test_a_failed_first_install_stays_and_its_install_hooks_run_at_the_next_try(lab):
    hook = body("v1", "ConfigMap", "initialised", annotations={"helm.sh/hook": "post-install"})
    want(lab, release("first", "retry", deployment("page", replicas=1), config_map("extra"), hook, timeout=3))
    assert "marked as failed" in failed(lab, "up")["error"]["message"]
    first = uid(lab, "retry", "deployment/page")
    want(lab, release("first", "retry", deployment("page"), hook))
    assert converge(lab) == ["install chart first"]
    assert get(lab, "retry", "configmap/initialised") and not get(lab, "retry", "configmap/extra")
    assert uid(lab, "retry", "deployment/page") == first

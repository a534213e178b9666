"""Users' add-ons, DNS options and ingress, on one cluster of two hosts."""

import http.client
import json
import ssl

import pytest

from kdeploy.lab import extras
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import apply, deployment, failed, planned, pod_spec, refused, running_pod, up

NAME_SERVER = "10.43.0.53"
COREFILE = """
.:5301 {
    hosts {
        192.0.2.7 db.corp.test
    }
}
.:5302 {
    hosts {
        192.0.2.8 www.outside.test
    }
}
"""
# The resource comes before its definition and its namespace, as in a file that nobody has sorted.
WIDGETS = """
apiVersion: example.test/v1
kind: Widget
metadata: {name: first, namespace: shop}
spec: {size: 3}
---
apiVersion: v1
kind: Secret
metadata: {name: login, namespace: shop}
stringData: {password: "a $word {{ x }}"}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: rewritten, namespace: shop}
spec: {hard: {cpu: 0.5, memory: 1024Mi}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - name: v1
    served: yes
    storage: yes
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
"""


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def service(name, ports, **spec):
    spec |= {"selector": {"app": name}, "ports": ports}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def website(lab):
    backend = {"service": {"name": "web", "port": {"number": 8080}}}
    rule = {"host": "web.test", "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}
    ingress = {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": "web"}}
    return [
        deployment(lab, "web", "n2"),
        service("web", [{"port": 8080}]),
        ingress | {"spec": {"rules": [rule]}},
    ]


def name_server(lab, image):
    server = deployment(lab, "names", "n1")
    spec = server["spec"]["template"]["spec"]
    mounts = [{"name": "config", "mountPath": "/config"}]
    spec["containers"] = [
        {"name": "dns", "image": image, "args": ["-conf=/config/Corefile"], "volumeMounts": mounts}
    ]
    spec["volumes"] = [{"name": "config", "configMap": {"name": "names"}}]
    ports = [{"name": f"dns{port}", "port": port, "protocol": "UDP"} for port in (5301, 5302)]
    return [server, config_map("names", Corefile=COREFILE), service("names", ports, clusterIP=NAME_SERVER)]


def job(lab, word, **spec):
    spec["template"] = {"spec": pod_spec(lab, f"echo {word}", restartPolicy="Never")}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once"}, "spec": spec}


def gate(kind, **content):
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": "gate"},
        **content,
    }


def webhook(on_failure):
    hook = {
        "name": "gate.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": RULES,
    }
    hook |= {
        "failurePolicy": on_failure,
        "clientConfig": {"service": {"name": "absent", "namespace": "default"}},
    }
    return gate("ValidatingWebhookConfiguration", webhooks=[hook])


NEW_NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "new"}}
FAST = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "fast"},
    "provisioner": "a",
}
RULES = [
    {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["storageclasses"]}
]
POLICY = [
    gate(
        "ValidatingAdmissionPolicy",
        spec={"matchConstraints": {"resourceRules": RULES}, "validations": [{"expression": "false"}]},
    ),
    gate("ValidatingAdmissionPolicyBinding", spec={"policyName": "gate", "validationActions": ["Deny"]}),
]


def rejection(lab, place):
    result = lab.kdeploy("up", "--output=json", check=False)
    error = result.json["error"]
    assert (result.returncode, error["code"]) == (2, "addon_rejected") and place in error["message"]
    return error["message"]


def write(lab, name, *objects):
    (lab.directory / "manifests" / name).write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    )


def exists(lab, *what):
    return bool(lab.kubectl("get", *what, "--ignore-not-found", "--output=name").stdout)


def reasons(lab):
    return {step["action"]: step["reason"] for step in lab.kdeploy("plan", "--output=json").json["steps"]}


@shared_lab
def lab(boot):
    lab = boot(nodes=1, workers=1)
    image = extras.with_traefik(lab.build(), print).images["traefik"]
    (lab.directory / "manifests").mkdir()
    with lab.edit() as config:
        config["system_images"]["traefik"] = image
        config["ingress"] = {"provider": "traefik"}
        config["dns"] = {
            "stubdomains": {"corp.test": [f"{NAME_SERVER}:5301"]},
            "upstreamnameservers": [f"{NAME_SERVER}:5302"],
        }
        config["addons"] = WIDGETS
        config["addons_include"] = ["manifests"]
        write(lab, "site.json", *website(lab), *name_server(lab, config["system_images"]["coredns"]))
    print(up(lab).stderr)
    return lab


@pytest.fixture
def extra(lab):
    """Writes one more manifest, which is gone again after the test."""
    yield lambda *objects: write(lab, "extra.json", *objects)
    (lab.directory / "manifests/extra.json").unlink(missing_ok=True)
    up(lab)


def test_a_crd_and_its_resource_apply_in_one_run_and_the_next_changes_nothing(lab):
    def versions():
        kinds = "widgets,secrets,resourcequotas,configmaps,services,ingresses,clusterroles"
        return [item["metadata"]["resourceVersion"] for item in lab.kubectl_json("get", kinds, "-A")["items"]]

    assert lab.kubectl_json("get", "widget", "first", "-n", "shop")["spec"] == {"size": 3}
    password = lab.kubectl(
        "get", "secret", "login", "-n", "shop", "--template={{.data.password | base64decode}}"
    )
    assert password.stdout == "a $word {{ x }}"
    before = versions()
    again = up(lab).json
    assert (again["steps"], again["changed"], again["pending"]) == ([], False, [])
    assert versions() == before


def test_a_request_from_outside_reaches_a_pod_through_traefik(lab):
    def fetch(connection):
        try:
            connection.request("GET", "/", headers={"Host": "web.test"})
            return connection.getresponse().read().decode().strip()
        except OSError as error:
            raise AssertionError(error) from error
        finally:
            connection.close()

    pod = running_pod(lab, "web")["metadata"]["name"]
    plain = http.client.HTTPConnection(lab.address("n1"), timeout=5)
    # Without a certificate of the user's, Traefik signs its own.
    secure = http.client.HTTPSConnection(
        lab.address("n2"), timeout=5, context=ssl._create_unverified_context()
    )
    eventually(lambda: fetch(plain) == pod, "the page over HTTP", 30)
    eventually(lambda: fetch(secure) == pod, "the page over HTTPS", 30)


def test_verify_passes_through_the_ingress(lab):
    checks = lab.kdeploy("verify", "--output=json").json["checks"]
    assert [check["outcome"] for check in checks if check["name"] == "ingress"] == ["passed"]


def test_a_stub_domain_and_an_upstream_resolve_from_replicas_on_both_nodes(lab):
    def resolves(name, address):
        return address in lab.kubectl("exec", "deploy/web", "--", "nslookup", "-type=a", name).stdout

    eventually(lambda: resolves("db.corp.test.", "192.0.2.7"), "the stub domain", 30)
    eventually(lambda: resolves("www.outside.test.", "192.0.2.8"), "the upstream", 30)
    pods = lab.kubectl_json("get", "pods", "-n", "kube-system", "-l", "k8s-app=kube-dns")["items"]
    assert sorted(pod["spec"]["nodeName"] for pod in pods) == ["n1", "n2"]


def test_an_object_that_already_exists_is_taken_over_and_an_edit_is_undone(lab, extra):
    apply(lab, config_map("earlier", colour="red"))
    extra(config_map("earlier", colour="blue"))
    up(lab)
    assert lab.kubectl_json("get", "configmap", "earlier")["data"] == {"colour": "blue"}
    lab.kubectl("patch", "configmap", "earlier", "--patch", '{"data": {"colour": "green", "mine": "x"}}')
    lab.kubectl("delete", "widget", "first", "-n", "shop")
    assert reasons(lab) == {"apply user-addons": "create Widget shop/first; update ConfigMap default/earlier"}
    up(lab)
    assert lab.kubectl_json("get", "configmap", "earlier")["data"] == {"colour": "blue", "mine": "x"}


def test_a_dropped_object_is_deleted_and_one_made_by_hand_is_not(lab, extra):
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "dropped"}}
    extra(config_map("dropped", a="1"), config_map("remade", a="1"), namespace)
    up(lab)
    copied = lab.kubectl_json("get", "configmap", "dropped")["metadata"]
    lab.kubectl("delete", "configmap", "remade")
    copy = config_map("copy") | {"metadata": {"name": "copy", "labels": copied["labels"]}}
    apply(lab, config_map("by-hand"), config_map("remade"), copy)
    extra()
    assert "delete ConfigMap default/dropped" in reasons(lab)["apply user-addons"]
    assert "left for you to delete: Namespace dropped" in up(lab).stderr
    assert not exists(lab, "configmap", "dropped")
    assert all(exists(lab, "configmap", name) for name in ("by-hand", "remade", "copy"))
    assert lab.kubectl_json("get", "namespace", "dropped")["status"]["phase"] == "Active"
    assert planned(lab) == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("body", "words"),
    [
        (config_map("bad") | {"dta": {"a": "1"}}, "ConfigMap default/bad: .dta"),
        (config_map("bad") | {"kind": "ConfigMaps"}, "ConfigMaps bad: serves no ConfigMaps"),
        (
            config_map("bad", a=1) | {"metadata": {"name": "bad", "namespace": "new"}},
            "ConfigMap new/bad: .data.a",
        ),
        (config_map("bad") | {"metadata": {"name": "bad", "namespace": "absent"}}, '"absent" not found'),
    ],
)
def test_an_object_that_the_server_would_refuse_stops_the_run_before_any_change(lab, extra, body, words):
    extra(NEW_NAMESPACE, config_map("good"), body)
    message = rejection(lab, "extra.json, line 1")
    assert all(part in message for part in words.split(": "))
    assert not exists(lab, "configmap", "good") and not exists(lab, "namespace", "new")


@pytest.mark.long
def test_a_job_that_deletes_itself_runs_once_for_each_manifest(lab, extra):
    for word in ("one", "two"):
        extra(job(lab, word, ttlSecondsAfterFinished=0))
        assert [step["reason"] for step in up(lab).json["steps"]][1:] == ["create Job default/once"]
        eventually(lambda: not exists(lab, "job", "once"), "the Job to go")
        assert planned(lab) == []


def test_a_changed_job_is_refused_before_the_rest_is_applied(lab, extra):
    extra(job(lab, "one"), config_map("beside", a="1"))
    up(lab)
    extra(job(lab, "two"), config_map("beside", a="2"))
    assert "immutable" in rejection(lab, "extra.json, line 1")
    assert lab.kubectl_json("get", "configmap", "beside")["data"] == {"a": "1"}
    lab.kubectl("delete", "job", "once")
    up(lab)


@pytest.mark.long
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([webhook("Fail")], []),
        ([webhook("Fail")], [webhook("Ignore")]),
        (POLICY, []),
    ],
)
def test_a_gate_does_not_block_the_edit_that_opens_it(lab, extra, before, after):
    extra(*before)
    up(lab)
    attempt = ("create", "--dry-run=server", "-f", "-")
    eventually(
        lambda: lab.kubectl(*attempt, input=json.dumps(FAST), check=False).returncode, "the gate to close"
    )
    extra(FAST, *after)
    up(lab)
    assert exists(lab, "storageclass", "fast") and planned(lab) == []
    assert exists(lab, "validatingwebhookconfiguration", "gate") == bool(after)


def test_a_slip_deletes_no_addon(lab):
    text, site = lab.config_path.read_text(), lab.directory / "manifests/site.json"
    content = site.read_text()
    try:
        for slip in ("addon_include:", "addons-include:"):
            lab.config_path.write_text(text.replace("addons_include:", slip))
            error = refused(lab, "up", "--yes")
            assert error["code"] == "near_miss" and f"`{slip[:-1]}` on line" in error["message"]
        lab.config_path.write_text(text.partition("addons_include:")[0])
        assert refused(lab, "up", "--no-remove")["code"] == "removal_declined"
        lab.config_path.write_text(text)
        site.write_text("")
        assert "site.json is empty" in refused(lab, "up")["message"]
    finally:
        lab.config_path.write_text(text)
        site.write_text(content)
    assert planned(lab) == []


@pytest.mark.long
def test_a_missing_image_is_reported_as_a_pull_and_a_corrected_one_rolls_out(lab, extra):
    body = deployment(lab, "absent", "n2")
    [container] = body["spec"]["template"]["spec"]["containers"]
    container["image"] = f"{lab.registry}/no/such:image"
    extra(body)
    error = failed(lab, "up")["error"]
    assert (error["code"], error["node"]) == ("image_pull", "n2")
    assert f"cannot pull {container['image']}" in error["message"]
    container["image"] = lab.busybox
    extra(body)
    up(lab)


@pytest.mark.long
def test_a_pod_that_does_not_become_ready_shows_its_events_and_log(lab, extra):
    body = deployment(lab, "broken", "n2")
    body["spec"]["template"]["spec"] = spec = pod_spec(
        lab, script="echo no database at $((6 * 7)); sleep 600"
    )
    spec["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 1}, "periodSeconds": 1}
    extra(body)
    with lab.edit() as config:
        config["timeouts"] = {"addons": 8}
    error = failed(lab, "up")["error"]
    with lab.edit() as config:
        del config["timeouts"]
    assert "Deployment default/broken has 0 of 1" in error["message"]
    assert "Readiness probe failed" in error["message"]
    assert "no database at 42" in error["message"]


@pytest.mark.long
@pytest.mark.spoils
def test_traefik_serves_on_the_hosts_network_and_goes_when_turned_off(lab):
    with lab.edit() as config:
        config["ingress"] = {"network_mode": "hostNetwork", "http_port": 81, "https_port": 444}
        config["ingress"]["update_strategy"] = {"rollingUpdate": {"maxUnavailable": 2}}
    up(lab)
    script = f"curl -sf -m 5 -H 'Host: web.test' http://{lab.address('n2')}:81/"
    eventually(lambda: lab.sh("n1", script).stdout.startswith("web-"), "the page on port 81", 30)
    with lab.edit() as config:
        config["ingress"] = {"provider": "none"}
    assert [step["action"] for step in up(lab).json["steps"]] == [
        "save state",
        "remove ingress",
        "remove ingress-addresses",
    ]
    assert not exists(lab, "daemonset", "traefik", "-n", "traefik")
    assert not exists(lab, "service", "ingress-addresses", "-n", "kube-system")
    assert not exists(lab, "ingressclass", "traefik")
    assert planned(lab) == []


@pytest.mark.long
@pytest.mark.spoils
def test_removing_a_node_scales_coredns_and_leaves_nothing_to_do(lab):
    lab.kdeploy("remove-node", "n2", "--yes")
    assert lab.kubectl_json("get", "deployment", "coredns", "-n", "kube-system")["spec"]["replicas"] == 1
    assert planned(lab) == []

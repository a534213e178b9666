"""Published charts, from the archives in the folder `charts`. Only cert-manager's pods run."""

import base64
import json
import re

import pytest
from cryptography import x509

from kdeploy.desired.objects.parsing import parse
from tests.lab.charts.helpers import converge, get, helm, plan_of, releases, want
from tests.lab.harness import eventually
from tests.lab.workloads import apply, up
from tests.objects import body, secret

MARK = {"example.com/changed": "yes"}
NO_PODS = {"replicas": 0}
HARBOR_PARTS = ("core", "portal", "jobservice", "registry", "nginx", "trivy")
# For each chart: the values with which it starts no pod, and a change.
CHARTS = {
    "alertmanager": ({"replicaCount": 0}, {"podAnnotations": MARK}),
    "cert-manager": ({"crds": {"enabled": True}}, {"podAnnotations": MARK}),
    "cockroachdb": (
        {"statefulset": NO_PODS, "tls": {"enabled": False}, "conf": {"single-node": True}},
        {"statefulset": NO_PODS | {"annotations": MARK}},
    ),
    "coredns": ({"replicaCount": 0, "isClusterService": False}, {"podAnnotations": MARK}),
    "grafana": (NO_PODS | {"podLabels": {"env": "PROD"}}, {"podAnnotations": MARK}),
    "harbor": (
        {
            **dict.fromkeys(HARBOR_PARTS, NO_PODS),
            "persistence": {"enabled": False},
            "database": {"type": "external"},
            "redis": {"type": "external"},
        },
        {"portal": NO_PODS | {"podAnnotations": MARK}},
    ),
    "kube-prometheus-stack": (
        {
            "prometheusOperator": {"enabled": False},
            "grafana": NO_PODS,
            "kube-state-metrics": NO_PODS,
            "prometheus-node-exporter": {"nodeSelector": {"disk": "absent"}},
        },
        {"prometheus": {"annotations": MARK}, "kubeEtcd": {"enabled": False}},
    ),
    "podinfo": ({"replicaCount": 0}, {"podAnnotations": MARK}),
    "prometheus-blackbox-exporter": (NO_PODS, {"podAnnotations": MARK}),
    "traefik": (
        {
            "deployment": NO_PODS,
            "ingressClass": {"isDefaultClass": False},
            "ingressRoute": {"dashboard": {"enabled": True}},
        },
        {"deployment": NO_PODS | {"podAnnotations": MARK}},
    ),
    "vault": (
        {"injector": NO_PODS, "server": {"ha": NO_PODS | {"enabled": True}}},
        {"injector": NO_PODS | {"annotations": MARK}},
    ),
}
# What the cluster gives an object, and so differs between two installations.
OF_THE_CLUSTER = re.compile(
    r"\.status\b|\.metadata\.(uid|resourceVersion|generation|creationTimestamp|managedFields)|clusterIP|nodePort|caBundle"
    r"|deployment\.kubernetes\.io/revision|daemonset\.template\.generation"
)


def archive(folder, name):
    [path] = folder.glob(f"charts/{name}-[v0-9]*.tgz")
    return str(path)


def entry(lab, folder, name, values):
    own = {"imageRegistry": lab.registry} if name == "cert-manager" else {}
    (lab.directory / f"{name}.yaml").write_text(json.dumps(values | own))
    return {"name": name, "namespace": name, "chart": archive(folder, name), "values_files": [f"{name}.yaml"]}


@pytest.fixture
def lab(labs, folder):
    """One cluster for all the charts, as each has a namespace of its own."""
    if not labs.shared:
        labs.shared = labs(nodes=1, image_folder=folder)
        up(labs.shared)
    return labs.shared


def leaves(value, path=""):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {place: leaf for key, item in items for place, leaf in leaves(item, f"{path}.{key}").items()}
    return {path: value}


def fields_of(objects):
    return leaves({f"{found['kind']}/{found['metadata']['name']}": found for found in objects})


def live_fields(lab, name, chart):
    """Return each field of each object that a release has in the cluster, and of its `crds/`."""
    manifest = helm(lab, "get", "manifest", "-n", name, name) + "\n---\n" + helm(lab, "show", "crds", chart)
    stubs = [
        body(
            found["apiVersion"],
            found["kind"],
            found["metadata"]["name"],
            found["metadata"].get("namespace", name),
        )
        for found in parse(manifest, name, as_rendered=True)
    ]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": stubs})
    live = lab.kubectl("get", "-f", "-", "-o", "json", input=listed).json["items"]
    return {path: value for path, value in fields_of(live).items() if not OF_THE_CLUSTER.search(path)}


def test_one_run_builds_a_cluster_whose_cert_manager_issues_a_certificate(boot, folder):
    lab = boot(nodes=1, workers=1, image_folder=folder)
    issuer = body("cert-manager.io/v1", "ClusterIssuer", "own", spec={"selfSigned": {}})
    spec = {
        "secretName": "tls",
        "dnsNames": ["shop.test"],
        "issuerRef": {"kind": "ClusterIssuer", "name": "own"},
    }
    certificate = body("cert-manager.io/v1", "Certificate", "shop", "default", spec=spec)
    want(lab, entry(lab, folder, "cert-manager", CHARTS["cert-manager"][0]), manifests=[issuer, certificate])
    converge(lab)
    issued = eventually(lambda: get(lab, "default", "secret/tls"), "the certificate")["data"]["tls.crt"]
    extensions = x509.load_pem_x509_certificate(base64.b64decode(issued)).extensions
    assert list(extensions.get_extension_for_class(x509.SubjectAlternativeName).value) == [
        x509.DNSName("shop.test")
    ]
    want(lab)
    assert converge(lab) == ["remove user-addons", "remove chart cert-manager"]


@pytest.mark.parametrize("name", CHARTS)
def test_a_chart_is_installed_changed_and_removed_and_equals_helms_own(lab, folder, name):
    values, change = CHARTS[name]
    want(lab, entry(lab, folder, name, values))
    assert converge(lab)[-1] == f"install chart {name}"
    want(lab, entry(lab, folder, name, values | change))
    shown = plan_of(lab)[f"upgrade chart {name}"]["changes"]
    assert any(path.endswith("example.com/changed") and not path.startswith("values") for path in shown)
    assert converge(lab) == [f"upgrade chart {name}"]
    chart = archive(folder, name)
    ours = live_fields(lab, name, chart)
    want(lab)
    assert converge(lab) == [f"remove chart {name}"] and releases(lab) == {}
    assert lab.kubectl("get", "-n", name, "deployments,statefulsets,services", "-o", "name").stdout == ""

    crds = [
        path[1:].removesuffix(".spec.scope") for path in ours if re.match(r"\.Custom.*\.spec\.scope$", path)
    ]
    lab.kubectl("delete", f"namespace/{name}", *crds)
    words = (name, chart, "-n", name, "-f", f"{name}.yaml")
    helm(lab, "install", *words, "--create-namespace")
    theirs = live_fields(lab, name, chart)
    one, other = (fields_of(parse(helm(lab, "template", *words), name, as_rendered=True)) for _ in range(2))
    random = {path.replace(".stringData.", ".data.") for path in one if one[path] != other.get(path)}
    assert ours.keys() == theirs.keys()
    assert [path for path in ours if ours[path] != theirs[path] and path not in random] == []
    helm(lab, "uninstall", name, "-n", name)
    print(f"{name}: {len(ours)} fields are compared, of which {len(random & ours.keys())} are random")


def test_cockroachdb_finds_the_secret_that_it_looks_up(lab, folder):
    values = {"tls": {"certs": {"selfSigner": {"caProvided": True, "caSecret": "own-ca"}}}}
    want(lab, entry(lab, folder, "cockroachdb", values) | {"namespace": "default"})
    assert "CA secret is not present" in lab.kdeploy("plan", check=False).stderr
    apply(lab, secret("own-ca", "default"))
    assert "StatefulSet default/cockroachdb" in plan_of(lab)["install chart cockroachdb"]["changes"]
    want(lab)

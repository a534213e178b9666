"""One cluster with an external etcd, RKE's API server settings, and text that shells and templates would eat."""

import json

import pytest

from kdeploy.config import load
from kdeploy.desired.inputs import images_for
from kdeploy.lab.images import choose_version
from tests.lab.harness import eventually, run
from tests.lab.sharing import shared_lab
from tests.lab.workloads import up
from tests.unit.features.airgap.servers import issue, new_authority, serving

AWKWARD = """it's "a b" $(touch /pwned) `id` {{ 7*7 }} %s \\n é"""
FOLDER = """/srv/it's "a b" $(id) {{ x }}"""
PREFIX = "/var/lib/rke"  # the rest of a lab host's disk is an overlay, which cannot hold an image store
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "Request", "resources": [{"group": "", "resources": ["configmaps"]}]}],
}
QUOTA_NEEDED = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "ResourceQuotaConfiguration",
    "limitedResources": [{"resource": "persistentvolumeclaims", "matchContains": ["requests.storage"]}],
}


def review_token(request):
    review = json.loads(request.body)
    status = {"authenticated": review["spec"]["token"] == "open-sesame", "user": {"username": "ali"}}
    return 200, {"Content-Type": "application/json"}, json.dumps(review | {"status": status}).encode()


def start_etcd(lab, authority):
    address, pair = lab.address("n2"), issue(authority, lab.address("n2"))
    for name, text in {"ca": authority.cert, "cert": pair.cert, "key": pair.key}.items():
        lab.sh("n2", f"mkdir -p /srv/tls; cat >/srv/tls/{name}", input=text)
    image = images_for(load(lab.config_path)[0], choose_version(None))["etcd"]
    url = f"https://{address}:2379"
    lab.sh(
        "n2",
        f"docker run -d --name store --network host -v /srv/tls:/tls -e ETCDCTL_ENDPOINTS={url}"
        f" -e ETCDCTL_CACERT=/tls/ca -e ETCDCTL_CERT=/tls/cert -e ETCDCTL_KEY=/tls/key {image} /usr/local/bin/etcd"
        f" --listen-client-urls {url} --advertise-client-urls {url} --client-cert-auth"
        " --trusted-ca-file /tls/ca --cert-file /tls/cert --key-file /tls/key",
    )
    return {"external_urls": [url], "ca_cert": authority.cert, "cert": pair.cert, "key": pair.key}


@shared_lab
def lab(boot):
    lab, authority = boot(nodes=1, spare=1), new_authority()
    etcd = start_etcd(lab, authority)
    lab.sh(
        "n1", f"mkdir -p {PREFIX}/etc/kubernetes; cat >{PREFIX}/etc/kubernetes/hook.pem", input=authority.cert
    )
    webhook = boot.enter_context(serving(lab.caller_address, review_token, authority))
    server = {"server": f"https://{webhook.place}/", "certificate-authority": "/etc/kubernetes/hook.pem"}
    hook = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "hook", "cluster": server}],
        "users": [{"name": "api", "user": {}}],
        "contexts": [{"name": "hook", "context": {"cluster": "hook", "user": "api"}}],
        "current-context": "hook",
    }
    with lab.edit() as config:
        config["nodes"] = [lab.node("n1", ["controlplane", "worker"]) | {"labels": {"tier": "022"}}]
        config["prefix_path"] = PREFIX
        config["timeouts"] = dict.fromkeys(("component", "node", "addons"), 40)
        config["cloud_provider"] = {"name": "external"}
        config["authentication"] = {
            "strategy": "x509|webhook",
            "webhook": {"config_file": json.dumps(hook)},
        }
        config["services"]["etcd"] = etcd | {"path": "/ours"}
        config["services"]["kube-api"] = {
            "extra_args": {"enable-admission-plugins": "DenyServiceExternalIPs"},
            "always_pull_images": True,
            "pod_security_configuration": "restricted",
            "event_rate_limit": {"enabled": True},
            "audit_log": {"configuration": {"path": "/var/log/audit/api.json", "policy": AUDIT_POLICY}},
            "admission_configuration": {
                "apiVersion": "apiserver.config.k8s.io/v1",
                "kind": "AdmissionConfiguration",
                "plugins": [{"name": "ResourceQuota", "configuration": QUOTA_NEEDED}],
            },
        }
        config["services"]["scheduler"] = {
            "extra_args": {"v": "0"},
            "extra_env": [f"NOTE={AWKWARD}"],
            "extra_binds": [f"{FOLDER}:{FOLDER}:ro"],
        }
        config["services"]["kubelet"]["extra_args"] |= {"provider-id": AWKWARD, "node-labels": "zone=no"}
    lab.first_run = lab.kdeploy("up", "-o", "json").json
    return lab


def test_the_data_is_in_the_external_etcd(lab):
    assert "etcd" not in lab.containers("n1")
    keys = lab.sh("n2", "docker exec store etcdctl get --prefix --keys-only /ours/minions/").stdout
    assert keys.split() == ["/ours/minions/n1"]
    assert not lab.kdeploy("up", "-o", "json").json["changed"]


def test_nodes_wait_for_the_cloud_provider(lab):
    taints = lab.kubectl_json("get", "node", "n1")["spec"]["taints"]
    assert "node.cloudprovider.kubernetes.io/uninitialized" in [taint["key"] for taint in taints]
    assert "coredns" in lab.first_run["pending"]


def test_the_webhook_authenticates_tokens(lab):
    def whoami(token):
        server = [
            f"--server=https://{lab.address('n1')}:6443",
            "--insecure-skip-tls-verify",
            f"--token={token}",
        ]
        place = ["--kubeconfig=/dev/null", f"--cache-dir={lab.directory / 'kubectl-cache'}"]
        return run([lab.kubectl_path, *place, *server, "auth", "whoami"], check=False)

    assert "ali" in whoami("open-sesame").stdout
    assert whoami("open-barley").returncode


def test_the_audit_policy_and_the_prefix_apply(lab):
    lab.kubectl("create", "configmap", "noted", "--from-literal=word=xyzzy")
    log = f"{PREFIX}/var/log/audit/api.json"
    eventually(lambda: lab.sh("n1", f"grep -c xyzzy {log}"), "the audit record", 10)
    assert {json.loads(line)["level"] for line in lab.sh("n1", f"cat {log}").stdout.splitlines()} == {
        "Request"
    }
    lab.sh("n1", f"test -d {PREFIX}/var/lib/kubelet/pods -a -d {PREFIX}/var/lib/kdeploy/containerd")


def test_admission_settings_apply(lab):
    service = {"ports": [{"port": 80}], "externalIPs": ["192.0.2.1"]}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": service}
    assert "external IPs" in lab.kubectl("create", "-f-", input=json.dumps(service), check=False).stderr
    pod = ("run", "trial", "--image=unpulled:1", "--dry-run=server")
    assert "PodSecurity" in lab.kubectl(*pod, check=False).stderr
    assert lab.kubectl_json(*pod, "-n", "kube-system")["spec"]["containers"][0]["imagePullPolicy"] == "Always"
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "c"}, "spec": spec}
    assert "insufficient quota" in lab.kubectl("create", "-f-", input=json.dumps(claim), check=False).stderr
    lab.kubectl(
        "create",
        "--dry-run=server",
        "-f-",
        input=json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": {"name": "e"},
                "involvedObject": {"namespace": "default"},
            }
        ),
    )
    assert 'name="EventRateLimit"' in lab.kubectl("get", "--raw=/metrics").stdout


def test_awkward_text_arrives_unchanged(lab):
    node = lab.kubectl_json("get", "node", "n1")
    assert {"tier": "022", "zone": "no"}.items() <= node["metadata"]["labels"].items()
    kubelet = lab.sh("n1", "cat /proc/$(docker inspect -f '{{.State.Pid}}' kubelet)/cmdline").stdout
    assert f"--provider-id={AWKWARD}" in kubelet.split("\0")
    [scheduler] = lab.sh("n1", "docker inspect kube-scheduler").json
    assert f"NOTE={AWKWARD}" in scheduler["Config"]["Env"]
    assert (FOLDER, FOLDER) in [(mount["Source"], mount["Destination"]) for mount in scheduler["Mounts"]]
    lab.sh("n1", "test ! -e /pwned")


@pytest.mark.parametrize("key", ["prefix_path", "nodes.0.labels.tier"])
def test_awkward_text_that_cannot_be_used_is_refused_by_name(lab, key):
    written = lab.config_path.read_text()
    with lab.edit() as config:
        (config if key == "prefix_path" else config["nodes"][0]["labels"])[key.rpartition(".")[2]] = FOLDER
    refused = lab.kdeploy("up", check=False)
    lab.config_path.write_text(written)
    assert refused.returncode == 2 and key in refused.stderr


def test_update_only_leaves_the_control_plane_running(lab):
    before = lab.containers("n1")
    with lab.edit() as config:
        for service in ("scheduler", "kubeproxy"):
            config["services"][service]["extra_args"]["v"] = "1"
    assert "replace kube-scheduler" in lab.kdeploy("up", "--update-only", "--disable-port-check").stderr
    after = lab.containers("n1")
    assert [name for name in before if before[name] != after[name]] == ["kube-proxy"]
    assert ("n1", "replace kube-scheduler") in [
        (step["node"], step["action"]) for step in up(lab).json["steps"]
    ]


@pytest.mark.spoils
def test_removal_leaves_the_external_etcd_alone(lab):
    lab.kdeploy("remove", "--force", "--ignore-docker-version")
    lab.sh("n1", f"test ! -e {PREFIX}/var/lib/kubelet -a -e {PREFIX}/etc/kubernetes/hook.pem")
    assert lab.sh("n2", "docker exec store etcdctl get --prefix --keys-only /ours/minions/").stdout.split()

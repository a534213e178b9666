"""The add-ons whose images the lab lacks: all that can be seen without running their programs."""

import json
from itertools import combinations
from types import SimpleNamespace

import pytest

from kdeploy import catalogue
from kdeploy.config import ClusterConfig, Role, read_text
from kdeploy.desired import node_object
from kdeploy.desired.addons import networks
from kdeploy.desired.inputs import images_for
from kdeploy.desired.objects import placement
from kdeploy.lab.images import choose_version
from tests import SAMPLES
from tests.lab.harness import eventually
from tests.lab.workloads import apply, failed, planned, refused, state_of, up

MANIFESTS = SAMPLES / "manifests"
needs_manifests = pytest.mark.skipif(
    not MANIFESTS.is_dir(), reason="../shared/samples is not on this machine"
)

DAEMONS = {"canal": "canal", "calico": "calico-node", "flannel": "kube-flannel-ds"}
MIXES = {"-".join(roles): roles for size in (1, 2, 3) for roles in combinations(sorted(Role), size)}
DEFAULT_MINOR = choose_version(None).series
# `up` installs one plugin on each minor, and the other two are applied beside it.
CASES = [
    pytest.param(release.minor, plugin, marks=() if release.default else pytest.mark.long)
    for release, plugin in zip(
        sorted((release for release in catalogue.releases() if release.tested), key=lambda r: not r.default),
        [*DAEMONS] * 3,
        strict=False,
    )
]
# flannel's layout, with a script that sets up a plain bridge in place of its daemon.
ONE_NODE_NETWORK = """
apiVersion: v1
kind: ConfigMap
metadata: {name: network, namespace: kube-system}
data:
  net-conf.json: "{}"
  cni-conf.json: |
    {"cniVersion": "1.0.0", "name": "cbr0", "plugins": [{"type": "bridge", "isDefaultGateway": true,
     "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.42.0.0/24"}}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: network, namespace: kube-system}
spec:
  selector: {matchLabels: {app: network}}
  template:
    metadata: {labels: {app: network}}
    spec:
      hostNetwork: true
      containers:
      - name: kube-flannel
        image: flannel:absent
        command:
        - sh
        - -c
        - cp /config/cni-conf.json /cni/10-flannel.conflist && sleep 9999
        volumeMounts:
        - {name: config, mountPath: /config}
        - {name: cni, mountPath: /cni}
      volumes:
      - {name: config, configMap: {name: network}}
      - {name: cni, hostPath: {path: /etc/cni/net.d}}
"""


def settings(plugin):
    return {"plugin": plugin, "manifest": str(next(MANIFESTS.glob(f"{plugin}-*")))}


def patched(lab, plugin):
    file = {"nodes": [lab.node("n1")], "network": settings(plugin)}
    file["private_registries"] = [{"url": lab.registry, "is_default": True}]
    config = read_text(json.dumps(file)).require("cluster.yml")
    found = networks._patched_manifest(config, images_for(config, choose_version(None)), [1500])
    return [body for body in found if body["kind"] != "IPPool"]  # kubectl would not wait for its CRD


def apply_beside(lab, plugin):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": patched(lab, plugin)})
    lab.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", input=listed)


def register_role_mixes(lab):
    """Nodes without hosts, with the labels and taints that kdeploy gives each mix of roles."""
    config = ClusterConfig.model_validate({})
    room = {"cpu": "8", "memory": "16Gi", "pods": "110"}
    nodes = []
    for name, roles in MIXES.items():
        record = SimpleNamespace(name=name, roles=frozenset(roles), pod_ranges=(), ip=None)
        node = node_object.new_node(
            node_object.describe(
                SimpleNamespace(
                    cluster=SimpleNamespace(state=SimpleNamespace(busy_nodes=set())),
                    record=record,
                    entry=None,
                    config=config,
                    kubelet=config.services.kubelet,
                )
            )
        )
        node["metadata"]["labels"] |= {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}
        ready = [{"type": "Ready", "status": "True"}]
        nodes.append(node | {"status": {"capacity": room, "allocatable": room, "conditions": ready}})
    lab.kubectl("create", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes}))


def placed(lab):
    """For each workload, the hostless nodes that its pods were admitted and scheduled to."""
    nodes = {}
    for pod in lab.kubectl_json("get", "pods", "--all-namespaces")["items"]:
        [owner] = pod["metadata"]["ownerReferences"]
        name = owner["name"] if owner["kind"] == "DaemonSet" else owner["name"].rpartition("-")[0]
        nodes.setdefault(name, set()).update({pod["spec"].get("nodeName")} & set(MIXES))
    return nodes


def stand_in(lab, daemons):
    """The DaemonSet's pod with its volumes, mounts and privileges, and busybox for each program."""
    spec = daemons["spec"]["template"]["spec"]
    containers = [
        {key: container[key] for key in ("name", "volumeMounts", "securityContext") if key in container}
        | {
            "image": lab.busybox,
            "command": ["ls", "-d", *(m["mountPath"] for m in container.get("volumeMounts", ()))],
        }
        for container in placement.containers(spec)
    ]
    pod = {key: spec[key] for key in ("volumes", "hostNetwork", "serviceAccountName", "tolerations")}
    pod |= {"containers": containers, "nodeName": "n1", "restartPolicy": "Never"}
    metadata = {
        "name": f"stand-in-{daemons['metadata']['name']}",
        "namespace": daemons["metadata"]["namespace"],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | {"labels": {"stand-in": "yes"}},
        "spec": pod,
    }


def deploy(boot, minor, plugin):
    lab = boot(nodes=1, kubernetes=minor, preload=minor == DEFAULT_MINOR)
    with lab.edit() as config:
        config["network"] = settings(plugin)
        config["ingress"] = {"provider": "nginx", "default_backend": True}
        config["monitoring"] = {"provider": "metrics-server"}
        config["dns"] = {"nodelocal": {"ip_address": "169.254.20.10"}}
        config["services"]["kube-api"] = {"pod_security_configuration": "restricted"}
    applied = set()
    # In the first run, the add-ons that are not urgent wait for a Ready node. The second applies them.
    for _ in range(2):
        result = failed(lab, "up")
        error = result["error"]
        assert (error["code"], error["node"]) == ("image_pull", "n1"), error
        assert error["message"].startswith(f"{plugin}: pod {DAEMONS[plugin]}-")
        assert f"cannot pull {lab.registry}/" in error["message"]
        applied |= {step["action"] for step in result["steps"] if step["status"] == "done"}
    assert {f"apply {name}" for name in (plugin, "ingress", "metrics-server", "node-local-dns")} <= applied
    return lab


@needs_manifests
@pytest.mark.parametrize(("minor", "plugin"), CASES)
def test_a_stuck_pull_is_reported_and_pods_are_scheduled_for_every_role_mix(boot, minor, plugin):
    lab = deploy(boot, minor, plugin)
    steps = lab.kdeploy("plan", "--output=json").json["steps"]
    assert [step for step in steps if step["action"].startswith("apply")] == []
    for other in DAEMONS.keys() - {plugin}:
        apply_beside(lab, other)
    register_role_mixes(lab)
    # Some may have gone to n1 in the moment before it was tainted as not ready.
    lab.kubectl("delete", "pods", "--all-namespaces", "-l", "pod-template-hash", "--force")
    workers = {name for name, roles in MIXES.items() if Role.WORKER in roles}

    def all_placed():
        nodes = placed(lab)
        for name in (*DAEMONS.values(), "node-local-dns"):
            assert nodes.get(name) == set(MIXES), nodes
        assert nodes.get("nginx-ingress-controller") == workers, nodes
        for name in ("metrics-server", "default-http-backend", "coredns"):
            assert set() < nodes.get(name, set()) <= workers, nodes
        return nodes.get("calico-kube-controllers")

    eventually(all_placed, "every pod to be scheduled", 40)
    lab.kubectl("cordon", *workers)
    lab.kubectl("delete", "pods", "-n", "kube-system", "-l", "k8s-app=calico-kube-controllers", "--force")
    eventually(
        lambda: placed(lab).get("calico-kube-controllers"), "its controllers on a node that is no worker", 20
    )


@needs_manifests
@pytest.mark.long
def test_host_paths_mount_after_a_cold_boot_and_remove_clears_what_a_plugin_left(boot):
    lab = deploy(boot, DEFAULT_MINOR, "canal")
    for other in ("calico", "flannel"):
        apply_beside(lab, other)
    lab.stop("n1")
    lab.start("n1")
    found = eventually(lambda: lab.kubectl_json("get", "daemonsets", "--all-namespaces")["items"], "the API")
    wanted = [d for d in found if d["metadata"]["name"] in (*DAEMONS.values(), "node-local-dns")]
    eventually(
        lambda: apply(lab, *(stand_in(lab, daemons) for daemons in wanted)) or True, "the API to take pods"
    )

    def all_succeeded():
        pods = lab.kubectl_json("get", "pods", "--all-namespaces", "-l", "stand-in")["items"]
        assert [pod["status"]["phase"] for pod in pods] == ["Succeeded"] * 4, [pod["status"] for pod in pods]
        return True

    eventually(all_succeeded, "the stand-ins to mount everything", 60)
    assert (
        lab.sh("n1", "test -f /run/xtables.lock && cat /proc/sys/net/bridge/bridge-nf-call-iptables").stdout
        == "1\n"
    )

    with lab.edit() as config:
        config["network"] = settings("calico")
    assert refused(lab, "up")["code"] == "immutable"
    with lab.edit() as config:
        config["network"] = settings("canal")

    lab.sh(
        "n1",
        """set -e
        ip link add flannel.1 type vxlan id 1 dstport 8472; ip link add cali12345 type veth peer name other
        ip route add blackhole 10.42.9.0/24
        iptables -N cali-FORWARD; iptables -A FORWARD -m comment --comment cali:x -j cali-FORWARD
        iptables -t nat -N FLANNEL-POSTRTG; iptables -t nat -A POSTROUTING -j FLANNEL-POSTRTG
        touch /etc/cni/net.d/{10-canal.conflist,calico-kubeconfig,99-mine.conf} /opt/cni/bin/calico""",
    )
    lab.kdeploy("remove", "--yes")
    left = lab.sh(
        "n1", "ip link; ip route; iptables-save; ls /etc/cni/net.d /opt/cni/bin /var/lib /run; true"
    ).stdout
    assert [
        line
        for line in left.lower().splitlines()
        if any(w in line for w in ("cali", "canal", "flannel", "10.42"))
    ] == []
    assert "99-mine.conf" in left


@pytest.mark.long
def test_without_a_plugin_the_addons_are_applied_and_pending(boot):
    lab = boot(nodes=1)
    with lab.edit() as config:
        config["network"] = {"plugin": "none"}
        config["monitoring"] = {"provider": "metrics-server"}
    assert sorted(up(lab).json["pending"]) == ["coredns", "metrics-server"]


@pytest.mark.long
def test_a_first_run_that_failed_on_the_networks_image_finishes_once_that_is_corrected(boot):
    lab = boot(nodes=1)
    (lab.directory / "network.yml").write_text(ONE_NODE_NETWORK)
    # Docker drops forwarded packets. flanneld would add this rule, and the script has no iptables.
    lab.sh("n1", "iptables --append FORWARD --source 10.42.0.0/16 --jump ACCEPT")
    with lab.edit() as config:
        config["network"] = {"plugin": "flannel", "manifest": "network.yml"}
    assert failed(lab, "up")["error"]["code"] == "image_pull"
    with lab.edit() as config:
        config["system_images"]["flannel"] = lab.busybox
    assert up(lab).json["pending"] == []
    assert planned(lab) == []
    assert lab.kdeploy("status", "--output=json").json["addons"] == {
        "coredns": "healthy",
        "flannel": "healthy",
    }
    assert [node["joined"] for node in state_of(lab)["nodes"]] == [True]

"""What blocks a takeover, and what the workloads are owed during one.

The stand-in's pods are not in Docker, so what RKE would leave there is planted by hand.
"""

import json
import re
import shlex

import pytest
from ruamel.yaml import YAML

from tests.lab import workloads
from tests.lab.harness import eventually
from tests.lab.workloads import failed, planned, up
from tests.unit.features.airgap.servers import forbidden, mirror_of, new_authority, serving

DATA = "/srv/my db/data"
# Longer than Docker waits, and within the pod's grace period.
SLOW_EXIT = "trap 'sleep 12; echo term >>/out/log; exit' TERM; sleep 3600 & wait"


@pytest.mark.long
def test_blockers_are_cured_as_advised_and_the_workloads_come_through(boot):
    lab, authority = boot(nodes=1, workers=1, as_rke=True), new_authority()
    mirror = mirror_of(lab.registry, lab.directory / "ca.crt", "cache", "puller", "secret")
    with (
        serving(lab.caller_address, mirror) as plain,
        serving(lab.caller_address, forbidden, authority) as private,
    ):
        start_workloads(lab)
        plant_blockers(lab, plain.place, private.place, authority)
        cure(lab, every_blocker_is_named(lab), authority)
        the_report_says_what_moves(lab)
        a_workload_that_does_not_come_back_puts_the_node_back(lab)
        late_data_keeps_rkes_kubelet(lab)
        the_workloads_run_as_before(lab)
        a_pod_pulls_over_http(lab, plain)


def pinned(lab, name, node, replicas=1, **options):
    body = workloads.deployment(lab, name, node)
    selector = {"kubernetes.io/hostname": node}
    body["spec"]["template"]["spec"] = workloads.pod_spec(lab, nodeSelector=selector, **options)
    body["spec"]["replicas"] = replicas
    return body


def host_path(path, **mount):
    return {
        "volumes": [{"name": "host", "hostPath": {"path": path, "type": "DirectoryOrCreate"}}],
        "mounts": [{"name": "host", "mountPath": "/mnt", **mount}],
    }


def start_workloads(lab):
    lab.sh("n2", "mkdir -p /srv/flags /srv/out; touch /srv/flags/ok")
    polite = workloads.pod(lab, "polite", "n2", terminationGracePeriodSeconds=30)
    hook = {"exec": {"command": ["sh", "-c", "echo hook >>/out/log"]}}
    polite["spec"]["containers"][0]["lifecycle"] = {"preStop": hook}
    workloads.apply(
        lab,
        polite,
        workloads.pod(
            lab, "low", "n2", script="exec httpd -f -p 80 -h /etc", securityContext={"runAsUser": 1000}
        ),
        pinned(lab, "stubborn", "n1", tolerations=[{"operator": "Exists"}]),
        pinned(lab, "fragile", "n2", script="test -e /mnt/ok && exec sleep 3600", **host_path("/srv/flags")),
        pinned(lab, "db", "n2", replicas=0, **host_path("/srv/my db", subPath="data")),
    )
    for app in ("low", "stubborn", "fragile"):
        workloads.running_pod(lab, app)
    uid = workloads.running_pod(lab, "polite")["metadata"]["uid"]
    lab.sh(
        "n2",
        f"docker run -d --name k8s_main_polite --network none -v /srv/out:/out -l io.kubernetes.pod.uid={uid} "
        "-l io.kubernetes.container.name=main $(docker inspect -f '{{.Config.Image}}' service-sidekick) "
        f"sh -c {shlex.quote(SLOW_EXIT)}",
    )
    lab.kubectl("create", "configmap", "mine", "--namespace=kube-system")
    with lab.edit() as config:
        config["addons"] = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: mine\n"


def strand(lab, name):
    script = f"mkdir -p '{DATA}' && echo precious >'{DATA}/{name}' && chown 999 '{DATA}/{name}'"
    lab.sh("n2", f"docker exec kubelet sh -c {shlex.quote(script)}")


def plant_blockers(lab, plain, private, authority):
    strand(lab, "early")
    folder = f"/etc/docker/certs.d/{private}"
    lab.sh("n2", f"mkdir -p {folder}; cat >{folder}/corp.crt", input=authority.cert)
    settings = json.loads(lab.sh("n2", "cat /etc/docker/daemon.json || echo {}").stdout)
    settings["insecure-registries"] = [plain]
    lab.sh("n2", "cat >/etc/docker/daemon.json; pkill -HUP -x dockerd", input=json.dumps(settings))
    eventually(lambda: plain in lab.sh("n2", "docker info").stdout, "Docker to read its settings")

    share = {"name": "share", "nfs": {"server": lab.caller_address, "path": "/"}}
    agent = pinned(lab, "cattle-node-agent", "nowhere") | {"kind": "DaemonSet"}
    del agent["spec"]["replicas"]
    ranchers = (agent, pinned(lab, "cattle-cluster-agent", "nowhere", replicas=0))
    for body in ranchers:
        body["metadata"]["namespace"] = "cattle-system"
    lab.kubectl("create", "namespace", "cattle-system")
    workloads.apply(lab, workloads.pod(lab, "sharer", "n2", volumes=[share]), *ranchers)


def every_blocker_is_named(lab):
    before = lab.containers("n1"), lab.containers("n2")
    result = lab.kdeploy("import-rke", "--output=json", check=False)
    assert result.returncode == 3, result.stdout
    blockers = result.json["blockers"]
    signs = ("Rancher provisioned", DATA, "as insecure", "corp.crt", "mount.nfs")
    assert len(blockers) == len(signs), blockers
    assert all(sign in blocker["message"] for sign, blocker in zip(signs, blockers, strict=True)), blockers
    assert result.json["workloads"]
    assert not (lab.directory / "cluster.kdstate").exists()
    assert (lab.containers("n1"), lab.containers("n2")) == before
    return [re.findall("`(.+?)`", blocker["remedy"]) for blocker in blockers]


def cure(lab, advice, authority):
    rancher, data, insecure, trusted, _ = advice
    lab.kubectl(*shlex.split(rancher[0])[1:])
    for command in data:
        lab.sh("n2", command)
    (lab.directory / "corp.crt").write_text(authority.cert)
    with lab.edit() as config:
        for entry, key in (insecure, trusted):
            config[key] += YAML(typ="safe").load(entry)
    lab.kdeploy("import-rke", "--dry-run", "--skip-check=mount-helpers")
    lab.kubectl("delete", "pod", "sharer", "--force")


def the_report_says_what_moves(lab):
    moves = lab.kdeploy("import-rke", "--output=json").json["workloads"]
    effects = {(move["node"], move["workload"]): move["effect"] for move in moves}
    assert effects["n2", "Pod default/low"] == "restarts"
    assert effects["n2", "Deployment default/fragile"] == "moves"
    assert "what it keeps in /srv/flags stays on this node" in lab.kdeploy("import-rke", "--dry-run").stdout

    strand(lab, "since")
    assert DATA in workloads.refused(lab, "up")["message"]
    lab.sh("n2", f"docker exec kubelet rm -r '{DATA}'")


def a_workload_that_does_not_come_back_puts_the_node_back(lab):
    lab.sh("n2", "rm /srv/flags/ok")
    text = lab.config_path.read_text()
    with lab.edit() as config:
        config["timeouts"] = {**config.get("timeouts", {}), "addons": 60}
    error = failed(lab, "up")["error"]
    lab.config_path.write_text(text)
    assert error["node"] == "n2", error
    assert "Deployment default/fragile has 0 of 1 pods ready" in error["message"], error
    assert "back as RKE had it" in error["message"], error
    assert lab.sh("n2", "cat /srv/out/log").stdout.split() == ["hook", "term"]

    lab.sh("n2", "touch /srv/flags/ok")
    lab.kubectl("delete", "pod", "-l", "app=fragile")
    workloads.running_pod(lab, "fragile")


def late_data_keeps_rkes_kubelet(lab):
    strand(lab, "late")
    assert "the container rke-old-kubelet is kept" in up(lab).stderr
    assert planned(lab) == []
    assert lab.sh("n2", f"docker cp 'rke-old-kubelet:{DATA}/late' - | tar -xO").stdout == "precious\n"
    assert not [name for name in lab.containers("n1") if name.startswith("rke-")]


def the_workloads_run_as_before(lab):
    lab.kubectl("scale", "deployment/db", "--replicas=1")
    db = workloads.running_pod(lab, "db")["metadata"]["name"]
    assert lab.kubectl(
        "exec", db, "--", "sh", "-c", "cat /mnt/early; stat -c %u /mnt/early"
    ).stdout.split() == [
        "precious",
        "999",
    ]
    address = workloads.running_pod(lab, "low")["status"]["podIP"]
    assert workloads.fetch_from(lab, db, f"http://{address}/hostname") == "low"
    copies = lab.kubectl_json("get", "configmaps", "-A", "--field-selector=metadata.name=mine")["items"]
    assert [copy["metadata"]["namespace"] for copy in copies] == ["kube-system"]
    for port in (10257, 10259):
        assert lab.sh("n2", f"curl -sk https://{lab.address('n1')}:{port}/healthz").stdout == "ok"


def a_pod_pulls_over_http(lab, plain):
    login = ("--docker-username=puller", "--docker-password=secret", f"--docker-server={plain.place}")
    lab.kubectl("create", "secret", "docker-registry", "login", *login)
    body = workloads.pod(lab, "pulled", "n2", imagePullSecrets=[{"name": "login"}])
    body["spec"]["containers"][0]["image"] = lab.busybox.replace(lab.registry, f"{plain.place}/cache")
    workloads.apply(lab, body)
    workloads.running_pod(lab, "pulled")
    assert any("/cache/library/busybox/manifests" in path for _, _, path in plain.requests)

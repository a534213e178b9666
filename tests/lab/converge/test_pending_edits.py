"""With edits pending in cluster.yml, each command but `up` does its own job and nothing else."""

import json

import typer

from kdeploy.cli.app import app
from tests.lab.harness import KDEPLOY, run
from tests.lab.workloads import refused, state_of, up

# They read edits on purpose, or concern no cluster.
READ_THE_FILE = {
    *("up", "plan", "validate", "check", "prepare", "import-rke", "cert generate-csr", "images"),
    *("init", "config", "schema", "versions", "completion", "lab"),
}
NOTHING, EVERYTHING = (), ("",)
# Each command's arguments, and the containers that it may restart, by how their "node/name" starts or ends.
COMMANDS = {
    "status": ((), NOTHING),
    "version": ((), NOTHING),
    "verify": ((), NOTHING),
    "support-bundle": ((), NOTHING),
    "logs": (("n1", "kubelet", "--tail=1"), NOTHING),
    "exec": (("--", "true"), NOTHING),
    "tunnel": (("--", "true"), NOTHING),
    "history": ((), NOTHING),
    "history show": (("1",), NOTHING),
    "history diff": (("1",), NOTHING),
    "cert list": ((), NOTHING),
    "kubeconfig": (("--merge", "--file=merged-kubeconfig"), NOTHING),
    "util get-kubeconfig": ((), NOTHING),
    "util get-state-file": ((), NOTHING),
    "state recover": ((), NOTHING),
    "state unlock": ((), NOTHING),
    "state passphrase": (("--drop",), NOTHING),
    "trust": (("n2",), NOTHING),
    "etcd status": ((), NOTHING),
    "etcd defrag": ((), NOTHING),
    "etcd move-data": (("/srv/etcd",), ("n1/etcd", "n1/kube-controller-manager", "n1/kube-scheduler")),
    "etcd snapshot-save": (("--name=kept",), NOTHING),
    "etcd snapshot-list": ((), NOTHING),
    "etcd snapshot-download": (("--name=kept",), NOTHING),
    "drain": (("n2",), NOTHING),
    "uncordon": (("n2",), NOTHING),
    "restart": (("kube-proxy", "--limit=n2"), ("n2/kube-proxy",)),
    "reboot": (("n2", "--no-drain", "--yes"), ("n2/",)),
    "cert rotate": (("--service=kubelet",), ("/kubelet",)),
    "encrypt rotate-key": ((), ("n1/kube-apiserver", "n1/kube-controller-manager", "n1/kube-scheduler")),
    "remove-node": (("n2", "--yes"), ("n2/",)),
    "etcd snapshot-restore": (("--name=kept",), EVERYTHING),
}
# They do not fit the table. The test runs the first three too, and provisioning/test_layers.py the others.
APART = {"etcd recover", "remove", "reset-host", "add-node", "replace-node"}
TOKENS = "/etc/kubernetes/tokens.csv"
MANIFEST = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "included"}}


def commands(group, prefix=""):
    for name, command in group.commands.items():
        inner = getattr(command, "commands", None)
        if not inner or command.invoke_without_command or name in READ_THE_FILE:
            yield prefix + name
        if inner and name not in READ_THE_FILE:
            yield from commands(command, f"{name} ")


def test_every_command_is_classified():
    assert set(commands(typer.main.get_command(app))) == READ_THE_FILE | COMMANDS.keys() | APART


def running(lab):
    return {
        f"{node}/{name}": started
        for node in ("n1", "n2")
        for name, started in lab.containers(node).items()
        if not name.startswith("kdeploy-")
    }


def what_the_edits_would_change(lab):
    flags = lab.sh("n1", "docker inspect --format '{{.Args}}' kube-apiserver kube-scheduler").stdout
    objects = lab.kubectl("get", "configmap", "included", "inline", "--output=name").stdout
    return flags, objects, lab.sh("n1", f"cat {TOKENS}").stdout


def test_only_up_applies_edits(boot):
    lab = boot(nodes=1, workers=1)
    manifest, tokens = lab.directory / "included.json", lab.directory / "tokens.csv"
    manifest.write_text(json.dumps(MANIFEST))
    tokens.write_text("first,robot,1\n")
    with lab.edit() as config:
        config["addons"] = json.dumps(MANIFEST | {"metadata": {"name": "inline"}})
        config["addons_include"] = [manifest.name]
        config["files"] = [{"path": TOKENS, "content": {"file": tokens.name}}]
        config.setdefault("services", {})["kube-api"] = {"extra_args": {"token-auth-file": TOKENS}}
    up(lab)
    applied = what_the_edits_would_change(lab)

    with lab.edit() as config:
        config["addon"] = config.pop("addons")
        config["services"]["scheduler"] = {"extra_args": {"v": "4"}}
    manifest.write_text("")
    tokens.write_text("second,robot,1\n")
    assert refused(lab, "up")["code"] == "near_miss"
    assert refused(lab, "etcd", "recover", "--from=n1")["code"] == "has_quorum"

    before = running(lab)
    for command, (arguments, may_restart) in COMMANDS.items():
        result = lab.kdeploy(*command.split(), *arguments)
        after = running(lab)
        restarted = {name for name in {*before, *after} if before.get(name) != after.get(name)}
        unexpected = [n for n in restarted if not (n.startswith(may_restart) or n.endswith(may_restart))]
        assert unexpected == [] and bool(restarted) == bool(may_restart), command
        assert what_the_edits_would_change(lab) == applied, command
        if command in ("remove-node", "etcd snapshot-restore"):
            assert "run `kdeploy up` afterwards" in result.stderr
        before = after

    assert lab.kdeploy("reset-host", lab.address("n2"), "--output=json").json["steps"] == []
    revisions = lab.kdeploy("history", "--output=json").json["revisions"]
    assert [(r["command"], r["finished"]) for r in revisions] == [("up", True), ("remove-node", True)]
    assert "first,robot" not in json.dumps(state_of(lab))

    shown = run(["sh", "-c", '"$@" history show 2 >cluster.yml', "sh", *KDEPLOY], cwd=lab.directory)
    assert manifest.name in shown.stderr and tokens.name in shown.stderr
    manifest.write_text(json.dumps(MANIFEST))
    tokens.write_text("first,robot,1\n")
    # All that is left is what follows the number of nodes.
    assert {step["action"] for step in up(lab).json["steps"]} <= {"apply coredns"}
    assert up(lab).json["steps"] == []
    assert running(lab) == before and what_the_edits_would_change(lab) == applied
    assert len(lab.kdeploy("history", "--output=json").json["revisions"]) == 2

    with lab.edit() as config:
        config["network"] = {"plugin": "no such plugin"}
    lab.kdeploy("remove", "--yes")
    assert running(lab) == {}

"""From OpenTofu's list of machines that are still booting to a cluster, and through changes, with one command."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from kdeploy.lab import conda
from tests import CHECKOUT
from tests.lab import workloads as w
from tests.lab.harness import eventually, run

pytestmark = pytest.mark.long

UP = ("--prepare", "--system-packages", "--wait-for-hosts", "8m", "--yes")


def write_with_tofu(lab, control_plane, workers):
    """Apply the example's main.tf to these hosts, by node name, and save its outputs."""
    folder, tofu = lab.directory / "tofu", conda.opentofu(print)
    folder.mkdir(exist_ok=True)
    shutil.copy(CHECKOUT / "inventories/layered/prod/main.tf", folder)
    groups = {"control_plane": control_plane, "workers": workers}
    variables = {
        key: {name: lab.address(host) for name, host in hosts.items()} for key, hosts in groups.items()
    }
    (folder / "terraform.tfvars.json").write_text(json.dumps(variables))
    run([tofu, "apply", "-auto-approve"], cwd=folder, env={"HOME": str(folder)})
    printed = run([tofu, "output", "-json"], cwd=folder, env={"HOME": str(folder)}).stdout
    (lab.directory / "machines.json").write_text(printed)


def test_five_bare_hosts_boot_one_after_another_and_follow_their_list(boot):
    lab = boot(nodes=1, bare=6)
    for name in ("n1", "n2", "n3", "n4", "n5", "n6", "n7"):
        lab.stop(name)
    with lab.edit() as config:
        del config["nodes"]
        config.update(
            node_defaults={"user": lab.sudo_user}, nodes_from=[{"path": "machines.json", "output": "nodes"}]
        )
    control_plane = {"c1": "n2", "c2": "n3", "c3": "n4"}
    write_with_tofu(lab, control_plane, {"w1": "n5", "w2": "n6"})

    with ThreadPoolExecutor(1) as background, lab.spawn("up", *UP) as up:
        try:
            for name, host in (("c2", "n3"), ("w1", "n5"), ("c1", "n2"), ("c3", "n4")):
                w.read_until(up, "waiting for sshd")
                print(f"{name} boots")
                lab.start(host)
            output = background.submit(up.communicate)
            eventually(lambda: w.ready_nodes(lab) == ["c1", "c2", "c3", "w1"], "a cluster without w2", 400)
            lab.start("n6")
            print(*output.result(timeout=400))
        finally:
            up.kill()
    assert up.returncode == 0 and w.ready_nodes(lab) == ["c1", "c2", "c3", "w1", "w2"]
    assert w.verified(lab)
    w.write_data(lab)

    # w3 is added and has yet to boot, w1 is deleted, and c3 becomes a worker.
    del control_plane["c3"]
    write_with_tofu(lab, control_plane, {"c3": "n4", "w2": "n6", "w3": "n7"})
    with lab.spawn("up", *UP) as up:
        try:
            w.read_until(up, "w3: waiting for sshd")
            lab.start("n7")
            print(*up.communicate(timeout=500))
        finally:
            up.kill()
    assert up.returncode == 0 and w.ready_nodes(lab) == w.node_names(lab) == ["c1", "c2", "c3", "w2", "w3"]
    assert w.etcd_members(lab, "n2") == ["etcd-c1", "etcd-c2"] and lab.containers("n5") == {}
    assert w.has_data(lab) and w.verified(lab)

    # The same machines, from a spreadsheet and in another order, are no change.
    machines = json.loads((lab.directory / "machines.json").read_text())["nodes"]["value"]
    rows = (
        f"{machine['address']};{machine['name']};{', '.join(machine['role'])}"
        for machine in reversed(machines)
    )
    (lab.directory / "machines.csv").write_bytes(
        "\r\n".join(["IP Address;Name;Roles", *rows]).encode("utf-8-sig")
    )
    with lab.edit() as config:
        config["nodes_from"] = ["machines.csv"]
    assert w.changes_in(w.up(lab, *UP).json["steps"]) == []

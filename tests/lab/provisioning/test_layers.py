"""Three clusters on one base file, and the commands that edit their nodes."""

import pytest
import yaml

from kdeploy import Cluster
from tests.lab import workloads as w
from tests.lab.sharing import shared_lab

CLUSTERS = ("dev", "stage", "prod")
ALL_ROLES = "[controlplane, etcd, worker]"


def kdeploy(lab, cluster, *words, **options):
    return lab.kdeploy(*words, f"--config={cluster}/cluster.yml", "--output=json", **options)


def steps_of(lab, cluster):
    return kdeploy(lab, cluster, "plan").json["steps"]


def nodes_of(lab, cluster):
    kubeconfig = lab.directory / cluster / "kube_config_cluster.yml"
    nodes = lab.kubectl_json("get", "nodes", f"--kubeconfig={kubeconfig}")["items"]
    return {node["metadata"]["name"]: node for node in nodes}


def texts(lab):
    paths = [
        lab.directory / "base.yml",
        *lab.directory.glob("*/cluster.yml"),
        *lab.directory.glob("*/machines.*"),
    ]
    return {str(path.relative_to(lab.directory)): path.read_bytes() for path in paths}


@shared_lab
def lab(boot):
    """dev lists its node itself, stage in a file that it includes, and prod in a table. n4 and n5 are spare."""
    lab = boot(nodes=1, spare=4)
    base = yaml.safe_load(lab.config_path.read_text())
    del base["nodes"]
    base |= {"node_defaults": {"user": lab.user}, "pools": {"batch": {"labels": {"kind": "batch"}}}}
    files = {
        "base.yml": yaml.safe_dump(base | {"ssh_key_path": lab.ssh_key.name}),
        "dev/cluster.yml": f"include: [../base.yml]\nnodes: [{{address: {lab.address('n1')}, role: {ALL_ROLES}}}]\n",
        "stage/cluster.yml": "include: [../base.yml, machines.yml]\n",
        "stage/machines.yml": "nodes:\r\n  # rack 2\r\n  - hostname_override: s1\r\n"
        f"    address: {lab.address('n2')}\r\n    role: {ALL_ROLES}\r\n# the end\r\n",
        "prod/cluster.yml": "include: [../base.yml]\nnodes_from: [machines.csv]\n",
        "prod/machines.csv": f"Name;IP;Roles\r\np1;{lab.address('n3')};controlplane, etcd, worker\r\n",
    }
    for name, text in files.items():
        (lab.directory / name).parent.mkdir(exist_ok=True)
        (lab.directory / name).write_bytes(text.encode())
    for cluster in CLUSTERS:
        kdeploy(lab, cluster, "up")
    return lab


def test_a_change_in_the_base_shows_in_each_plan_and_waits_while_nodes_come_and_go(lab):
    base, before = lab.directory / "base.yml", texts(lab)
    base.write_text(base.read_text().replace("fail-swap-on:", "max-pods: '77'\n      fail-swap-on:"))
    pending = texts(lab)
    for cluster in CLUSTERS:
        assert any(
            "77" in str(change["new"]) for step in steps_of(lab, cluster) for change in step["changes"]
        )

    first, add = lab.containers("n2"), ("add-node", lab.address("n4"), "--name", "s2", "--pool", "batch")
    kdeploy(lab, "stage", *add)
    entry = f"  - hostname_override: s2\r\n    address: {lab.address('n4')}\r\n"
    entry += "    role: [worker]\r\n    pool: batch\r\n"
    listed = pending["stage/machines.yml"].replace(b"# the end", f"{entry}# the end".encode())
    assert texts(lab) == pending | {"stage/machines.yml": listed}
    added = nodes_of(lab, "stage")["s2"]
    assert (added["metadata"]["labels"]["kind"], added["status"]["capacity"]["pods"]) == ("batch", "110")
    assert kdeploy(lab, "stage", *add).json["steps"] == []

    kdeploy(lab, "stage", "replace-node", "s2", lab.address("n5"))
    listed = listed.replace(lab.address("n4").encode(), lab.address("n5").encode())
    assert texts(lab) == pending | {"stage/machines.yml": listed}
    assert nodes_of(lab, "stage")["s2"]["metadata"]["labels"]["kind"] == "batch"
    assert lab.containers("n4") == {} and "kubelet" in lab.containers("n5") and lab.containers("n2") == first

    base.write_bytes(before["base.yml"])
    assert steps_of(lab, "stage") == []
    kdeploy(lab, "stage", "remove-node", "s2")
    assert texts(lab) == before and list(nodes_of(lab, "stage")) == ["s1"]


def test_a_list_that_is_cut_short_removes_no_node_and_commands_say_what_to_change_in_it(lab):
    table = lab.directory / "prod/machines.csv"
    short = table.read_bytes()
    table.write_bytes(whole := short + f"p2;{lab.address('n4')};worker\r\n".encode())
    before = texts(lab)
    kdeploy(lab, "prod", "add-node", lab.address("n4"))
    assert texts(lab) == before

    for content, exit_code in ((short, 3), (whole[:-12], 2), (b"", 2)):
        table.write_bytes(content)
        refused = kdeploy(lab, "prod", "up", check=False)
        assert refused.returncode == exit_code and refused.json["steps"] == []
    table.write_bytes(whole)
    assert list(nodes_of(lab, "prod")) == ["p1", "p2"]

    assert "prod/machines.csv:3 still lists p2" in kdeploy(lab, "prod", "remove-node", "p2").stderr
    assert texts(lab) == before
    table.write_bytes(short)
    assert steps_of(lab, "prod") == []


@pytest.mark.spoils
def test_a_pipe_and_a_mapping_set_no_trap_for_the_next_run(lab):
    path, elsewhere = lab.directory / "dev/cluster.yml", lab.directory / "kept/dev.kdstate"
    elsewhere.parent.mkdir()
    path.with_suffix(".kdstate").rename(elsewhere)
    piped = lab.kdeploy(
        "up", "--config", "-", "--state", elsewhere, "-o", "json", input=path.read_text(), cwd=path.parent
    )
    assert piped.json["steps"] == [] and piped.json["kubeconfig"] == str(
        elsewhere.with_name("kube_config_dev.yml")
    )

    settings = yaml.safe_load(path.read_text())
    settings["nodes"][0]["labels"] = {"from": "script"}
    Cluster(path, config=settings, state=elsewhere).up()
    error = w.refused(lab, "up", "--config", path, "--state", elsewhere)
    assert error["code"] == "config_stale" and "labels.from" in error["message"]

    path.unlink()
    on_dev = ("--config", path, "--state", elsewhere)
    assert lab.kdeploy("etcd", "status", *on_dev, "-o", "json").json["healthy"]
    path.write_text(lab.kdeploy(*w.remedy_in(error["remedy"]), *on_dev).stdout)
    assert w.changes_in(w.up(lab, *on_dev).json["steps"]) == []
    path.write_text(path.read_text().replace("from: script", "from: file"))
    w.up(lab, *on_dev)
    assert [node["metadata"]["labels"]["from"] for node in nodes_of(lab, "dev").values()] == ["file"]

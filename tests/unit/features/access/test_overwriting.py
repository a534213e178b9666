"""No command overwrites a file that kdeploy did not make."""

import io
import json
import os
import tarfile
from pathlib import Path

import pytest
import yaml

from kdeploy import InputError
from kdeploy.clients.snapshots import archive, sealing
from kdeploy.features.backups.local_copy import SNAPSHOT_FILE
from kdeploy.features.converge import saved_plan
from kdeploy.features.converge.kubeconfig import ClusterAccess, delete_kubeconfig, refresh_kubeconfig
from kdeploy.features.converge.saved_plan import PLAN_FILE
from kdeploy.support.output_files import OutputKind
from tests.unit.features.access.helpers import OTHERS, cluster_in, loaded, put, replace_ca

# Each ends in the flag that names its file, and refuses before it needs a host or a registry.
WRITERS = [
    "kubeconfig --file",
    "util get-kubeconfig --user=ada --file",
    "tunnel --kubeconfig",
    "plan --out",
    "images save",
    "support-bundle",
    "etcd snapshot-save --yes --download",
    "init --node=a --yes --config",
]


def tar_of(*names):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as members:
        for name in names:
            members.addfile(tarfile.TarInfo(name))
    return packed.getvalue()


def unmarked(operator, **cluster):
    """The kubeconfig as RKE writes it."""
    config = yaml.safe_load(operator.cluster.kubeconfig())
    del config["clusters"][0]["cluster"]["extensions"]
    config["clusters"][0]["cluster"] |= {"api-version": "v1", **cluster}
    return yaml.safe_dump(config)


def refresh(operator):
    session = operator.session()
    return refresh_kubeconfig(session, ClusterAccess.of(session.config, session.store.state, bool))


@pytest.mark.parametrize("command", WRITERS)
def test_another_file_is_refused(run, operator, command):
    state = operator.files.state.read_bytes()
    for content in (OTHERS.encode(), b'{"marks": 1}', b"\xff\xfe\0", tar_of("manifest.json"), state):
        result = run(*command.split(), put(Path("mine"), content), "--output=json")
        assert (result.exit_code, json.loads(result.stdout)["error"]["code"]) == (2, "exists")
        assert Path("mine").read_bytes() == content


@pytest.mark.parametrize("command", [*WRITERS[2:], "etcd snapshot-download --name=a --to"])
def test_a_dash_and_a_pipe_are_no_files(run, command):
    os.mkfifo("pipe")
    assert "standard output" in run(*command.split(), "-").stderr and not Path("-").exists()
    assert "not a regular file" in run(*command.split(), "pipe").stderr and Path("pipe").is_fifo()


def test_a_file_that_appears_during_the_work_stays(tmp_path):
    with pytest.raises(InputError, match="exists"), OutputKind("a report").open(tmp_path / "a"):
        (tmp_path / "a").write_text("mine")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_earlier_plan_or_snapshot_and_an_empty_file_are_replaced(operator):
    path = put(Path("out"), "")
    saved_plan.write(path, operator.plan_up(), (), (), None)
    assert PLAN_FILE.may_replace(path) and not SNAPSHOT_FILE.may_replace(path)
    plain = tar_of(archive.MANIFEST, archive.STATE, archive.DATABASE)
    for content in (plain, b"".join(sealing.seal(io.BytesIO(plain), "word"))):
        assert SNAPSHOT_FILE.may_replace(put(path, content)) and not PLAN_FILE.may_replace(path)


def test_a_signing_request_replaces_only_an_earlier_one(operator):
    first, second, *_ = (request.path for request in operator.cluster.generate_csrs())
    first.with_name(first.name.replace("-csr", "-key")).unlink()
    operator.cluster.generate_csrs()
    first.write_bytes(second.read_bytes())
    with pytest.raises(InputError, match="not an earlier request"):
        operator.cluster.generate_csrs()
    assert first.read_bytes() == second.read_bytes()


def test_its_own_kubeconfig_is_replaced_after_an_edit_and_a_new_ca(operator):
    path = operator.cluster.get_kubeconfig("ada", path="own")
    edited = loaded(path)
    edited["clusters"][0]["cluster"]["server"] = "https://elsewhere.example"
    put(path, yaml.safe_dump(edited))
    replace_ca(operator)
    assert operator.cluster.get_kubeconfig(path=path).read_text() == operator.cluster.kubeconfig()


@pytest.mark.parametrize(
    "differing", [{"server": "https://b.example"}, {"certificate-authority-data": "b2xk"}]
)
def test_rkes_kubeconfig_is_known_by_its_ca_or_its_address(operator, differing):
    put(operator.files.kubeconfig, unmarked(operator, **differing))
    assert refresh(operator).read_text() == operator.cluster.kubeconfig()


def test_a_kubeconfig_of_another_cluster_called_local_is_kept(operator, tmp_path):
    other = cluster_in(tmp_path / "second", endpoint="second.example")
    for text in (other.cluster.kubeconfig(), unmarked(other)):
        with pytest.raises(InputError, match="exists"):
            operator.cluster.get_kubeconfig(path=put(tmp_path / "config", text))


def test_beside_the_cluster_file_an_earlier_clusters_is_replaced_but_not_through_a_link(operator, tmp_path):
    other, path = cluster_in(tmp_path / "second", endpoint="second.example"), operator.files.kubeconfig
    path.symlink_to(other.cluster.get_kubeconfig())
    assert refresh(operator) is None and path.read_text() == other.cluster.kubeconfig()
    path.unlink()
    put(path, other.cluster.kubeconfig())
    assert refresh(operator).read_text() == operator.cluster.kubeconfig()


def test_up_and_remove_keep_a_kubeconfig_that_has_gained_other_entries(operator, tmp_path):
    path = refresh(operator)
    delete_kubeconfig(operator.session())
    assert not path.exists()
    cluster_in(tmp_path / "second").cluster.merge_kubeconfig(path=refresh(operator))
    before = path.read_text()
    assert refresh(operator) is None and "no kubeconfig was written" in operator.notices[-1]
    delete_kubeconfig(operator.session())
    assert path.read_text() == before

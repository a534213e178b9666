"""Snapshots and restores."""

import base64
import json
import os
import shlex
import shutil
import tarfile
import zipfile

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

from kdeploy.pki.certificates import new_key
from tests.lab import faults, s3_server, workloads
from tests.lab.backups import bucket
from tests.lab.converge.test_upgrades import for_now
from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import etcd_members, has_data, planned, read_until, ready_nodes, refused, state_of

SNAPSHOTS = "/var/lib/etcd-snapshots"
PASSPHRASE = {"KDEPLOY_STATE_PASSPHRASE": "correct horse"}


@shared_lab
def lab(boot):
    lab = boot(nodes=3)
    with lab.edit() as config:
        config["timeouts"] = {"ssh": 5}
        config["services"]["etcd"] = {"creation": "12h"}
    lab.kdeploy("up")
    workloads.write_data(lab)
    workloads.apply(lab, workloads.pod(lab, "client", "n1"))
    return lab


def split_cluster(boot):
    lab = boot(nodes=2)
    workloads.set_nodes(lab, n1="e", n2="cw")
    lab.kdeploy("up", env=PASSPHRASE)
    workloads.write_data(lab)
    return lab


@pytest.fixture
def s3(lab, tmp_path_factory):
    with s3_server.running(tmp_path_factory.mktemp("s3"), lab.caller_address) as server:
        yield server


def save(lab, name, *args, **options):
    return lab.kdeploy("etcd", "snapshot-save", "--name", name, "--output=json", *args, **options)


def restore(lab, *args, **options):
    result = lab.kdeploy("etcd", "snapshot-restore", "--output=json", *args, check=False, **options)
    print(result.stderr)
    assert result.returncode == 0
    return result


def listed(lab, *args):
    result = lab.kdeploy("etcd", "snapshot-list", "--output=json", *args, env=PASSPHRASE)
    return {snapshot["name"]: snapshot for snapshot in result.json["snapshots"]}


def recurring_on(lab, node):
    return [name for name in lab.sh(node, f"ls {SNAPSHOTS}").stdout.split() if name.startswith("recurring-")]


def revision(lab):
    return int(lab.kubectl("get", "--raw=/api/v1/namespaces?limit=1").json["metadata"]["resourceVersion"])


def exists(lab, *what):
    return bool(lab.kubectl("get", *what, "--ignore-not-found", "--output=name").stdout)


def destroy_state(lab):
    for path in lab.directory.glob("*cluster.*"):
        if path != lab.config_path:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def test_a_snapshot_is_kept_on_every_host_in_s3_and_here(lab, s3, tmp_path):
    assert refused(lab, "etcd", "snapshot-save", *s3.flags)["code"] == "s3_unencrypted"
    with for_now(lab):
        with lab.edit() as config:
            config["services"]["etcd"] = {"backup_config": {"s3backupconfig": s3.settings}}
        assert "unencrypted: true" in refused(lab, "up")["remedy"]
        with lab.edit() as config:
            config["services"]["etcd"]["backup_config"]["s3backupconfig"]["unencrypted"] = True
        result = save(lab, "first:1", "--download", tmp_path, *s3.flags)
    assert result.json["snapshot"]["places"] == ["n1", "n2", "n3", "s3"]
    file = tmp_path / "first:1.tar.gz"
    assert file.stat().st_mode & 0o777 == 0o600
    assert s3.read(file.name) == file.read_bytes()
    with tarfile.open(file) as archive:
        assert json.load(archive.extractfile("cluster.kdstate"))["state"] == state_of(lab)
        assert (
            json.load(archive.extractfile("manifest.json"))["kubernetes"]
            == state_of(lab)["kubernetes_version"]
        )
    copies = {
        lab.sh(node, f"cd {SNAPSHOTS}; stat -c %a first*; sha256sum first*").stdout for node in lab.hosts
    }
    assert len(copies) == 1 and copies.pop().startswith("600\n")
    assert listed(lab)["first:1"]["places"] == ["n1", "n2", "n3"]
    assert list(listed(lab, *s3.flags)) == ["first:1"]
    assert refused(lab, "etcd", "snapshot-save", "--name", "first:1")["code"] == "snapshot_exists"


def test_a_truncated_snapshot_is_refused_and_nothing_stops(lab):
    save(lab, "cut")
    for node in lab.hosts:
        lab.sh(node, f"truncate -s -200 {SNAPSHOTS}/cut.tar.gz")
    before = {node: lab.containers(node) for node in lab.hosts}, state_of(lab)
    assert refused(lab, "etcd", "snapshot-restore", "--name", "cut")["code"] == "snapshot_damaged"
    assert ({node: lab.containers(node) for node in lab.hosts}, state_of(lab)) == before
    assert has_data(lab)


def test_a_deleted_namespace_returns(lab):
    lab.kubectl("create", "namespace", "shop")
    lab.kubectl("-n", "shop", "create", "secret", "generic", "till", "--from-literal=sum=42")
    client = workloads.running_pod(lab, "client")["status"]["containerStatuses"][0]["containerID"]
    save(lab, "with-shop")
    lab.sh("n3", f"truncate -s -200 {SNAPSHOTS}/with-shop.tar.gz")
    lab.kubectl("delete", "namespace", "shop")
    lab.kubectl("create", "configmap", "later")
    seen, etcd_cluster = revision(lab), state_of(lab)["etcd_cluster_id"]

    assert "trying the copy of with-shop" in restore(lab, "--name", "with-shop").stderr
    assert lab.kubectl("-n", "shop", "get", "secret", "till", "--template={{.data.sum}}").stdout == "NDI="
    assert not exists(lab, "configmap", "later")
    assert revision(lab) > seen and state_of(lab)["etcd_cluster_id"] != etcd_cluster
    assert etcd_members(lab, "n2") == ["etcd-n1", "etcd-n2", "etcd-n3"]
    for node in lab.hosts:
        lab.sh(node, "ls /var/lib/etcd-before-restore-*/member/snap/db && test ! -e /var/lib/etcd/restoring")
    assert workloads.running_pod(lab, "client")["status"]["containerStatuses"][0]["containerID"] == client
    eventually(
        lambda: lab.kubectl("exec", "client", "--", "nslookup", "kubernetes.default.svc.cluster.local"),
        "DNS",
        15,
    )
    assert planned(lab) == []


@pytest.mark.long
def test_a_killed_restore_finishes_when_run_again(lab):
    save(lab, "for-kill")
    lab.kubectl("delete", "secret", "precious")
    for moment in ("stop .*kube-apiserver", "restore etcd", "start kube-apiserver", "start kubelet"):
        process = lab.spawn("etcd", "snapshot-restore", "--name", "for-kill", "--lock-timeout", "60")
        try:
            read_until(process, moment)
        finally:
            process.kill()
            process.communicate()
        assert "snapshot-restore" in refused(lab, "plan")["message"]
    steps = restore(lab, "--name", "for-kill", "--lock-timeout", "60").json["steps"]
    assert "restore etcd" not in [step["action"] for step in steps]
    assert has_data(lab) and ready_nodes(lab) == ["n1", "n2", "n3"]
    assert planned(lab) == []


@pytest.mark.long
def test_another_file_of_the_same_name_is_not_taken_for_the_unfinished_one(lab, tmp_path):
    for day in ("mon", "tue"):
        lab.kubectl("create", "configmap", day)
        (tmp_path / day).mkdir()
        save(lab, day, "--download", tmp_path)
        (tmp_path / f"{day}.tar.gz").rename(tmp_path / day / "etcd.tar.gz")
    process = lab.spawn("etcd", "snapshot-restore", "--file", tmp_path / "mon/etcd.tar.gz")
    try:
        read_until(process, "start kube-apiserver")
    finally:
        process.kill()
        process.communicate()
    restore(lab, "--file", tmp_path / "tue/etcd.tar.gz")
    assert exists(lab, "configmap", "tue")


@pytest.mark.long
def test_data_returns_after_two_of_three_hosts_are_destroyed(lab):
    save(lab, "three")
    lab.kubectl("delete", "secret", "precious")
    lab.rebuild("n2")
    lab.stop("n3")
    lab.kdeploy("trust", "n2")
    assert restore(lab, "--name", "three").json["failed_nodes"] == ["n3"]
    assert has_data(lab) and etcd_members(lab, "n1") == ["etcd-n1", "etcd-n2"]

    # The third comes back with the old data, and is made to join the new cluster.
    lab.start("n3")
    lab.kdeploy("up")
    assert etcd_members(lab, "n3") == ["etcd-n1", "etcd-n2", "etcd-n3"]
    assert has_data(lab) and ready_nodes(lab) == ["n1", "n2", "n3"]
    assert "before-change" in [snapshot["kind"] for snapshot in listed(lab).values()]


@pytest.mark.long
def test_the_legacy_keys_set_the_timer_and_its_retention(lab):
    with lab.edit() as config:
        config["services"]["etcd"] = {"creation": "2s", "retention": "4s"}
    assert {action for _, action in workloads.changes_in(workloads.up(lab).json["steps"])} == {
        "configure snapshots"
    }
    first = eventually(lambda: recurring_on(lab, "n2"), "a recurring snapshot", 30)[0]
    eventually(lambda: len(names := recurring_on(lab, "n2")) == 2 and first not in names, "pruning", 30)
    with lab.edit() as config:
        config["services"]["etcd"] = {"snapshot": False}
    lab.kdeploy("up")
    assert lab.sh("n2", "systemctl list-units --all --no-legend 'kdeploy-snapshot*'").stdout == ""
    assert recurring_on(lab, "n2") and planned(lab) == []


@pytest.mark.spoils
def test_a_recurring_snapshot_in_s3_outlives_every_host_and_the_state(lab, s3, tmp_path):
    with lab.edit() as config:
        config["services"]["etcd"] = {"backup_config": {"retention": 2, "s3backupconfig": s3.settings}}
    lab.kdeploy("up", env=PASSPHRASE)
    lab.kubectl("create", "configmap", "newest", f"--from-literal=text={bucket.PLANTED}")
    faults.leave_helpers_endpoint(lab, "n1", "kdeploy-snapshot-upload")
    # Time passes quickly on n1: its timer ticks every second, and its snapshots age at once.
    lab.sh(
        "n1",
        "cd /etc/systemd/system; mkdir kdeploy-snapshot.timer.d; "
        r"printf '[Timer]\nOnActiveSec=1\nOnUnitActiveSec=1\n' >kdeploy-snapshot.timer.d/fast.conf; "
        "systemctl daemon-reload; systemctl restart kdeploy-snapshot.timer",
    )

    def uploaded_unlike(earlier):
        names = [name for name in s3.files() if name.startswith("recurring-")]
        journal = lab.sh("n1", "journalctl -n 20 -u kdeploy-snapshot").stdout
        assert names == [f"{name}.enc" for name in recurring_on(lab, "n1")], journal
        return names != earlier and names

    rounds = [eventually(lambda: uploaded_unlike([]), "the first upload", 30)]
    # As 0.1.0 uploaded it. The next upload deletes this readable copy.
    s3.write(rounds[0][0].removesuffix(".enc"), b"readable")
    for _ in range(2):
        lab.sh("n1", f"touch -d '13 hours ago' {SNAPSHOTS}/recurring-*")
        rounds.append(eventually(lambda: uploaded_unlike(rounds[-1]), "the next upload", 30))
    assert len(rounds[2]) == 2 and set(rounds[0]).isdisjoint(rounds[2])
    assert "notes.txt" in s3.files()
    assert s3_server.SECRET_KEY not in lab.sh("n1", "journalctl -u kdeploy-snapshot").stdout
    old_kubeconfig = lab.kubeconfig_path.read_text()
    save(lab, "by-hand", env=PASSPHRASE)
    bucket.require_unreadable(lab, s3, [*rounds[2], "by-hand.tar.gz.enc"], PASSPHRASE, tmp_path)
    assert refused(lab, "state", "passphrase", "--drop", env=PASSPHRASE)["code"] == "s3_unencrypted"

    destroy_state(lab)
    lab.stop("n3")
    for node in ("n1", "n2"):
        lab.rebuild(node)
    workloads.set_nodes(lab, n1="e", n2="cw")
    name = rounds[2][-1].removesuffix(".tar.gz.enc")
    assert listed(lab)[name]["places"] == ["s3"]
    s3.write("cut.tar.gz.enc", s3.read(rounds[2][-1])[:-5000])
    wrong = {"KDEPLOY_STATE_PASSPHRASE": "wrong"}
    assert refused(lab, "etcd", "snapshot-restore", "--name", name, env=wrong)["code"] == "state_passphrase"
    assert (
        refused(lab, "etcd", "snapshot-restore", "--name=cut", env=PASSPHRASE)["code"] == "snapshot_damaged"
    )
    assert not (lab.directory / "cluster.kdstate").exists()
    assert lab.sh("n1", "ls -d /etc/kdeploy /var/lib/etcd", check=False).stdout == ""
    restore(lab, "--name", name, env=PASSPHRASE)
    assert has_data(lab) and exists(lab, "configmap", "newest")
    assert workloads.node_names(lab) == ready_nodes(lab) == ["n1", "n2"]
    assert lab.kubeconfig_path.read_text().partition("users:")[2] == old_kubeconfig.partition("users:")[2]
    assert lab.kdeploy("plan", "--output=json", env=PASSPHRASE).json["steps"] == []

    # A host with only the etcd role has the current state to put in its snapshots.
    lab.sh("n1", "systemctl start kdeploy-snapshot.service")
    carried = lab.sh("n1", f"tar -xOf {SNAPSHOTS}/recurring-* cluster.kdstate").stdout
    assert carried == (lab.directory / "cluster.kdstate").read_text()

    before = listed(lab)
    lab.kdeploy("remove", "--yes", env=PASSPHRASE)
    assert lab.sh("n1", "systemctl list-units --all --no-legend 'kdeploy-*'").stdout == ""
    after = listed(lab)
    [last] = after.keys() - before.keys()
    assert last.startswith("before-remove-") and after.pop(last)["places"] == ["n1"]
    assert after == before and ["n1", "s3"] in [snapshot["places"] for snapshot in before.values()]


@pytest.mark.long
def test_an_rke_zip_is_restored_with_its_encryption_key(boot, tmp_path):
    lab = split_cluster(boot)
    key, vector = os.urandom(16).hex().upper().encode(), os.urandom(16)
    metadata = {"name": "from-rke", "namespace": "default", "uid": "1"}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"sum": "NDI="}}
    padder, cipher = PKCS7(128).padder(), Cipher(algorithms.AES(key), modes.CBC(vector)).encryptor()
    sealed = cipher.update(padder.update(json.dumps(secret).encode()) + padder.finalize())
    stored = base64.b64encode(b"k8s:enc:aescbc:v1:key-rke:" + vector + sealed).decode()
    path = "/registry/secrets/default/from-rke"
    lab.sh("n2", "docker stop kube-apiserver")
    lab.sh("n1", f"echo {stored} | base64 -d | docker exec -i etcd etcdctl put {path}")
    database = lab.sh(
        "n1", f"docker exec etcd etcdctl snapshot save {SNAPSHOTS}/raw >&2 && base64 {SNAPSHOTS}/raw"
    ).stdout
    provider = {"aescbc": {"keys": [{"name": "key-rke", "secret": base64.b64encode(key).decode()}]}}
    current = {
        "rkeConfig": {"kubernetesVersion": "v1.33.1-rancher1-1"},
        "certificatesBundle": {"kube-service-account-token": {"keyPEM": new_key("rsa")}},
        "encryptionConfig": json.dumps(
            {"resources": [{"resources": ["secrets"], "providers": [provider, {"identity": {}}]}]}
        ),
    }
    name = "2025-03-01T10:00:00Z_etcd"
    with zipfile.ZipFile(tmp_path / "rke.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"/backup/{name}", base64.b64decode(database))
        archive.writestr(f"/etc/kubernetes/{name}.rkestate", json.dumps({"currentState": current}))
    lab.sh(
        "n1",
        f"mkdir -p /opt/rke/etcd-snapshots; base64 -d >/opt/rke/etcd-snapshots/{shlex.quote(name)}.zip",
        input=base64.b64encode((tmp_path / "rke.zip").read_bytes()).decode(),
    )

    assert listed(lab)[name]["kind"] == "rke"
    assert refused(lab, "etcd", "snapshot-restore", "--name", name, env=PASSPHRASE)["code"] == "not_confirmed"
    restore(lab, "--name", name, "--yes", env=PASSPHRASE)
    assert lab.kubectl("get", "secret", "from-rke", "--template={{.data.sum}}").stdout == "NDI="
    assert has_data(lab)
    lab.sh("n1", f"docker exec etcd etcdctl get {path} | grep -qa k8s:enc:secretbox")


def peak_megabytes(lab, *args):
    process = lab.spawn("etcd", *args, env=PASSPHRASE)
    progress = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, progress
    print(args[0], usage.ru_maxrss // 1024, "MB\n", progress)
    return usage.ru_maxrss // 1024


@pytest.mark.long
def test_memory_does_not_grow_with_the_snapshot(boot, tmp_path):
    lab = split_cluster(boot)
    s3 = boot.enter_context(s3_server.running(tmp_path, lab.caller_address))
    small = peak_megabytes(lab, "snapshot-save", "--name", "small", *s3.flags)
    put = "head -c 1400000 /dev/urandom | docker exec -i etcd etcdctl put /filler/$0"
    lab.sh("n1", f"seq 150 | xargs -P 3 -n 1 sh -c '{put}'")
    assert peak_megabytes(lab, "snapshot-save", "--name", "large", *s3.flags) < small + 60
    assert listed(lab, *s3.flags)["large"]["size"] > 200e6
    assert "large.tar.gz.enc" in s3.files()
    lab.sh("n1", "docker exec etcd etcdctl del --prefix /filler/")
    assert peak_megabytes(lab, "snapshot-restore", "--name", "large", *s3.flags) < small + 60
    assert (
        len(lab.sh("n1", "docker exec etcd etcdctl get --prefix --keys-only /filler/").stdout.split()) == 150
    )

"""What `up` records, and what it must never record."""

import base64
import json
import random
import stat

import pytest

from kdeploy import Cluster, InputError
from kdeploy.config import read_text
from kdeploy.config.recording import Recording, record
from kdeploy.state import history, kept_secrets
from kdeploy.state.store import writer
from tests.unit.config.helpers import private_key
from tests.unit.features.history.operator import Operator, entry, settings, titles

SSH_KEY, NODE_KEY = private_key(b"planted-passphrase"), private_key()
ENCRYPTION_KEY = base64.b64encode(b"planted-encryption-key-32-bytes!").decode()
SECRET_OBJECT = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: planted-addon}}"


def with_secrets(folder):
    """Settings in which every secret has the word `planted`, or is one of the keys above."""
    (folder / "chart").mkdir(exist_ok=True)
    (folder / "chart/Chart.yaml").write_text("{name: shop, version: 1.0.0}")
    (folder / "source").write_text("planted-source\n")
    custom = {"aescbc": {"keys": [{"name": "k", "secret": ENCRYPTION_KEY}]}}
    values = {
        "replicas": 2,
        "auth": {"password": "planted-value", "username": "shop"},
        "secrets": {"any": ["planted-nested"]},
        "env": [{"name": "API_TOKEN", "value": "planted-variable"}],
        "database": "postgres://shop:planted-dsn@db/shop",
        "odd": {"file": "source"},
    }
    data = settings(
        ssh_key=SSH_KEY,
        ssh_key_passphrase="planted-passphrase",
        ssh_proxy_command="sshpass -p planted-command ssh jump",
        private_registries=[{"url": "r.example.com", "user": "u", "password": "planted-registry"}],
        proxy={"http": "u:planted-proxy@proxy.example.com:3128"},
        authentication={"strategy": "x509|webhook", "webhook": {"config_file": "user: planted-webhook"}},
        load_balancer={
            "addresses": ["198.51.100.0/28"],
            "peers": [{"address": "198.51.100.99", "asn": 1, "my_asn": 2, "password": "planted-bgp"}],
        },
        ingress={"extra_envs": [{"name": "A", "value": "planted-ingress"}]},
        files=[
            {"path": "/etc/a", "content": "planted-flagged", "secret": True},
            {"path": "/etc/b", "content": "planted-private", "mode": "0640"},
            {"path": "/etc/c", "content": NODE_KEY},
            {"path": "/etc/d", "content": {"file": "source"}},
            {"path": "/etc/e", "content": "public text"},
            {"path": "/etc/g", "content": "remote = https://u:planted-url@example.com"},
        ],
        pools={"p": {"files": [{"path": "/etc/f", "content": "planted-pool", "mode": "0600"}]}},
        addons=SECRET_OBJECT,
        charts=[{"name": "shop", "chart": "chart", "password": "planted-repository", "values": values}],
        services={
            "etcd": {
                "backup_config": {
                    "s3backupconfig": {
                        "bucket_name": "b",
                        "access_key": "planted-id",
                        "secret_key": "planted-s3",
                    }
                }
            },
            "kube-api": {
                "extra_env": ["ANY=planted-env"],
                "extra_args": {"oidc-client-secret": "planted-flag", "token-auth-file": "/etc/tokens"},
                "secrets_encryption_config": {
                    "custom_config": {
                        "apiVersion": "apiserver.config.k8s.io/v1",
                        "kind": "EncryptionConfiguration",
                        "resources": [{"resources": ["secrets"], "providers": [custom]}],
                    }
                },
            },
        },
        unknown_key="planted-unknown",
    )
    data["nodes"][1]["ssh_key"] = SSH_KEY
    return data


def test_no_secret_reaches_the_state(operator):
    operator.up(with_secrets(operator.folder))
    [revision] = operator.store.state.history
    recorded = operator.files.state.read_text() + history.text_of(revision)
    for secret in ("planted", ENCRYPTION_KEY, SSH_KEY.splitlines()[2], NODE_KEY.splitlines()[1]):
        assert secret not in recorded
    for public in ("public text", "/etc/tokens", "username: shop", "replicas: 2", "{file: source}"):
        assert public in recorded


def test_secrets_of_urls_and_of_an_external_etcd_are_withheld():
    text = json.dumps(
        settings(
            {"n1": "cw"},
            addons_include=[
                "https://u:planted@example.com/a.yaml",
                {"url": "https://example.com/b?k=planted"},
            ],
            charts=[
                {"name": "a", "chart": "a", "version": "1.0.0", "repository": "https://u:planted@example.com"}
            ],
            services={"etcd": {"external_urls": ["https://u:planted@192.0.2.9"], "key": "planted"}},
        )
    )
    recording, secrets = record(read_text(text).written, "id")
    assert "planted" not in json.dumps(recording.settings) and len(secrets) == 5
    assert "example.com/a.yaml" in recording.settings["addons_include"][0]


def test_only_this_machine_keeps_the_secrets_and_never_an_ssh_key(operator):
    operator.up(with_secrets(operator.folder))
    [path] = operator.store.history.glob("*.secrets")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "planted-registry" in path.read_text()
    assert "planted-passphrase" not in path.read_text() and SSH_KEY.splitlines()[2] not in path.read_text()


def test_the_kept_secrets_follow_the_passphrase(operator):
    sealed = Operator(operator.folder, passphrase="one")
    sealed.up(settings(services={"kubelet": {"extra_env": ["A=planted"]}}))
    store = sealed.store
    [path] = store.history.glob("*.secrets")
    for former, new in (("one", "two"), ("two", None), (None, "three")):
        assert ("planted" in path.read_text()) == (former is None)
        store.passphrase = new
        assert store.reseal_history(former) == []
        assert list(kept_secrets.read(store, store.state.cluster_id).values()) == ["A=planted"]


def test_with_every_secret_gone_from_the_file_the_nodes_stay_as_they_are(operator):
    operator.up(with_secrets(operator.folder))
    operator.write(settings())
    assert titles(operator.plan_other()) == []


@pytest.mark.parametrize("content", [NODE_KEY, "https://u:planted@example.com"], ids=["key", "login"])
def test_a_files_mode_is_known_without_its_content(operator, content):
    operator.up(settings(files=[{"path": "/etc/a", "content": content, "restarts": ["kubelet"]}]))
    other = operator.colleague("other")
    other.write(settings())
    change = other.plan_other()
    assert titles(change) == [] and change.plan_input.specs["n1"].left_alone == {"files"}


def test_a_colleague_without_the_secrets_gets_references_and_warnings(operator):
    operator.up(with_secrets(operator.folder))
    other = operator.colleague("other")
    other.write("")
    text = other.cluster.show_revision(1)
    assert "planted" not in text
    assert "password: {env: KDEPLOY_PRIVATE_REGISTRIES_0_PASSWORD}" in text
    assert "ssh_key: {env: KDEPLOY_SSH_KEY}" in text
    for key in (
        "ssh_key: SSH keys are not",
        "services.kube-api.extra_env.0: this machine",
        "chart default/shop",
    ):
        assert any(key in notice for notice in other.notices), key
    other.write(text)
    with pytest.raises(InputError, match=r"extra_env\.0: holds a placeholder"):
        other.plan_up()


def test_a_converged_up_records_nothing_whoever_runs_it(operator):
    operator.up(settings())
    personal = settings(ssh_key_path="~/.ssh/theirs", concurrency=3, timeouts={"ssh": "5s"}, stray_key=1)
    personal["nodes"] = [node | {"user": "other"} for node in personal["nodes"]]
    assert operator.up(dict(reversed(personal.items()))) == []
    assert [(r.number, r.finished, r.nodes) for r in operator.cluster.history()] == [
        (1, True, ("n1", "n2", "n3"))
    ]


def test_a_manifests_objects_count_and_its_comments_do_not(operator):
    manifest = operator.folder / "m.yaml"
    manifest.write_text("{apiVersion: v1, kind: Namespace, metadata: {name: a}}")
    operator.up(settings(addons_include=["m.yaml"]))
    manifest.write_text("# mine\n" + manifest.read_text())
    assert operator.up() == []
    manifest.write_text(manifest.read_text().replace("name: a", "name: b"))
    assert operator.up() == [(None, "save state")]
    assert [change.path for change in operator.cluster.diff_revisions(1)] == ["manifest m.yaml"]
    operator.cluster.show_revision(1)
    assert operator.notices == ["the manifest m.yaml is no longer what revision 1 applied"]


@pytest.mark.parametrize("as_model", [False, True])
def test_a_scripts_configuration_is_recorded_too(operator, as_model):
    data = with_secrets(operator.folder)
    operator.write(data)
    config = operator.cluster.validate().config
    operator.files.config.unlink()
    operator.cluster = Cluster(operator.files.config, config=config if as_model else data)
    operator.up()
    assert "planted" not in history.text_of(operator.store.state.history[0])
    assert titles(operator.plan_other()) == []


def test_the_history_is_capped_but_keeps_what_nodes_run(operator):
    operator.up(settings())
    state = operator.store.state
    for number in range(history.MOST_REVISIONS + 10):
        state = history.with_revision(state, Recording({"cluster_name": f"c{number}"}), writer("up"), [1, 3])
    numbers = [revision.number for revision in state.history]
    assert numbers[0] == 1 and len(numbers) == history.MOST_REVISIONS + 1
    large = base64.b64encode(random.Random(1).randbytes(100_000)).decode()
    for number in range(4):
        state = history.with_revision(state, Recording({"addons": f"{large}{number}"}), writer("up"))
    assert sum(len(revision.settings) for revision in state.history[1:]) <= history.MOST_BYTES
    assert state.history[0].number == 1


def test_a_pruned_revisions_secrets_go(operator, monkeypatch):
    monkeypatch.setattr(history, "MOST_REVISIONS", 1)
    for number in range(5):
        operator.up(settings(services={"scheduler": {"extra_env": [f"A=planted{number}"]}}))
    kept = kept_secrets.read(operator.store, operator.store.state.cluster_id).values()
    assert "A=planted4" in kept and "A=planted0" not in kept


def test_numbers_pass_those_that_hosts_know_of(operator):
    operator.up(settings())
    state = operator.store.state
    again = history.with_revision(state, history.recording_of(state.history[0]), writer("up"), stamps=[7])
    assert [revision.number for revision in again.history] == [1, 8]


def test_diff_names_nodes_and_masks_secrets(operator, monkeypatch):
    def registry(password):
        return [{"url": "r.example.com", "user": {"env": "LOGIN"}, "password": password}]

    monkeypatch.setenv("LOGIN", "planted-a")
    operator.up(settings(private_registries=registry("planted-1")))
    monkeypatch.setenv("LOGIN", "planted-b")
    data = settings(private_registries=registry("planted-2"), cluster_name="shop")
    data["nodes"].insert(0, entry("n4"))
    operator.up(data)
    changes = {change.path: (change.old, change.new) for change in operator.cluster.diff_revisions(1)}
    assert {path for path in changes if not path.startswith("nodes.n4.")} == {
        "cluster_name",
        "private_registries.r.example.com.password",
        "private_registries.0.user",
    }
    assert changes["private_registries.r.example.com.password"] == ("(secret)", "(secret)")
    assert changes["cluster_name"] == (None, "shop") and "planted" not in str(changes)

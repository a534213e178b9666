"""A bad change, alone or with good ones and with a kill inside it, ends with every host as it was."""

import pytest

from tests.lab.harness import eventually
from tests.lab.sharing import shared_lab
from tests.lab.workloads import failed, kill_at, planned_changes, up

POLICY = "/etc/kubernetes/audit.yaml"
LEVEL = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: %s}]\n"
# What a host runs and holds. The state's copy and the snapshots are meant to change.
SETTINGS = (
    "docker ps --all --no-trunc --filter label=io.kdeploy.spec --format '{{.Names}} {{.ID}} {{.State}}' | sort;"
    f"find /etc/kdeploy {POLICY} -type f ! -path '*/state/*' -exec sha256sum {{}} + | sort"
)


@shared_lab
def lab(boot):
    lab = boot(nodes=3)
    with lab.edit() as config:
        config["files"] = [{"path": POLICY, "content": LEVEL % "None"}]
        config["services"].setdefault("kube-api", {})["extra_args"] = {"audit-policy-file": POLICY}
    up(lab)
    return lab


@pytest.fixture
def unchanged(lab):
    """Let a test edit the cluster file. Afterwards, the hosts must be as they were."""
    text, before = lab.config_path.read_text(), settings(lab)
    yield
    lab.config_path.write_text(text)

    def is_as_before():
        assert settings(lab) ^ before == set()
        return True

    # A controller exits if it loses its lease while its API server is down, and Docker then restarts it.
    eventually(is_as_before, "the hosts to be as they were", 10)
    assert planned_changes(lab) == []


def settings(lab):
    return {(name, line) for name in lab.hosts for line in lab.sh(name, SETTINGS).stdout.splitlines()}


def break_the_file_and_change_etcd(lab):
    with lab.edit() as config:
        config["files"][0]["content"] = LEVEL % "Nonsense"
        config["services"].setdefault("etcd", {}).setdefault("extra_args", {})["log-level"] = "warn"


def has_copy(lab, part):
    listing = "docker ps --all --format '{{.Names}}'; ls /etc/kdeploy"
    return lambda: f"{part}-previous" in lab.sh("n1", listing).stdout.split()


def test_a_bad_file_takes_a_good_change_of_etcd_back_with_it(lab, unchanged):
    break_the_file_and_change_etcd(lab)
    error = failed(lab, "up")["error"]
    assert (error["node"], error["code"]) == ("n1", "crash_loop")
    assert "back and healthy: etcd, kube-apiserver" in error["message"]


@pytest.mark.parametrize("part", [pytest.param("etcd", marks=pytest.mark.long), "kube-apiserver"])
def test_the_run_after_a_kill_rolls_the_whole_transaction_back(lab, unchanged, part):
    break_the_file_and_change_etcd(lab)
    kill_at(lab, f"n1: replace {part}", "up", once=has_copy(lab, part))
    assert lab.sh("n1", f"cat {POLICY}").stdout == LEVEL % "Nonsense"
    assert "The previous settings are back" in failed(lab, "up", "--lock-timeout=60")["error"]["message"]


def test_a_bad_set_up_takes_a_new_file_and_a_container_back_with_it(lab, unchanged):
    with lab.edit() as config:
        config["files"][0]["content"] = LEVEL % "Metadata"
        config["pools"] = {"odd": {"runtime_handlers": [{"name": "absent", "binary": "/usr/bin/absent"}]}}
        config["nodes"][0]["pool"] = "odd"
    message = failed(lab, "up")["error"]["message"]
    assert "/usr/bin/absent" in message and "The previous container is back and healthy" in message
    # Labels and the RuntimeClass are no part of a host's transaction.
    with lab.edit() as config:
        config["files"][0]["content"] = LEVEL % "None"
        del config["pools"], config["nodes"][0]["pool"]
    up(lab)

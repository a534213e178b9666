"""`kubeconfig --merge` and `--print`."""

import base64
import json
import os

import pytest
import yaml

from kdeploy import InputError, RefusedError
from kdeploy.features.access import merging
from kdeploy.pki import certificates as pki
from tests.unit.features.access.helpers import OTHERS, SAVED_AS, cluster_in, loaded, put, replace_ca, without


def test_the_first_merge_makes_a_private_file_and_the_second_changes_nothing(run, usual, operator):
    first, second = (json.loads(run("kubeconfig", "--merge", "--output=json").stdout) for _ in range(2))
    name = f"first-{operator.store.state.cluster_id[:8]}"
    expected = {"ok": True, "error": None, "kubeconfig": str(usual), "context": name, "current": True}
    assert (first, second) == (expected | {"changed": True}, expected | {"changed": False})
    assert loaded(usual)["current-context"] == name
    assert (usual.stat().st_mode & 0o777, usual.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert list(usual.parent.iterdir()) == [usual] and not operator.files.kubeconfig.exists()


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_other_entry_stays(operator, usual, form):
    merged = operator.cluster.merge_kubeconfig(path=put(usual, SAVED_AS[form]))
    after = loaded(usual)
    assert without(after, merged.context) == yaml.safe_load(OTHERS) != after
    assert not merged.is_current and not operator.cluster.merge_kubeconfig().changed
    text = usual.read_bytes().decode("utf-16" if form == "powershell" else "utf-8")
    assert ("# Mine" in text and "# the old one" in text) == (form != "json")
    assert text.count("\r\n") == (text.count("\n") if form in ("crlf", "powershell") else 0)


@pytest.mark.parametrize(
    "text",
    ["", "{}", "# Later", "apiVersion: v1\nkind: Config\nclusters: null\nusers: []\ncurrent-context: ''\n"],
)
def test_a_file_without_entries_gets_them(operator, usual, text):
    put(usual, text)
    merged = operator.cluster.merge_kubeconfig()
    assert loaded(usual)["current-context"] == loaded(usual)["clusters"][0]["name"] == merged.context
    assert ("# Later" in usual.read_text()) == (text == "# Later")


def test_two_clusters_called_local_stay_apart_and_a_new_ca_replaces_only_its_own(operator, usual, tmp_path):
    put(usual, OTHERS)
    own = operator.cluster.merge_kubeconfig().context
    assert cluster_in(tmp_path / "second").cluster.merge_kubeconfig().context != own
    edited = loaded(usual)
    edited["contexts"][1]["context"]["namespace"] = "shop"
    edited["clusters"][1]["cluster"] |= {"proxy-url": "socks5://p.example", "insecure-skip-tls-verify": True}
    edited["users"][1]["user"]["token"] = "outdated"
    put(usual, yaml.safe_dump(edited))
    replace_ca(operator)

    assert operator.cluster.merge_kubeconfig().context == own
    after, fresh = loaded(usual), yaml.safe_load(operator.cluster.kubeconfig())
    assert without(after, own) == without(edited, own) and after["contexts"] == edited["contexts"]
    assert [entry["user"] for entry in after["users"][1:-1]] == [fresh["users"][0]["user"]]
    assert after["clusters"][1]["cluster"] == {
        "server": "https://api.example:6443",
        "certificate-authority-data": fresh["clusters"][0]["cluster"]["certificate-authority-data"],
        "proxy-url": "socks5://p.example",
    }


def test_an_entry_that_shares_an_anchor_with_ours_keeps_its_values(operator, usual):
    name = operator.cluster.merge_kubeconfig().context
    put(usual, f"clusters:\n- {{name: {name}, cluster: &c {{server: old}}}}\n- {{name: b, cluster: *c}}\n")
    operator.cluster.merge_kubeconfig()
    assert [entry["cluster"]["server"] for entry in loaded(usual)["clusters"]] == [
        "https://api.example:6443",
        "old",
    ]


def test_a_user_gets_a_context_beside_the_administrators(run, operator, usual):
    cluster = operator.cluster.merge_kubeconfig().context
    assert f"use-context ada@{cluster}" in run("kubeconfig", "--merge", "--user=ada", "--group=dev").stdout
    config = loaded(usual)
    assert [len(config[section]) for section in ("clusters", "users", "contexts")] == [1, 2, 2]
    assert config["contexts"][1]["context"] == {"cluster": cluster, "user": config["users"][1]["name"]}
    pem = base64.b64decode(config["users"][1]["user"]["client-certificate-data"]).decode()
    assert set(pki.load_certificate(pem).subject.rfc4514_string().split(",")) == {"CN=ada", "O=dev"}


def test_the_mode_and_a_symlink_stay(operator, usual, tmp_path):
    target = put(tmp_path / "dotfiles/kube", OTHERS)
    target.chmod(0o640)
    usual.parent.mkdir(parents=True)
    usual.symlink_to(target)
    assert operator.cluster.merge_kubeconfig().context in target.read_text()
    assert usual.is_symlink() and target.stat().st_mode & 0o777 == 0o640
    assert "other users may read" in operator.notices[-1]


def test_a_list_of_files_is_treated_as_kubectl_does(operator, usual, tmp_path, monkeypatch):
    first, second, last = (tmp_path / name for name in "abc")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, ["", first, second, last])))
    assert operator.cluster.merge_kubeconfig().path == last
    put(second, OTHERS)
    replace_ca(operator)
    again = operator.cluster.merge_kubeconfig()
    assert (again.path, again.changed, again.is_current, second.read_text()) == (last, True, False, OTHERS)
    assert cluster_in(tmp_path / "second").cluster.merge_kubeconfig().path == second
    assert not first.exists() and not usual.exists()


@pytest.mark.parametrize("listed", ["kube_config_cluster.yml", "~/.kube/config"])
def test_a_variable_that_leads_to_no_usable_file_is_refused(run, operator, monkeypatch, listed):
    before = set(operator.folder.iterdir())
    monkeypatch.setenv("KUBECONFIG", listed)
    assert run("kubeconfig", "--merge").exit_code == 2 and set(operator.folder.iterdir()) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodes: []", "not a kubeconfig"),
        ("clusters: {a: b}", "not a list of named entries"),
        ("users: [\n", "line"),
        (OTHERS * 2, "`apiVersion` twice"),
        (f"{OTHERS}---\n{OTHERS}", "more than one"),
    ],
)
def test_a_file_that_a_merge_would_damage_is_left_alone(operator, usual, text, message):
    put(usual, text)
    with pytest.raises(InputError, match=message) as caught:
        operator.cluster.merge_kubeconfig()
    assert (caught.value.code, usual.read_text()) == ("bad_kubeconfig", text)


def test_kubectls_lock_is_respected(operator, usual, monkeypatch):
    monkeypatch.setattr(merging, "LOCK_SECONDS", 0)
    put(usual, OTHERS)
    lock = put(usual.with_name("config.lock"), "")
    with pytest.raises(RefusedError, match="another program"):
        operator.cluster.merge_kubeconfig()
    assert usual.read_text() == OTHERS and lock.exists()


def test_a_failed_write_leaves_the_old_file(run, usual, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    put(usual, OTHERS)
    monkeypatch.setattr(os, "fsync", full)
    assert run("kubeconfig", "--merge").exit_code == 1
    assert usual.read_text() == OTHERS and list(usual.parent.iterdir()) == [usual]


@pytest.mark.parametrize(
    "words", ["kubeconfig --print", "kubeconfig --file -", "util get-kubeconfig --file -"]
)
def test_printing_writes_nothing(run, operator, usual, words):
    before = set(operator.folder.iterdir())
    text = run(*words.split()).stdout
    assert text == json.loads(run(*words.split(), "--output=json").stdout)["text"]
    assert set(operator.folder.iterdir()) == before and not usual.exists()
    assert operator.cluster.get_kubeconfig().read_text() == text


@pytest.mark.parametrize("flags", ["--print --merge", "--print --file=a", "--merge --file=-", "--ttl=1h"])
def test_flags_that_contradict_each_other_are_bad_input(run, usual, flags):
    assert run("kubeconfig", *flags.split()).exit_code == 2 and not usual.exists()

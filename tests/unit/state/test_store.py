import json
import random
import shutil
import stat
from pathlib import Path

import pytest

from kdeploy.plan.guards import check_fresh
from kdeploy.plan.next_state import with_settings
from kdeploy.state import codec
from kdeploy.state.lock import local_lock
from kdeploy.state.store import KEPT_GENERATIONS, Store, passphrase_from_environment
from kdeploy.support.errors import InputError, KdeployError, RefusedError
from tests.unit.plan.world import config_for


@pytest.fixture
def state():
    return with_settings(config_for({"n1": "ecw"}), None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cluster.kdstate"


def opened(path, passphrase=None):
    store = Store(Path(path), passphrase)
    store.load()
    return store


def refusal(path, passphrase=None):
    with pytest.raises(RefusedError) as caught:
        opened(path, passphrase)
    return caught.value


def test_a_saved_state_is_private_and_comes_back_whole(path, state):
    opened(path).save(state, "up")
    assert opened(path).state == state
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def restricted(value, shape):
    """Leaves out the keys that later releases add."""
    if isinstance(shape, dict):
        return {key: restricted(value[key], inner) for key, inner in shape.items()}
    return (
        [restricted(*pair) for pair in zip(value, shape, strict=True)] if isinstance(shape, list) else value
    )


@pytest.mark.parametrize("name", ["format-1.json", "format-2.json"])
def test_an_older_format_opens_whole(name):
    """Written by the releases of that format, with placeholders for keys. Never edit those files."""
    path = Path(__file__).with_name(name)
    written, loaded = json.loads(path.read_text())["state"], opened(path).state.model_dump(mode="json")
    written.pop("publishes_ingress", None)  # every cluster does now
    assert restricted(loaded, written) == written


def test_format_1_ran_etcd_3_5_and_is_written_again_in_the_newest_format(path):
    path.write_bytes(Path(__file__).with_name("format-1.json").read_bytes())
    store = opened(path)
    before = store.state
    assert (store.header.format, before.etcd_series) == (1, "3.5")
    store.save(before, "up")
    assert (opened(path).header.format, opened(path).state) == (3, before)


@pytest.mark.parametrize("name", ["format-1.json", "format-2.json"])
def test_an_older_format_has_no_revision_encrypted_or_not(name):
    document = json.loads(Path(__file__).with_name(name).read_text())
    header = opened(Path(__file__).with_name(name)).header
    sealed = {key: value for key, value in document.items() if key not in ("state", "checksum")}
    sealed["encrypted"] = codec._encrypt(
        json.dumps(document["state"]).encode(), codec._bound(header), "secret"
    )
    sealed["checksum"] = codec._checksum(sealed)
    for form in (document, sealed):
        state = codec.decode(json.dumps(form).encode(), name, "secret")[1]
        assert state.history == () and {record.revision for record in state.nodes} == {0}


@pytest.mark.parametrize("name", ["format-1.json", "format-2.json"])
def test_the_nodes_of_an_older_format_reserve_nothing(name):
    nodes = opened(Path(__file__).with_name(name)).state.nodes
    assert {record.reservation for record in nodes} == {None}


def test_previous_generations_are_kept_up_to_a_limit(path, state):
    store = opened(path)
    for _ in range(KEPT_GENERATIONS + 5):
        store.save(state, "up")
    generations = [json.loads(old.read_text())["generation"] for old in sorted(store.history.iterdir())]
    assert generations == list(range(5, KEPT_GENERATIONS + 5))


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b'{"format": 1}', b'{"format": "x"}', b"\xff\xfe\x00"])
def test_a_damaged_file_points_to_recovery(path, content):
    path.write_bytes(content)
    assert "state recover" in refusal(path).remedy


@pytest.mark.parametrize("passphrase", [None, "secret"])
def test_one_changed_character_anywhere_is_noticed(path, state, passphrase):
    opened(path, passphrase).save(state, "up")
    content = path.read_bytes()
    places = [place for place, byte in enumerate(content) if chr(byte).isalnum()]
    for place in [*places[:150], *random.Random(1).sample(places, 100), *places[-70:]]:
        other = b"1" if content[place : place + 1] != b"1" else b"0"
        path.write_bytes(content[:place] + other + content[place + 1 :])
        assert refusal(path, passphrase).code == "state_unreadable"


def test_a_file_that_changed_since_it_was_read_is_not_overwritten(path, state):
    opened(path).save(state, "up")
    slow = opened(path)
    opened(path).save(state, "remove-node")
    with pytest.raises(KdeployError) as caught:
        slow.save(state, "up")
    assert (caught.value.code, opened(path).header.writer.command) == ("state_stale", "remove-node")


def test_a_newer_format_is_refused(path):
    path.write_text('{"format": 99}')
    assert refusal(path).code == "state_too_new"


def test_line_ends_changed_by_git_do_no_harm(path, state):
    opened(path, "secret").save(state, "up")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert opened(path, "secret").state == state


def test_encryption_hides_the_keys_and_needs_its_passphrase(path, state):
    opened(path).save(state, "up")
    opened(path, "secret").save(state, "up")
    assert not any("PRIVATE KEY" in file.read_text() for file in path.parent.rglob("*") if file.is_file())
    assert opened(path, "secret").state == state
    assert refusal(path).code == refusal(path, "wrong").code == "state_passphrase"


@pytest.mark.parametrize("first", [None, "secret"], ids=["passphrase set later", "passphrase already set"])
@pytest.mark.parametrize("damage", [lambda text: text[:-50], lambda text: text.replace(b"BEGIN", b"BEGUN")])
def test_a_damaged_file_in_the_history_is_sealed_whole(path, state, first, damage):
    opened(path).save(state, "up")
    good = opened(path, first)
    damaged = damage(good.content)
    good.save(state, "up")
    path.write_bytes(damaged)
    store = Store(path, first)
    with pytest.raises(RefusedError):
        store.load()
    store.use(good.content, "a host")
    store.replace(good.content)
    if not first:
        opened(path, "secret").save(state, "up")
    assert not any("PRIVATE KEY" in file.read_text() for file in path.parent.rglob("*") if file.is_file())
    opened(path, "secret").save(state, "up")
    assert codec.unseal(sorted(store.history.iterdir())[1].read_bytes(), "secret") == damaged


def test_a_passphrase_file_may_end_as_editors_end_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KDEPLOY_STATE_PASSPHRASE_FILE", str(tmp_path / "phrase"))
    with pytest.raises(InputError, match="phrase"):
        passphrase_from_environment()
    (tmp_path / "phrase").write_bytes(b"\xef\xbb\xbfcorrect horse\r\n")
    assert passphrase_from_environment() == "correct horse"


def test_an_older_or_diverged_state_is_stale_and_a_newer_one_is_not(path, state):
    ours = opened(path)
    ours.save(state, "up")
    shared, theirs = ours.header, opened(shutil.copy(path, path.with_name("theirs")))
    theirs.save(state, "remove-node")
    with pytest.raises(RefusedError, match="remove-node"):
        check_fresh(shared, {"n1": theirs.header})
    ours.save(state, "up")
    ours.save(state, "up")
    check_fresh(ours.header, {"n1": shared})
    with pytest.raises(RefusedError, match="out of date"):
        check_fresh(ours.header, {"n1": shared, "n2": theirs.header})


def test_a_holder_on_this_machine_is_outlived_only_once_it_lets_go(tmp_path):
    with local_lock(tmp_path / "a.kdstate", "up", 0) as ours:
        with local_lock(tmp_path / "b.kdstate", "up", 0) as other:
            assert not ours.has_outlived(other)
        assert ours.has_outlived(other)
        assert not ours.has_outlived(other.but(system="another machine"))

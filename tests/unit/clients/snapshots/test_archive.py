import io
import json
import random
import tracemalloc
from pathlib import Path

import pytest

from kdeploy.clients.snapshots import archive, names, sealing
from kdeploy.features.backups import origin
from kdeploy.support.errors import InputError, RefusedError
from tests import SAMPLES
from tests.unit.clients.snapshots import files

RKE_STATE = SAMPLES / "rke-output/cluster.rkestate"


@pytest.fixture
def read(tmp_path):
    def read(content, passphrase=None):
        (path := tmp_path / "snapshot").write_bytes(content)
        chunks = []
        return archive.read(path, "it", passphrase, tmp_path, chunks.append), b"".join(chunks)

    return read


def refusal(read, *args):
    with pytest.raises(RefusedError) as caught:
        read(*args)
    return caught.value.code


def sealed(content, passphrase="secret"):
    return b"".join(sealing.seal(io.BytesIO(content), passphrase))


KINDS = {
    "ours": files.archive(),
    "rke": files.rke_zip("{}"),
    "zipped again": files.rke_zip(slash=""),
    "bare": files.database(),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_its_database(read, kind):
    assert read(KINDS[kind])[1] == files.database()


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_cut_anywhere_is_refused(read, kind):
    whole = KINDS[kind]
    for size in (
        0,
        1,
        2,
        30,
        len(whole) - 1,
        len(whole) - 8,
        *random.Random(1).sample(range(len(whole)), 60),
    ):
        assert refusal(read, whole[:size]) == "snapshot_damaged", size


@pytest.mark.parametrize("kind", KINDS)
def test_a_changed_byte_is_refused_or_does_not_matter(read, kind):
    whole = KINDS[kind]
    for place in (*range(60), *range(len(whole) - 200, len(whole)), *range(60, len(whole), 97)):
        changed = bytearray(whole)
        changed[place] ^= 0x41
        try:
            assert read(bytes(changed))[1] == files.database(), place
        except RefusedError as error:
            assert error.code == "snapshot_damaged", place


@pytest.mark.parametrize(
    "changes",
    [
        {"state_sha256": "0" * 64},
        {"etcd_sha256": "0" * 64},
        {"data": files.database()[:-1] + b"x"},
        {"extra": {"cluster.kdstate": None}},
        {"extra": {"manifest.json": b"[]"}},
    ],
)
def test_parts_that_do_not_belong_together_are_refused(read, changes):
    assert refusal(read, files.archive(**changes)) == "snapshot_damaged"


def test_a_later_release_may_add_keys_and_files_but_not_raise_the_format(read):
    assert read(files.archive(more=1, extra={"more.txt": b"x"}))[0].state == files.STATE
    assert refusal(read, files.archive(format=2, created=None)) == "snapshot_too_new"
    assert (
        refusal(read, sealed(b"x").replace(b"snapshot 2 ", b"snapshot 3 ", 1), "secret") == "snapshot_too_new"
    )


def test_an_encrypted_file_needs_its_passphrase_and_all_of_its_pieces(read):
    data = files.database(2 * sealing.PIECE)
    content = sealed(files.archive(data))
    assert read(content, "secret")[1] == data
    assert [refusal(read, content, wrong) for wrong in (None, "other")] == ["state_passphrase"] * 2
    after_one_piece = content.index(b"\n") + 1 + 32 + sealing.PIECE + 16
    for size in (40, after_one_piece, len(content) - 1):
        assert refusal(read, content[:size], "secret") == "snapshot_damaged"


def test_what_the_first_release_encrypted_still_opens(read):
    content = Path(__file__).with_name("format-1.tar.gz.enc").read_bytes()
    assert read(content, "secret")[1] == files.database(64)
    assert refusal(read, content, "other") == "state_passphrase"
    assert refusal(read, content[:-1], "secret") == "snapshot_damaged"


def test_a_length_of_whole_pieces_survives_encryption():
    content = bytes(sealing.PIECE)
    assert b"".join(sealing.unseal(io.BytesIO(sealed(content)), "secret", "it")) == content


def test_reading_holds_little_in_memory(tmp_path):
    (path := tmp_path / "snapshot").write_bytes(files.archive(files.database(32 << 20)))
    tracemalloc.start()
    try:
        archive.read(path, "it", None, tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(not RKE_STATE.exists(), reason="needs the sample of RKE's state beside the checkout")
def test_rkes_own_state_gives_its_keys(read):
    contents, _ = read(files.rke_zip(RKE_STATE.read_bytes()))
    found = origin.read(contents, "it", None, use_state=True)
    state = json.loads(RKE_STATE.read_text())["desiredState"]
    assert found.service_account_key == state["certificatesBundle"]["kube-service-account-token"]["keyPEM"]
    [key] = found.encryption_keys
    assert key.provider == "aescbc" and key.secret in state["encryptionConfig"]
    assert f"v1.{found.minor}." in state["rkeConfig"]["kubernetesVersion"]


@pytest.mark.parametrize("state", ["not json", "[]", '{"currentState": {"certificatesBundle": {}}}'])
def test_a_damaged_rke_state_can_be_left_out(read, state):
    contents, _ = read(files.rke_zip(state))
    with pytest.raises(RefusedError, match="--use-local-state"):
        origin.read(contents, "it", None, use_state=True)
    assert origin.read(contents, "it", None, use_state=False) == origin.Origin()


@pytest.mark.parametrize("text", ["", "../x", "a b", "-x", ".taking", "é", "recurring-1", "before-change-1"])
def test_names_that_are_refused(text):
    with pytest.raises(InputError):
        names.for_new(text)


def test_rkes_names_are_accepted():
    name = "rke_etcd_snapshot_2025-03-01T10:00:00+01:00"
    assert names.for_new(f"{name}.zip") == name

"""The hosts' copies: which may be overwritten, and what they say of a local file without a checksum."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from kdeploy.engine import state_copies
from kdeploy.steps.state_writer import copy_files
from kdeploy.support.templating import render
from tests import CHECKOUT
from tests.unit.state.test_store import opened

FORMAT_1 = CHECKOUT / "tests/unit/state/format-1.json"


@pytest.fixture
def checkout(tmp_path):
    return lambda name: opened(Path(shutil.copy(FORMAT_1, tmp_path / name)))


def advanced(store, generations=1):
    for _ in range(generations):
        store.save(store.state, "up")
    return store


def header_file(store):
    return next(file.content for file in copy_files(store) if "header" in file.path)


def may_write(store, held, tmp_path):
    (path := tmp_path / "header").write_text(held)
    script = render("host/state-guard.sh.j2", path=str(path), header=store.header) + "echo written"
    output = subprocess.run(["sh", "-euc", script], capture_output=True, text=True, check=True).stdout
    assert output in ("written\n", held.strip())
    return output == "written\n"


@pytest.mark.parametrize(
    ("ours", "theirs", "allowed"), [(1, 0, True), (3, 2, True), (1, 1, False), (1, 12, False)]
)
def test_a_copy_is_overwritten_only_by_a_later_generation(checkout, tmp_path, ours, theirs, allowed):
    held = header_file(advanced(checkout("theirs"), theirs))
    assert may_write(advanced(checkout("ours"), ours), held, tmp_path) == allowed


def test_a_copy_that_is_ours_or_cut_short_is_written_again(checkout, tmp_path):
    store = advanced(checkout("ours"))
    later = header_file(advanced(checkout("theirs"), 5))
    for held in (header_file(store), "", later[:90]):
        assert may_write(store, held, tmp_path)


def copy_of(store, node):
    return state_copies.Copy(node, store.header, store.state, store.content)


@pytest.fixture
def damaged(checkout):
    path = checkout("damaged").path
    document = json.loads(path.read_text())
    document["state"]["service_account_key"] += "x"
    path.write_text(json.dumps(document))
    return opened(path)


def test_format_1_is_damaged_if_no_host_has_its_content(checkout, damaged):
    good = checkout("good")
    assert state_copies.contradict(damaged, [copy_of(good, "n1")])
    assert not state_copies.contradict(good, [copy_of(damaged, "n1"), copy_of(good, "n2")])
    assert not state_copies.contradict(good, [copy_of(advanced(checkout("newer")), "n1")])


def test_recovery_takes_the_copy_that_most_hosts_have(checkout, damaged):
    good = checkout("good")
    copies = [copy_of(damaged, "n1"), copy_of(good, "n2"), copy_of(good, "n3")]
    assert state_copies.newest(copies).state == good.state

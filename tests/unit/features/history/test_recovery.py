"""Recovering only the state must not let an old cluster file undo a colleague's work."""

import pytest

from kdeploy import RefusedError
from kdeploy.features.converge import stale_file
from tests.unit.features.history.operator import THREE, settings

FIRST, THEIRS = settings(), settings(THREE | {"n4": "w"})


@pytest.fixture
def behind(operator):
    """Has revision 1, and a colleague has added a node since."""
    operator.up(FIRST)
    operator.newer = operator.colleague("theirs")
    operator.newer.up(THEIRS)
    return operator


def recover(operator, command="state recover"):
    replaced = operator.store.state
    operator.files.state.write_bytes(operator.newer.files.state.read_bytes())
    stale_file.compare_after_recovery(operator.session(command), replaced)


def check_up(operator, yes=False):
    change = operator.plan_up()
    stale_file.require_reconciled(change.session, change.observations.state, yes=yes)
    stale_file.withdraw_offer(change.session)


@pytest.mark.parametrize("command", ["state recover", "up"])
def test_a_file_that_lacks_their_change_is_refused_until_it_has_it(behind, command):
    behind.write(FIRST | {"cluster_name": "mine"})
    recover(behind, command)
    assert "nodes.n4.address" in behind.notices[0]
    with pytest.raises(RefusedError, match=r"cluster\.applied\.yml") as refusal:
        check_up(behind)
    assert refusal.value.code == "config_stale"
    behind.write(behind.files.applied.read_text())
    check_up(behind)
    assert not behind.files.applied.exists() and behind.up() == []


def test_yes_overrides(behind):
    recover(behind)
    check_up(behind, yes=True)
    assert not behind.files.applied.exists()


def test_a_file_with_their_change_and_ones_own_is_only_mentioned(behind):
    behind.write(THEIRS | {"cluster_name": "mine"})
    recover(behind)
    assert ["kdeploy history" in notice for notice in behind.notices] == [True]
    assert not behind.files.applied.exists()


def test_their_file_is_not_mentioned(behind):
    behind.write(THEIRS)
    recover(behind)
    assert behind.notices == []


@pytest.mark.parametrize(("command", "is_offered"), [("state recover", True), ("up", False)])
def test_without_a_state_an_earlier_revision_may_be_a_revert(behind, command, is_offered):
    behind.files.state.unlink()
    recover(behind, command)
    assert "matches the older revision 1" in behind.notices[0] and behind.files.applied.exists() == is_offered


def test_a_manifest_that_they_changed_counts(operator):
    manifest = "{apiVersion: v1, kind: Namespace, metadata: {name: %s}}"
    (operator.folder / "m.yaml").write_text(manifest % "a")
    operator.up(settings(addons_include=["m.yaml"]))
    operator.newer = operator.colleague("theirs")
    (operator.newer.folder / "m.yaml").write_text(manifest % "b")
    operator.newer.up()
    recover(operator)
    with pytest.raises(RefusedError):
        check_up(operator)
    assert "m.yaml is no longer" in operator.files.applied.read_text()


def test_the_users_own_file_of_that_name_is_not_overwritten(behind):
    behind.files.applied.write_text("mine")
    with pytest.raises(RefusedError, match="history show 2"):
        recover(behind)
    assert behind.files.applied.read_text() == "mine"

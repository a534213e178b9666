import pytest

from kdeploy.catalogue import Version, version_in
from kdeploy.features.converge.advice import removed_apis
from kdeploy.plan import versions
from kdeploy.plan.next_state import with_settings
from kdeploy.state.model import Upgrade
from kdeploy.support.errors import RefusedError
from tests.unit.plan.world import config_for

SETTLED = ("1.32.3", None)
BEGUN = ("1.33.4", Upgrade(oldest="1.32.3", api_servers="1.32.3"))
PAST_RETURN = ("1.33.4", Upgrade(oldest="1.32.3", api_servers="1.33.4"))


def state_at(version, upgrade):
    return with_settings(config_for({"n1": "ecw"}), None).but(kubernetes_version=version, upgrade=upgrade)


@pytest.mark.parametrize(
    ("start", "text", "expected"),
    [
        (SETTLED, None, SETTLED),
        (SETTLED, "1.32", SETTLED),
        (SETTLED, "1.33.4", BEGUN),
        (BEGUN, "1.33", BEGUN),
        (BEGUN, "1.32", SETTLED),
        (BEGUN, "1.32.3", SETTLED),
        (BEGUN, None, SETTLED),
        (BEGUN, "1.33.1", ("1.33.1", BEGUN[1])),
        (PAST_RETURN, None, PAST_RETURN),
        (PAST_RETURN, "1.33.9", ("1.33.9", PAST_RETURN[1])),
    ],
)
def test_allowed_moves(start, text, expected):
    state = versions.moved(state_at(*start), text)
    assert (state.kubernetes_version, state.upgrade) == expected


@pytest.mark.parametrize(
    ("start", "text", "code", "advised"),
    [
        (SETTLED, "1.34.3", "version_skip", "v1.33`"),
        (SETTLED, "1.32.2", "downgrade", "v1.32.3`"),
        (SETTLED, "1.31", "downgrade", "v1.32.3`"),
        (BEGUN, "1.34.3", "version_skip", "v1.33`"),
        (PAST_RETURN, "1.34.3", "version_skip", "v1.33.4`"),
        (PAST_RETURN, "1.32.3", "downgrade", "v1.33.4`"),
    ],
)
def test_refused_moves(start, text, code, advised):
    with pytest.raises(RefusedError) as caught:
        versions.moved(state_at(*start), text)
    assert caught.value.code == code and advised in caught.value.remedy


@pytest.mark.parametrize(
    ("start", "text", "expected"),
    [(SETTLED, "1.33.4", "1.32.3"), (BEGUN, "1.32", "1.32.3"), (BEGUN, "1.33.9", "1.33.4")],
)
def test_other_commands_never_raise_the_version(start, text, expected):
    assert versions.unless_withdrawn(state_at(*start), text).kubernetes_version == expected


@pytest.mark.parametrize(
    ("running", "target", "problem"),
    [
        (["3.5.32"], "3.5.16", None),
        (["3.5.32", "3.5.33"], "3.6.14", None),
        (["3.6.14", "3.5.32"], "3.5.32", None),
        ([], "3.7.0", None),
        (["3.5.32", "3.5.31"], "3.6.14", "must be upgraded to 3.5.32"),
        (["3.6.5"], "3.7.1", "must be upgraded to 3.6.11"),
        (["3.6.14", "3.5.32"], "3.7.1", "skip"),
        (["3.6.14"], "3.5.32", "downgraded"),
    ],
)
def test_etcd_steps(running, target, problem):
    arguments = map(version_in, running), version_in(target)
    if problem:
        with pytest.raises(RefusedError, match=problem):
            versions.check_etcd_step(*arguments)
    else:
        assert versions.check_etcd_step(*arguments) is None


def test_only_apis_that_the_target_removes_are_named():
    line = (
        'apiserver_requested_deprecated_apis{{group="{}",removed_release="{}",resource="{}",version="v1"}} 1'
    )
    rows = [
        ("a.io", "1.34", "gone"),
        ("", "1.9", "ancient"),
        ("a.io", "1.35", "later"),
        ("", "", "endpoints"),
    ]
    metrics = "\n".join(line.format(*row) for row in rows)
    assert list(removed_apis(metrics, Version(1, 34, 3))) == ["gone in a.io/v1", "ancient in v1"]

"""Consent across the rounds of one `up`."""

from types import SimpleNamespace

import pytest

from kdeploy.config import Role
from kdeploy.features.converge.standing_consent import StandingConsent
from kdeploy.plan.membership import Membership
from kdeploy.support.errors import RefusedError


def node(name, *roles):
    return SimpleNamespace(name=name, host_id=f"id-{name}", joined=True, roles=frozenset(roles))


N1, N2, N3, N4 = (node(f"n{number}", Role.WORKER) for number in range(1, 5))


def a_round(staying, leaving=(), deferred=(), before=(), found="old"):
    """What consent reads of a change that applies the revision "new" to a cluster that has the revision `found`."""

    def state(digest):
        return SimpleNamespace(
            nodes=before, history=(SimpleNamespace(digest=digest, number=7, writer="eve"),)
        )

    return SimpleNamespace(
        session=SimpleNamespace(
            store=SimpleNamespace(state=state(found)), cluster_file=SimpleNamespace(sources=None)
        ),
        observations=SimpleNamespace(unlisted=deferred),
        plan_input=SimpleNamespace(
            membership=Membership(staying, leaving), observed=SimpleNamespace(api=True), state=state("new")
        ),
        stranded_volumes=[],
        lost_values={},
    )


@pytest.fixture
def questions():
    return []


@pytest.fixture
def consent(questions):
    return StandingConsent(confirm=lambda question: not questions.append(question))


def test_a_question_is_not_repeated(consent, questions):
    for _ in range(2):
        consent.require_for(a_round((N1, N2), leaving=(N3,)))
    assert questions == ["Drain n3 and remove from the cluster?"]


def test_a_later_round_asks_nothing_once_an_earlier_one_has(consent, questions):
    had_etcd = node("n1", Role.WORKER, Role.ETCD)
    consent.require_for(a_round((N1, N2, N3), deferred=("n3",), before=(had_etcd,)))
    with pytest.raises(RefusedError, match="Drain n3") as caught:
        consent.require_for(a_round((N1, N2), leaving=(N3,), found="new"))
    assert (caught.value.code, questions) == ("not_confirmed", ["Take etcd away from n1?"])


def test_yes_covers_a_deferred_removal_but_no_node_that_joined_since():
    consent = StandingConsent(yes=True)
    consent.require_for(a_round((N1, N2, N3), deferred=("n3",)))
    consent.require_for(a_round((N1, N2), leaving=(N3,), found="new"))
    with pytest.raises(RefusedError, match=r"the removal of n4, which joined .* was not confirmed"):
        consent.require_for(a_round((N1, N2), leaving=(N4,), found="new"))


def test_yes_does_not_cover_undoing_a_revision_that_was_applied_since():
    consent = StandingConsent(yes=True)
    consent.require_for(a_round((N1,)))
    with pytest.raises(RefusedError, match="eve applied revision 7 while this run was waiting"):
        consent.require_for(a_round((N1,), found="another"))

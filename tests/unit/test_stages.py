"""A journey stops at its first failure, and names the stage."""

import pytest

from tests.lab.journeys.stages import follow


def grow(done):
    done.append("grow")


def shrink(done):
    done.remove("missing")


def is_empty(done):
    assert done == []


@pytest.mark.parametrize(
    ("check", "note"),
    [
        (None, "The journey failed in stage 2 of 3, shrink."),
        (is_empty, "The journey failed in is_empty, after stage 1 of 3, grow."),
    ],
)
def test_a_failure_names_its_stage(check, note):
    done = []
    with pytest.raises((ValueError, AssertionError)) as failure:
        follow(done, grow, shrink, grow, after_each=check)
    assert (failure.value.__notes__, done) == ([note], ["grow"])

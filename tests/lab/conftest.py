import os
from contextlib import ExitStack

import pytest

from kdeploy.lab import obstacle
from tests.lab.harness import booted


@pytest.fixture(scope="package", autouse=True)
def usable_machine():
    if reason := obstacle():
        if os.environ.get("CI", "").lower() in ("true", "1"):
            pytest.fail(f"lab tests may not skip in CI: {reason}", pytrace=False)
        pytest.skip(reason)


def _boot(tmp_path_factory):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(booted(tmp_path_factory.mktemp("lab"), **options))


@pytest.fixture
def boot(tmp_path_factory):
    """Call it with `booted`'s options. The lab goes when the test ends."""
    yield from _boot(tmp_path_factory)


@pytest.fixture(scope="module")
def boot_for_module(tmp_path_factory):
    """Like `boot`, for a fixture that a module's tests share."""
    yield from _boot(tmp_path_factory)

"""Lets a module's tests share one lab, and still pass alone and in any order."""

from contextlib import ExitStack

import pytest

from tests.lab.harness import booted


class Labs(ExitStack):
    """Call it with `booted`'s options. Closing it takes the lab down."""

    def __init__(self, folders):
        super().__init__()
        self._folders, self.shared = folders, None

    def __call__(self, **options):
        self.shared = None
        self.close()  # one lab runs at a time
        return self.enter_context(booted(self._folders.mktemp("lab"), **options))


def shared_lab(set_up):
    """Makes a fixture of `set_up(boot)`. It runs again after a test that failed, or that is marked `spoils`."""

    @pytest.fixture(name=set_up.__name__)
    def fixture(request, labs):
        failures = request.session.testsfailed
        labs.shared = labs.shared or set_up(labs)
        yield labs.shared
        if request.node.get_closest_marker("spoils") or request.session.testsfailed > failures:
            labs.shared = None

    return fixture

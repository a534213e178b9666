from pathlib import Path

import pytest

from tests import suites

LAB_TESTS = Path(__file__).parent / "lab"
UNIT_TESTS = Path(__file__).parent / "unit"


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("faults"):
        first, _, last = metafunc.config.getoption("--seed").partition("-")
        metafunc.parametrize("seed", range(int(first), int(last or first) + 1))


def pytest_ignore_collect(collection_path, config):
    """Save the time to import the tests that --part leaves out."""
    left_out = {"unit": LAB_TESTS, "lab": UNIT_TESTS}.get(config.option.part)
    return True if collection_path == left_out else None


def pytest_itemcollected(item):
    if item.path.is_relative_to(LAB_TESTS):
        item.add_marker(pytest.mark.lab)
    if item.path.is_relative_to(LAB_TESTS / "upstream"):
        item.add_marker(pytest.mark.upstream)


def pytest_collection_modifyitems(config, items):
    wanted = suites.selected(config)
    config.hook.pytest_deselected(items=[item for item in items if suites.suite_of(item) not in wanted])
    items[:] = [item for item in items if suites.suite_of(item) in wanted]


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    """With --download, fill the lab's cache in place of running the tests."""
    if not session.config.option.download or session.config.option.collectonly:
        return None
    from tests import downloads  # it needs Linux, as the lab does

    downloads.fetch({suites.suite_of(item) for item in session.items})
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Under --full in CI, fail a test that skips: whatever it lacks has to be installed there."""
    report = yield
    if report.skipped and item.config.option.speed == "full" and suites.in_ci():
        report.outcome, report.longrepr = "failed", f"No test may skip in CI: {report.longrepr}"
    return report

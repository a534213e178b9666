from pathlib import Path

import pytest

LAB_TESTS = Path(__file__).parent / "lab"


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked long")
    parser.addoption("--manual", action="store_true", help="also run the commands of the manual's guides")
    parser.addoption(
        "--faults", type=int, default=0, metavar="N", help="also run the fault suite, with N faults a seed"
    )
    parser.addoption(
        "--upstream",
        type=Path,
        metavar="DIR",
        help="also run the upstream suite, on the image archives in DIR",
    )
    parser.addoption("--seed", default="1", help="of the fault suite: a number, or a range such as 1-6")
    parser.addoption(
        "--fault-records",
        type=Path,
        metavar="DIR",
        help="keep each passed seed's counts there, and skip those seeds",
    )


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("faults"):
        first, _, last = metafunc.config.getoption("--seed").partition("-")
        metafunc.parametrize("seed", range(int(first), int(last or first) + 1))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.is_relative_to(LAB_TESTS):
            item.add_marker(pytest.mark.lab)
        if item.path.is_relative_to(LAB_TESTS / "upstream"):
            item.add_marker(pytest.mark.upstream)
    for mark in ("long", "manual", "faults", "upstream"):
        if not config.getoption(f"--{mark}"):
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(mark)])
            items[:] = [item for item in items if not item.get_closest_marker(mark)]

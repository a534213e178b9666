"""The options that choose tests, and the suites that they choose. pyproject.toml loads this as a plugin."""

import os
from pathlib import Path

# Each speed runs its own suite and all those before it.
SPEEDS = ("quick", "short", "full", "long")
# Each of these runs only when its option is given, at any speed.
EXTRAS = ("manual", "faults", "upstream")


def pytest_addoption(parser):
    add = parser.getgroup("kdeploy").addoption
    for speed, description in {
        "quick": "run only the tests that need no lab",
        "full": "run most features in the lab, as CI does; a path, -k or -m implies it",
        "long": "run --full, and the slow tests of rare faults",
    }.items():
        add(f"--{speed}", dest="speed", action="store_const", const=speed, help=description)
    add("--manual", action="store_true", help="also run the commands of the manual's guides")
    add("--upstream", type=Path, metavar="DIR", help="also run the upstream suite, on the archives in DIR")
    add("--faults", type=int, default=0, metavar="N", help="also run the fault suite, with N faults a seed")
    add("--seed", default="1", help="of the fault suite: a number, or a range such as 1-6")
    add("--fault-records", type=Path, metavar="DIR", help="keep passed seeds' counts there, and skip those")
    add("--part", choices=("unit", "lab"), help="run only that part of the selected tests")
    add("--download", action="store_true", help="fetch what the selected tests need, and run none")


def suite_of(test):
    """Return the suite that a test is marked with. Without a mark, a lab test is in `full`."""
    for suite in (*EXTRAS, "long", "short"):
        if test.get_closest_marker(suite):
            return suite
    return "full" if test.get_closest_marker("lab") else "quick"


def selected(config):
    """Return the suites that pytest's arguments ask for."""
    option = config.option
    names_tests = config.args_source is config.ArgsSource.ARGS or option.keyword or option.markexpr
    speed = option.speed or ("full" if names_tests else "short")
    suites = {*SPEEDS[: SPEEDS.index(speed) + 1], *(extra for extra in EXTRAS if getattr(option, extra))}
    return {"unit": {"quick"}, "lab": suites - {"quick"}, None: suites}[option.part]


def in_ci():
    return os.environ.get("CI", "").lower() in ("true", "1")

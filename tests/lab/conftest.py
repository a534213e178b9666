import pytest

from kdeploy.lab import obstacle
from tests.lab.sharing import Labs
from tests.suites import in_ci


@pytest.fixture(scope="package", autouse=True)
def usable_machine():
    if reason := obstacle():
        if in_ci():
            pytest.fail(f"lab tests may not skip in CI: {reason}", pytrace=False)
        pytest.skip(reason)


@pytest.fixture(scope="module")
def labs(tmp_path_factory):
    with Labs(tmp_path_factory) as labs:
        yield labs


@pytest.fixture
def boot(labs):
    """Call it with `booted`'s options. The lab goes when the test ends."""
    yield labs
    labs.shared = None
    labs.close()

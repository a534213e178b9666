import pytest

from tests.lab.charts.helpers import want
from tests.lab.workloads import up


@pytest.fixture
def emptied(lab):
    """Remove the test's charts and manifests afterwards, so that the next one can share the cluster."""
    yield
    want(lab)
    up(lab)

import pytest

from tests.unit.observe.local_host import LocalHost


@pytest.fixture(params=["sh", "bash"])
def host(tmp_path, request):
    """Debian's sh is dash, and RHEL's is bash."""
    return LocalHost(tmp_path, request.param)

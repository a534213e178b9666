import io
from types import SimpleNamespace

import pytest

from kdeploy.features.maintenance.tunnel import _ApiServers
from kdeploy.support.errors import KdeployError, TransientError


def test_the_tunnel_moves_to_whichever_api_server_answers():
    up = {"n2"}

    def host(name):
        def dial(*_):
            if name not in up:
                raise TransientError("refused", node=name)
            return io.StringIO(name)

        return SimpleNamespace(ssh=SimpleNamespace(dial=dial))

    servers = _ApiServers([host("n1"), host("n2")], 1)
    assert servers.dial().read() == "n2"
    up.add("n1")
    assert servers.dial().read() == "n2"
    up.remove("n2")
    assert servers.dial().read() == "n1"
    up.clear()
    with pytest.raises(KdeployError, match="The same happened"):
        servers.dial()

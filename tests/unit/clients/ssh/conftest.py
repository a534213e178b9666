import os
import subprocess
from pathlib import Path

import pytest

from kdeploy.clients.ssh import SshPool, ssh_config
from tests.unit.clients.ssh.sshd import SSHD, Sshd, TcpServer, keygen, wait_until


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Keeps the tester's own keys, agent and configuration out."""
    (tmp_path / "home/.ssh").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setattr(ssh_config, "SYSTEM_DIRECTORY", tmp_path / "etc")
    return tmp_path / "home"


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    for kind in ("ed25519", "ecdsa", "rsa"):
        keygen(directory / kind, kind)
    for name in ("client", "other", "authority"):
        keygen(directory / name)
    return directory


@pytest.fixture
def start_sshd(tmp_path, keys):
    if SSHD is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("sshd is not installed")
    if os.geteuid() == 0 and Path("/run").is_dir():
        Path("/run/sshd").mkdir(exist_ok=True)  # otherwise made by the service, which need not run
    started = []

    def start(*options, listen="127.0.0.1"):
        started.append(Sshd(tmp_path / f"sshd{len(started)}", keys, options, listen))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def sshd(start_sshd):
    return start_sshd()


@pytest.fixture(params=["yes", "no"], ids=["forwarding", "relaying"])
def either_way(request, start_sshd, pool):
    """A connection to a host that allows forwarding, and then to one that does not."""
    return pool.connection(start_sshd(f"AllowTcpForwarding {request.param}").target())


@pytest.fixture
def warned():
    """The warnings that `pool` has given."""
    return []


@pytest.fixture
def pool(warned):
    with SshPool(20, warned.append) as pool:
        yield pool


@pytest.fixture
def serve():
    started = []

    def start(handler):
        started.append(TcpServer(handler))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def agent(tmp_path_factory, monkeypatch):
    """Adds keys to a real ssh-agent."""
    path = tmp_path_factory.mktemp("agent") / "s"
    process = subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL)
    wait_until(path.exists)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
    yield lambda *keys: subprocess.run(["ssh-add", "-q", *keys], check=True)
    process.terminate()
    process.wait()

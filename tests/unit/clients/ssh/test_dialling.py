import random
import socket
import threading

import pytest

from kdeploy.clients.ssh.forwarding import LocalForwarder
from kdeploy.clients.ssh.stream import RelayStream
from kdeploy.support.errors import InputError, KdeployError, TransientError
from kdeploy.support.parallel import attempt_each
from tests.unit.clients.ssh.sshd import echo, free_port, read_all, wait_until


def test_concurrent_dials_each_get_their_own_outcome(either_way, serve):
    open_port, closed_port = serve(echo).port, free_port()

    def ping(port):
        with either_way.dial("127.0.0.1", port, 30) as stream:
            stream.sendall(b"\0ping\xff")
            return read_all(stream, 6)

    outcomes = attempt_each(ping, [open_port, closed_port] * 15)
    assert outcomes[::2] == [b"\0ping\xff"] * 15
    assert {(type(error), error.code) for error in outcomes[1::2]} == {(TransientError, "connection_refused")}


def test_the_servers_close_is_seen(either_way, serve):
    with either_way.dial("127.0.0.1", serve(lambda client: client.sendall(b"bye")).port, 20) as stream:
        stream.settimeout(20)
        assert read_all(stream) == b"bye"


def test_forwarding_is_asked_for_once_and_relays_leave_nothing_behind(start_sshd, pool, serve):
    sshd, server = start_sshd("AllowTcpForwarding no", "MaxSessions 2"), serve(echo)
    connection = pool.connection(sshd.target())
    for _ in range(5):
        connection.dial("127.0.0.1", server.port, 20).close()
    assert connection.relaying
    assert sshd.log.count("refused local port forward") == 1
    wait_until(lambda: [client.fileno() for client in server.accepted] == [-1] * 5)


def test_relaying_without_bash_names_the_setting(start_sshd, pool):
    sshd = start_sshd("AllowTcpForwarding no")
    sshd.install("bash", "exec no-such-shell")
    with pytest.raises(KdeployError, match="AllowTcpForwarding") as caught:
        pool.connection(sshd.target()).dial("127.0.0.1", sshd.port, 20)
    assert caught.value.code == "ssh_forwarding"


def test_the_forwarder_is_full_duplex_and_survives_half_close(either_way, serve, monkeypatch):
    monkeypatch.setattr(RelayStream, "quiet_period", 1.0)
    port, data = serve(echo).port, random.Random(1).randbytes(6 << 20)
    with (
        LocalForwarder(lambda: either_way.dial("127.0.0.1", port, 20), 0) as forwarder,
        socket.create_connection(("127.0.0.1", forwarder.port), 30) as client,
    ):
        threading.Thread(target=lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR))).start()
        assert read_all(client) == data


def test_the_forwarder_outlives_a_failed_dial_and_ends_its_clients_on_exit(sshd, pool, serve):
    connection, ports, errors = pool.connection(sshd.target()), [serve(echo).port, free_port()], []
    with LocalForwarder(
        lambda: connection.dial("127.0.0.1", ports.pop(), 20), 0, on_error=errors.append
    ) as tunnel:
        with socket.create_connection(("127.0.0.1", tunnel.port), 20) as refused:
            assert refused.recv(1) == b""
        client = socket.create_connection(("127.0.0.1", tunnel.port), 20)
        client.sendall(b"x")
        assert client.recv(1) == b"x"
        with pytest.raises(InputError, match="in use"), LocalForwarder(connection.open, tunnel.port):
            pass
    with client:
        assert client.recv(1) == b""
    assert [error.code for error in errors] == ["connection_refused"]

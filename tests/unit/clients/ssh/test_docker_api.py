import base64
import io
import json
import os
import random
import shutil
import sys
import threading
from unittest.mock import Mock

import pytest

from kdeploy.clients.docker_api import DockerApi, DockerConflictError, DockerNotFoundError
from kdeploy.clients.host import docker_cli
from kdeploy.clients.ssh.failures import StreamTimeoutError
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.parallel import each
from tests.unit.clients.ssh.fake_engine import RELAY, Engine
from tests.unit.clients.ssh.sshd import wait_until

IMAGE = "mirror.invalid:503/timeout/etcd:v3"
PAGE = (
    r'"<html>\r\n<head><style>b{}</style><title>403 Forbidden</title></head><body>timeout 503</body></html>"'
)


def api_for(connection, engine, sudo, timeout):
    return DockerApi(connection, docker_cli(str(engine.path), sudo), str(engine.path), timeout)


@pytest.fixture
def engine(tmp_path_factory):
    engine = Engine(tmp_path_factory.mktemp("d") / "it's.sock")
    yield engine
    engine.stop()


@pytest.fixture
def sshd(start_sshd):
    sshd = start_sshd("MaxSessions 4")
    relay = sshd.bin / "relay.py"
    relay.write_text(RELAY)
    sshd.install("docker", f'exec {shutil.which("docker") or f"{sys.executable} {relay}"} "$@"')
    return sshd


@pytest.fixture
def connection(sshd, pool):
    return pool.connection(sshd.target())


@pytest.fixture
def api(connection, engine):
    return api_for(connection, engine, False, 20)


def inspect(api, name="web"):
    return api.call(lambda client: client.inspect_container(name))["Id"]


def failure(action) -> KdeployError:
    with pytest.raises(KdeployError) as caught:
        action()
    assert caught.value.node == "n1"
    return caught.value


@pytest.mark.parametrize(
    ("newest", "oldest", "chosen"),
    [("1.39", "1.12", "1.39"), ("1.52", "1.44", "1.44"), ("1.60", "1.50", "1.50")],
)
def test_the_version_is_negotiated(api, engine, newest, oldest, chosen):
    engine.version = {"ApiVersion": newest, "MinAPIVersion": oldest}
    inspect(api)
    assert [path for path, *_ in engine.seen] == ["/version", f"/v{chosen}/containers/web/json"]


def test_three_channels_serve_all_threads_and_give_way_to_commands(api, engine, connection):
    with connection.start("cat"):
        assert each(lambda n: inspect(api, f"c{n}"), range(60)) == [f"c{n}" for n in range(60)]
        assert len(set(engine.requests)) <= 3
        together = threading.Barrier(3)  # so that all three channels exist, and fill MaxSessions
        each(
            lambda _: api.call(lambda client: (client.inspect_container("web"), together.wait(20))), range(3)
        )
        assert connection.run("echo free", timeout=20).stdout == b"free\n"


def test_one_of_many_hosts_keeps_one_idle_channel(api, engine, connection):
    connection.is_one_of_many = True
    inspect(api)
    together = threading.Barrier(3)

    def hold_a_channel(client):
        reply = client.get_archive("web", "/")[0]
        together.wait(20)
        return b"".join(reply)

    engine.archive = b"data"
    for _ in range(4):
        known = set(engine.requests)
        assert each(lambda _: api.call(hold_a_channel), range(3)) == [b"data"] * 3
        assert len(set(engine.requests) - known) >= 2


def test_archives_and_logs_reuse_one_channel(api, engine):
    data = random.Random(1).randbytes(3 << 20)
    for body in (data, io.BytesIO(data), iter([data[:5], data[5:]])):
        api.call(lambda client, body=body: client.put_archive("web", "/", body))
        assert api.call(lambda client: b"".join(client.get_archive("web", "/")[0])) == data
    assert api.call(lambda client: client.logs("web")) == b"outerr"
    assert len(set(engine.requests)) == 1
    assert api.call(lambda client: list(client.logs("web", stream=True))) == [b"out", b"err"]


def test_unread_replies_do_not_spoil_later_calls(api, engine):
    engine.archive = bytes(1 << 20)
    for _ in range(5):
        api.call(lambda client: client.get_archive("web", "/"))
    assert inspect(api) == "web"


def test_the_operators_docker_settings_stay_at_home(api, engine, home):
    (home / ".docker").mkdir()
    login = {"mirror.invalid:503": {"auth": base64.b64encode(b"me:private").decode()}}
    settings = {"auths": login, "proxies": {"default": {"httpProxy": "http://proxy.invalid"}}}
    (home / ".docker/config.json").write_text(json.dumps(settings))
    api.call(lambda client: (client.create_container(IMAGE), client.pull(IMAGE)))
    assert "proxy.invalid" not in str(engine.seen)
    assert "X-Registry-Auth" not in str(engine.seen)


@pytest.mark.parametrize(
    ("status", "kind"), [(404, DockerNotFoundError), (409, DockerConflictError), (500, KdeployError)]
)
def test_api_errors_carry_the_daemons_text(api, status, kind):
    error = failure(lambda: inspect(api, f"status-{status}"))
    assert type(error) is kind
    assert "the daemon's words" in error.message


def test_slow_is_reported_as_slow_and_the_limit_doubles(connection, engine):
    api = api_for(connection, engine, False, 0.3)
    for limit in ("0.3", "0.6"):
        error = failure(lambda: inspect(api, "hang"))
        assert (type(error), error.code) == (TransientError, "docker_slow")
        assert f"within {limit} s" in error.message
        assert "timeouts.docker" in error.remedy


def test_a_restarting_daemon_is_transient_and_a_stopped_one_is_not(api, engine, connection):
    assert failure(lambda: inspect(api, "hang-up")).code == "docker_interrupted"
    inspect(api)
    engine.stop()
    error = failure(lambda: inspect(api))
    assert (type(error), error.code) == (TransientError, "docker_down")
    error = failure(lambda: inspect(api_for(connection, engine, False, 20)))
    assert (type(error), error.code) == (KdeployError, "docker_down")
    restarted = Engine(engine.path)
    assert inspect(api) == "web"
    restarted.stop()


def test_a_call_cut_off_by_an_ssh_drop_is_not_repeated(api, engine, connection):
    inspect(api)
    threading.Thread(
        target=lambda: (wait_until(lambda: len(engine.seen) == 3), connection.disconnect())
    ).start()
    assert failure(lambda: inspect(api, "hang")).code == "ssh_dropped"
    assert inspect(api) == "web"
    assert len(engine.seen) == 4


def test_no_permission(api, engine, sshd):
    engine.path.chmod(0)
    if os.geteuid() == 0:
        real = (sshd.bin / "docker").rename(sshd.bin / "real")
        sshd.install("docker", f'exec setpriv --bounding-set -all --inh-caps -all {real} "$@"')
    assert failure(lambda: inspect(api)).code == "docker_permission"


@pytest.mark.parametrize(
    ("program", "script", "code"),
    [
        ("docker", "exec no-such-docker", "docker_missing"),
        ("docker", "echo unknown command >&2; exit 1", "docker_cli"),
        ("sudo", "echo sudo: a password is required >&2; exit 1", "docker_sudo"),
        ("sudo", "echo sudo: docker: command not found >&2; exit 1", "docker_missing"),
    ],
)
def test_each_way_of_not_reaching_docker(sshd, connection, engine, program, script, code):
    sshd.install(program, script)
    error = failure(lambda: inspect(api_for(connection, engine, program == "sudo", 20)))
    assert (type(error), error.code) == (KdeployError, code)


def test_a_pull_sends_the_login_and_inspects_the_image(api, engine):
    assert api.pull(IMAGE, auth={"username": "u", "password": "p"}, idle_timeout=20)["Id"]
    (pull, headers, _), (inspection, _, _) = engine.seen[-2:]
    assert "tag=v3" in pull
    assert json.loads(base64.urlsafe_b64decode(headers["X-Registry-Auth"])) == {
        "username": "u",
        "password": "p",
    }
    assert inspection.endswith(f"/images/{IMAGE}/json")
    assert "does not have" in failure(lambda: api.pull("status-404", auth=None, idle_timeout=20)).message


def test_a_pull_tells_its_bytes_as_they_arrive(api, engine):
    lines = [
        {"status": "Downloading", "id": "a", "progressDetail": {"current": n, "total": 9}} for n in (2, 7)
    ]
    engine.pull, seen = (200, lines), []
    api.pull(IMAGE, auth=None, idle_timeout=20, on_progress=lambda m: seen.append((m.received, m.total)))
    assert seen == [(2, 9), (7, 9)]


def test_pull_failures_are_permanent_unless_they_can_pass(api, engine):
    get = 'Get "https://mirror.invalid:503/v2/": '
    permanent = [
        f"error parsing HTTP 403 response body: invalid character '<' looking for beginning of value: {PAGE}",
        f"manifest for {IMAGE} not found: manifest unknown: manifest unknown",
        "unauthorized: authentication required",
        get + "no basic auth credentials",
        get + "tls: failed to verify certificate: x509: certificate signed by unknown authority",
        get + "dial tcp: lookup mirror.invalid on 127.0.0.53:53: no such host",
        get + "dial tcp 127.0.0.1:503: connect: connection refused",
        "failed to register layer: write /usr/bin/timeout: no space left on device",
        f"something new about {IMAGE}",
    ]
    passing = [
        "received unexpected HTTP status: 503 Service Unavailable",
        "unexpected status from HEAD request to https://mirror.invalid/v2/x: 500 Internal Server Error",
        get + "net/http: TLS handshake timeout",
        get + "dial tcp 127.0.0.1:403: i/o timeout",
        "unexpected EOF",
    ]
    for text in permanent + passing:
        inside_200 = [{"status": "Pulling"}, {"errorDetail": {"message": text}}]
        for engine.pull in ((500, [{"message": text}]), (200, inside_200)):
            error = failure(lambda: api.pull(IMAGE, auth=None, idle_timeout=20))
            assert (isinstance(error, TransientError), error.code) == (text in passing, "image_pull"), text
            assert error.message.startswith(f"cannot pull {IMAGE} from mirror.invalid:503: {text[:20]}")
            assert "<" not in error.message and "b{}" not in error.message


def test_a_stalled_pull_ends(api, engine):
    engine.pull = (200, [{"status": "Pulling"}, None])
    error = failure(lambda: api.pull(IMAGE, auth=None, idle_timeout=0.3))
    assert isinstance(error, TransientError)
    assert "without progress" in error.message
    assert "timeouts.pull" in error.remedy


def test_a_daemon_that_answers_nothing_gets_no_longer_waits(connection, engine, monkeypatch):
    monkeypatch.setattr(DockerApi, "_run", Mock(side_effect=StreamTimeoutError("silence")))
    api = api_for(connection, engine, False, 0.3)
    for _ in range(2):
        error = failure(lambda: inspect(api))
        assert "within 0.3 s" in error.message and "timeouts.docker" not in error.remedy

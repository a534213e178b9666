import random
import shlex
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import paramiko
import pytest
from paramiko import common

from kdeploy.clients.ssh import CommandResult, SshPool, StreamTimeoutError
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.parallel import each
from tests.unit.clients.ssh.sshd import Cable, read_all, wait_until

AWKWARD = 'it\'s "$(id)" `id` \\ \\\\ \\n !! 100% {{ x }} é\n\tnext line'


@pytest.mark.parametrize("shell", ["sh", "bash", "tcsh", "fish", "zsh"])
def test_any_login_shell_and_its_noise(start_sshd, pool, shell):
    if not (path := shutil.which(shell)):
        pytest.skip(f"{shell} is not installed")
    sshd = start_sshd(f'ForceCommand printf noise; printf noise >&2; exec {path} -c "$SSH_ORIGINAL_COMMAND"')
    command = f"printf %s {shlex.quote(AWKWARD)}; cat; echo oops >&2; exit 7"
    result = pool.connection(sshd.target()).run(command, stdin=b"\0\xff", timeout=20)
    assert result == CommandResult(7, AWKWARD.encode() + b"\0\xff", "oops\n")


def test_an_account_that_runs_no_commands(start_sshd, pool):
    sshd = start_sshd("ForceCommand echo Please log in as ubuntu.")
    with pytest.raises(KdeployError, match="Please log in as ubuntu") as caught:
        pool.connection(sshd.target()).run("true", timeout=20)
    assert caught.value.code == "ssh_shell"


def test_large_input_and_outputs_do_not_block_each_other_or_rekeying(start_sshd, pool):
    connection = pool.connection(start_sshd("RekeyLimit 1M").target())
    data = random.Random(1).randbytes(8 << 20)
    result = connection.run("head -c 5000000 /dev/zero >&2; echo end >&2; cat", stdin=data, timeout=60)
    assert result.stdout == data
    assert result.stderr.endswith("\0end\n")
    assert connection.run("exit 3", stdin=data, timeout=60).status == 3
    assert connection.run("kill -9 $$", timeout=20).status == 255


def test_input_that_waited_while_its_command_ended_is_not_sent(sshd, pool, monkeypatch, tmp_path):
    connection = pool.connection(sshd.target())
    waiting, released = threading.Event(), threading.Event()
    send = paramiko.Transport._send_user_message

    def hold_back(link, message):
        # A renewal of keys holds a packet back like this, for any length of time.
        if b"stale" in message.asbytes():
            waiting.set()
            released.wait(60)
        send(link, message)

    monkeypatch.setattr(paramiko.Transport, "_send_user_message", hold_back)
    with connection.start(f"until [ -e {tmp_path}/end ]; do sleep 0.05; done") as first:
        writer = threading.Thread(target=first.sendall, args=[b"stale"])
        writer.start()
        assert waiting.wait(20)
        (tmp_path / "end").touch()
        assert first.recv(1) == b"" and first.exit_status(20) == 0
    with connection.start("cat") as second:
        second.settimeout(20)
        second.sendall(b"one ")
        assert read_all(second, 4) == b"one "
        released.set()
        writer.join()
        second.sendall(b"two")
        assert read_all(second, 3) == b"two"


def test_a_stream_is_like_a_socket(sshd, pool):
    with pool.connection(sshd.target()).start("cat; echo done >&2; exit 4") as stream:
        stream.sendall(b"ping")
        assert read_all(stream, 4) == b"ping"
        stream.settimeout(0.05)
        with pytest.raises(TimeoutError):
            stream.recv(1)
        stream.settimeout(20)
        stream.shutdown_write()
        assert (stream.recv(1), stream.exit_status(20), stream.stderr_text()) == (b"", 4, "done\n")


@pytest.mark.parametrize("command", ["sleep 2", "yes"])
def test_a_late_command_leaves_the_connection_usable(sshd, pool, command):
    connection = pool.connection(sshd.target())
    with pytest.raises(StreamTimeoutError, match=r"within 0\.2 s"):
        connection.run(command, timeout=0.2)
    assert connection.run("true", timeout=20).status == 0
    assert sshd.log.count("Accepted publickey") == 1


@pytest.mark.parametrize("spare", [False, True])
@pytest.mark.parametrize("limit", [2, 4, 10])
def test_commands_queue_within_max_sessions(start_sshd, pool, limit, spare):
    connection = pool.connection(start_sshd(f"MaxSessions {limit}").target())
    connection.keeps_a_spare = spare
    with connection.start("cat"):
        outputs = each(lambda n: connection.run(f"echo {n}", timeout=60).stdout, range(60))
    assert outputs == [b"%d\n" % n for n in range(60)]


def with_spare(connection):
    connection.keeps_a_spare = True
    connection.run("true", timeout=20)
    sessions = connection._sessions
    wait_until(lambda: sessions._spare)
    return sessions._spare


def test_with_a_spare_session_a_command_starts_without_an_answer_from_sshd(sshd, pool, serve):
    cable = Cable(sshd.port)
    connection = pool.connection(sshd.target(port=serve(cable).port))
    with_spare(connection)
    cable.frozen = True
    connection.start("true", timeout=1).close()


def test_a_spare_session_that_has_been_closed_is_passed_over(sshd, pool):
    connection = pool.connection(sshd.target())
    with_spare(connection).close()
    assert connection.run("echo still", timeout=20).stdout == b"still\n"


@pytest.mark.parametrize("delay", [0, 0.15], ids=["near", "far"])
def test_max_sessions_that_is_too_low_is_named(start_sshd, pool, serve, delay):
    sshd = start_sshd("MaxSessions 1")
    cable = Cable(sshd.port)
    connection = pool.connection(sshd.target(port=serve(cable).port))
    with connection.start("cat"):
        cable.delay = delay
        with pytest.raises(KdeployError, match="MaxSessions is too low") as caught:
            connection.run("true", timeout=2)
    assert not isinstance(caught.value, TransientError)


@pytest.mark.parametrize("bastion", [False, True])
def test_a_drop_fails_calls_in_flight_and_the_next_call_reconnects(sshd, pool, serve, bastion):
    server = serve(Cable(sshd.port))
    cabled = sshd.target(port=server.port)
    connection = pool.connection(sshd.target(bastion=cabled) if bastion else cabled)
    stream = connection.start("echo up; cat")
    assert read_all(stream, 3) == b"up\n"
    server.cut()
    for call in (lambda: stream.recv(1), lambda: stream.sendall(b"x"), lambda: stream.exit_status(20)):
        with pytest.raises(TransientError) as caught:
            call()
        assert (caught.value.code, caught.value.node) == ("ssh_dropped", "n1")
    assert connection.run("echo again", timeout=20).stdout == b"again\n"


def test_a_quiet_host_is_kept_and_a_dead_one_is_dropped(sshd, serve):
    cable = Cable(sshd.port)
    with SshPool(0.4) as pool:
        connection = pool.connection(sshd.target(port=serve(cable).port))
        wait_until(lambda: opens(connection))
        assert connection.run("sleep 3; echo late", timeout=30).stdout == b"late\n"
        cable.frozen = True
        with pytest.raises(TransientError, match="no keepalive"):
            connection.run("true", timeout=600)


def opens(connection) -> bool:
    try:
        connection.open()
    except TransientError:
        return False
    return True


def test_closing_unblocks_every_thread(start_sshd, serve):
    sshd = start_sshd("MaxSessions 2")
    cable = Cable(sshd.port)
    mute = serve(read_all)
    pool = SshPool(600)
    connection = pool.connection(sshd.target(bastion=sshd.target(port=serve(cable).port)))
    reading, writing = connection.start("cat"), connection.start("cat")
    cable.frozen = True
    calls = [
        lambda: reading.recv(1),
        lambda: writing.sendall(bytes(20 << 20)),
        lambda: connection.run("true", timeout=600),
        lambda: connection.dial("127.0.0.1", sshd.port, 600),
        pool.connection(sshd.target(port=mute.port)).open,
    ]
    with ThreadPoolExecutor(len(calls)) as threads:
        futures = [threads.submit(call) for call in calls]
        wait_until(lambda: mute.accepted)
        pool.close()
        assert [future.exception(20).code for future in futures] == ["ssh_closed"] * len(calls)
    with pytest.raises(KdeployError, match="closed by kdeploy"):
        pool.connection(sshd.target()).open()


@pytest.mark.parametrize("late", [common.cMSG_CHANNEL_EOF, common.cMSG_CHANNEL_DATA])
def test_input_for_a_command_that_just_ended_does_not_cost_the_connection(sshd, pool, monkeypatch, late):
    connection = pool.connection(sshd.target())
    link = connection.link()
    send = link._send_user_message

    def dawdle(message):
        if message.asbytes()[:1] == late and threading.current_thread() is not link:
            time.sleep(0.3)
        send(message)

    monkeypatch.setattr(link, "_send_user_message", dawdle)
    for _ in range(2):
        assert connection.run("true", stdin=b"unread", timeout=20).status == 0
    assert connection.link() is link

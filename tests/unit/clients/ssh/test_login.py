import errno
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from kdeploy.clients.ssh import SshPool, SshTarget, UnreachableError
from kdeploy.support.errors import InputError, KdeployError, TransientError
from kdeploy.support.parallel import attempt_each, each
from tests.unit.clients.ssh.sshd import USER, Cable, free_port, keygen, read_all, sign

PROXY = """
import os, select, socket, sys
server = socket.create_connection((sys.argv[1], int(sys.argv[2])))
while data := os.read(source := select.select([0, server.fileno()], [], [])[0][0], 65536):
    os.write(1 if source else server.fileno(), data)
"""


def works(pool, target) -> bool:
    return pool.connection(target).run("echo hello", timeout=20).stdout == b"hello\n"


def failure(pool, target) -> KdeployError:
    with pytest.raises(KdeployError) as caught:
        pool.connection(target).open()
    assert caught.value.node == target.name
    assert caught.value.remedy
    return caught.value


@pytest.mark.parametrize(
    ("kind", "style", "passphrase"),
    [
        ("ed25519", "RFC4716", "secret"),
        ("rsa", "PEM", ""),
        ("rsa", "PKCS8", "secret"),
        ("ecdsa", "PKCS8", ""),
    ],
)
def test_inline_keys_of_every_format(sshd, pool, tmp_path, kind, style, passphrase):
    key = keygen(tmp_path / "key", kind, passphrase, "-m", style)
    sshd.authorize(key)
    target = sshd.target(key_path=None, key=key.read_text(), passphrase=passphrase or None)
    assert works(pool, target)
    assert "secret" not in repr(target) and "PRIVATE" not in repr(target)


def test_default_key_file_and_tilde(sshd, pool, home):
    shutil.copy(sshd.key, home / ".ssh/id_ed25519")
    assert works(pool, sshd.target(key_path=None, user=None))
    assert works(pool, sshd.target(key_path=Path("~/.ssh/id_ed25519")))


def test_a_bad_key_is_reported_before_dialling(sshd, pool, tmp_path):
    locked = keygen(tmp_path / "locked", "ed25519", "secret")
    for path, expected in [
        (locked, "passphrase"),
        (tmp_path / "absent", "cannot read"),
        (None, "no SSH key"),
    ]:
        error = failure(pool, sshd.target(key_path=path))
        assert (type(error), error.code) == (InputError, "ssh_key")
        assert expected in error.message
    assert "Connection from" not in sshd.log


def test_the_agent_serves_many_hosts_and_needs_no_key_file(sshd, pool, agent, keys, tmp_path):
    agent(keys / "other", sshd.key)
    targets = [sshd.target(name=f"n{n}", use_agent=True, key_path=tmp_path / "absent") for n in range(4)]
    assert all(each(lambda target: works(pool, target), targets))


def test_an_encrypted_key_is_taken_from_the_agent(sshd, pool, agent, tmp_path):
    key = keygen(tmp_path / "key", "rsa")
    sshd.authorize(key)
    agent(key)
    subprocess.run(["ssh-keygen", "-q", "-p", "-N", "secret", "-f", key], check=True, capture_output=True)
    Path(f"{key}.pub").unlink()
    assert works(pool, sshd.target(key_path=key))


@pytest.mark.parametrize("kind", ["ed25519", "rsa", "ecdsa"])
def test_certificates(start_sshd, pool, agent, keys, tmp_path, kind):
    sshd = start_sshd(f"TrustedUserCAKeys {keys}/authority.pub")
    key = keygen(tmp_path / "key", kind)
    beside = sign(keys / "authority", key)
    agent(key)
    assert works(pool, sshd.target(key_path=key))
    moved = beside.rename(tmp_path / "certificate")
    assert works(pool, sshd.target(key_path=key, certificate_path=moved))
    assert works(pool, sshd.target(key_path=None, use_agent=True))
    assert works(pool, sshd.target(key_path=None, use_agent=True, certificate=moved.read_text()))
    assert "another key" in failure(pool, sshd.target(certificate_path=moved)).message
    assert failure(pool, sshd.target(name="bare", key_path=key)).code == "ssh_auth"


@pytest.mark.parametrize(
    ("option", "key", "code", "words"),
    [
        ("MaxAuthTries 6", "other", "ssh_auth", "accepted none of"),
        ("MaxAuthTries 1", "other", "ssh_auth", "MaxAuthTries"),
        ("PubkeyAuthentication no", "client", "ssh_auth", "not keys"),
        ("AuthenticationMethods publickey,password", "client", "ssh_auth", "also wants password"),
        ("Ciphers chacha20-poly1305@openssh.com", "client", "ssh_algorithms", "ciphers"),
    ],
)
def test_refusals_by_sshd(start_sshd, pool, keys, capfd, option, key, code, words):
    error = failure(pool, start_sshd(option).target(key_path=keys / key))
    assert (error.code, isinstance(error, TransientError)) == (code, False)
    assert words in error.message
    assert capfd.readouterr().err == ""


def test_a_closed_port(sshd, pool):
    error = failure(pool, sshd.target(port=free_port()))
    assert (type(error), error.code) == (UnreachableError, "ssh_unreachable")
    assert "refused" in error.message


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        (socket.gaierror(socket.EAI_NONAME, "Name or service not known"), "could not be resolved"),
        (OSError(errno.EHOSTUNREACH, "No route to host"), "no route"),
        (TimeoutError("timed out"), "timed out"),
    ],
)
def test_each_network_failure_has_its_own_message(sshd, pool, monkeypatch, cause, words):
    def fail(*_, **__):
        raise cause

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    error = failure(pool, sshd.target())
    assert isinstance(error, UnreachableError)
    assert words in error.message


def test_a_host_that_is_slow_to_greet_is_not_unreachable(sshd, serve):
    with SshPool(0.3) as pool:
        error = failure(pool, sshd.target(port=serve(read_all).port))
    assert (type(error), error.code) == (TransientError, "ssh_slow")


def test_another_service_on_the_port(sshd, pool, serve):
    server = serve(lambda client: (client.recv(100), client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")))
    error = failure(pool, sshd.target(port=server.port))
    assert error.code == "ssh_protocol"
    assert "HTTP/1.1 400" in error.message


def test_a_reset_handshake_is_retried(sshd, pool, serve):
    server = serve(lambda client: len(server.accepted) > 2 and Cable(sshd.port)(client))
    assert works(pool, sshd.target(port=server.port))


def test_proxy_commands_stay_under_the_jump_hosts_max_startups(start_sshd, pool, home):
    # sshd frees a slot only after it has confirmed the login, but always before it forwards.
    # So the limit is exact for a jump host, and not for `node`, which stands for 24 machines.
    jump, node = start_sshd("MaxStartups 10"), start_sshd("MaxStartups 100")
    (home / "known").write_text(f"[{jump.address}]:{jump.port} {jump.host_keys['ed25519']}\n")
    options = f"-F none -oUserKnownHostsFile={home}/known -i {jump.key} -p {jump.port}"
    command = f"ssh {options} -W %h:%p {USER}@{jump.address}"
    each(lambda n: pool.connection(node.target(name=f"n{n}", proxy_command=command)).open(), range(24))
    assert jump.log.count("Accepted publickey") == 24
    assert "MaxStartups" not in jump.log


def test_ipv6(start_sshd, pool):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    assert works(pool, start_sshd(listen="::1").target())


def test_proxy_command(sshd, pool, tmp_path):
    (tmp_path / "proxy.py").write_text(PROXY)
    assert works(pool, sshd.target(proxy_command=f"{sys.executable} {tmp_path}/proxy.py %h %p"))
    error = failure(pool, sshd.target(proxy_command="echo no token for %r >&2"))
    assert error.code == "ssh_proxy"
    assert f"no token for {USER}" in error.message


def test_hosts_share_one_bastion_connection(start_sshd, pool):
    bastion, node = start_sshd(), start_sshd("AllowTcpForwarding no")
    targets = [node.target(name=f"n{n}", bastion=bastion.target(name="bastion")) for n in range(12)]
    assert all(each(lambda target: works(pool, target), targets))
    assert bastion.log.count("Accepted publickey") == 1
    assert pool.jump_host_keys() == {"bastion": bastion.host_keys["ed25519"]}


def test_bastion_failures_are_not_blamed_on_the_node(start_sshd, sshd, pool, keys):
    def through(bastion, **changes):
        return failure(pool, sshd.target(bastion=bastion, **changes))

    down = through(sshd.target(port=free_port()))
    assert (type(down), down.code) == (TransientError, "ssh_bastion")
    assert through(start_sshd("AllowTcpForwarding no").target()).code == "ssh_bastion_forwarding"
    changed = through(sshd.target(name="gate", pinned_key=(keys / "other.pub").read_text()))
    assert (changed.code, changed.exit_code) == ("host_key_changed", 3)
    assert "kdeploy trust gate" in changed.remedy
    assert isinstance(through(sshd.target(), port=free_port()), UnreachableError)


def test_a_bastion_sees_one_failed_login_however_many_hosts_are_behind_it(sshd, pool, keys):
    targets = [sshd.target(name=f"n{n}", bastion=sshd.target(key_path=keys / "other")) for n in range(6)]
    errors = attempt_each(lambda target: works(pool, target), targets, limit=2)
    assert [(error.code, error.node) for error in errors] == [("ssh_bastion_auth", f"n{n}") for n in range(6)]
    assert sshd.log.count("Connection from") == 1


def test_everything_can_come_from_ssh_config(start_sshd, pool, home):
    jump, node = start_sshd(), start_sshd()
    (home / ".ssh/config").write_text(
        f"Host node\n Port {node.port}\n ProxyJump gate,{USER}@gate:{jump.port}\n"
        f"Host gate\n Port {jump.port}\nHost *\n HostName 127.0.0.1\n IdentityFile {node.key}\n"
    )
    assert works(pool, SshTarget("n1", "node"))
    assert jump.log.count("Accepted publickey") == 2


def test_identities_only_leaves_other_agent_keys_out(sshd, pool, home, agent, keys):
    agent(sshd.key)
    (home / ".ssh/config").write_text(
        f"HostName 127.0.0.1\nIdentityFile {keys}/other\nHost strict\n IdentitiesOnly yes\n"
    )
    assert works(pool, sshd.target(address="lax", key_path=None))
    assert failure(pool, sshd.target(address="strict", key_path=None)).code == "ssh_auth"


@pytest.mark.parametrize("value", ["{socket}", "$OTHER_AGENT", "${{OTHER_AGENT}}", "~/%r.sock"])
def test_identity_agent_chooses_the_agent_for_each_host(sshd, pool, home, agent, monkeypatch, value):
    agent(sshd.key)
    path = os.environ["SSH_AUTH_SOCK"]
    monkeypatch.setenv("OTHER_AGENT", path)
    monkeypatch.delenv("SSH_AUTH_SOCK")
    monkeypatch.setenv("HOME", str(Path(path).parent))  # a socket's path must be short
    (Path.home() / f"{USER}.sock").symlink_to(path)
    (Path.home() / ".ssh").symlink_to(home / ".ssh")
    (home / ".ssh/config").write_text(
        f"HostName 127.0.0.1\nHost a\n IdentityAgent {value.format(socket=path)}\n"
    )
    assert works(pool, sshd.target(address="a", key_path=None))
    assert "no SSH key" in failure(pool, sshd.target(address="b", key_path=None)).message


@pytest.mark.parametrize("value", ["none", "$UNSET", "~/absent", "${UNSET}/s"])
def test_an_identity_agent_without_keys_is_named(sshd, pool, home, agent, value):
    agent(sshd.key)
    (home / ".ssh/config").write_text(f"\nIdentityAgent {value}\n")
    assert f"{home}/.ssh/config, line 2" in failure(pool, sshd.target(key_path=None)).message


def test_identity_file_none_leaves_the_default_keys_out(sshd, pool, home):
    shutil.copy(sshd.key, home / ".ssh/id_ed25519")
    (home / ".ssh/config").write_text("IdentityFile none\n")
    assert failure(pool, sshd.target(key_path=None)).code == "ssh_key"


def test_address_family_limits_the_addresses(sshd, pool, home):
    (home / ".ssh/config").write_text("AddressFamily inet6\n")
    assert failure(pool, sshd.target()).code == "ssh_unreachable"


def test_algorithm_lists_limit_what_is_offered(sshd, pool, home, warned):
    (home / ".ssh/config").write_text(
        "Ciphers aes192-ctr\nMACs -*256*,*etm*\nKexAlgorithms curve25519-sha256\nHostKeyAlgorithms rsa-sha2-256\n"
    )
    link = pool.connection(sshd.target()).link()
    assert (link.local_cipher, link.local_mac, link.host_key_type) == (
        "aes192-ctr",
        "hmac-sha2-512",
        "rsa-sha2-256",
    )
    assert (link.preferred_kex, warned) == (("curve25519-sha256@libssh.org",), [])


def test_a_list_that_shares_nothing_with_the_host_is_named(start_sshd, pool, home):
    (home / ".ssh/config").write_text("Ciphers aes192-ctr\n")
    error = failure(pool, start_sshd("Ciphers aes256-ctr").target())
    assert (error.code, "config, line 1" in error.message) == ("ssh_algorithms", True)


@pytest.mark.parametrize(
    ("line", "pin"),
    [
        ("Ciphers chacha20-poly1305@openssh.com", "ed25519"),
        ("KexAlgorithms sntrup761x25519-sha512@openssh.com", "ed25519"),
        ("HostKeyAlgorithms -ssh-ed25519*", "ed25519"),
        ("PubkeyAcceptedKeyTypes rsa-sha2-512", "ed25519"),
        ("MACs umac-128@openssh.com\nCiphers aes128-ctr", "ed25519"),
        ("RequiredRSASize 3072", "rsa"),
        ("BindAddress 127.0.0.2", "ed25519"),
        ("KnownHostsCommand /bin/true", "ed25519"),
    ],
)
def test_a_line_that_is_not_honoured_is_named_once_for_all_hosts(sshd, pool, home, warned, line, pin):
    (home / ".ssh/config").write_text(f"# first\n{line}\n")
    for name in ("n1", "n2"):
        assert works(pool, sshd.target(name=name, pinned_key=sshd.host_keys[pin]))
    assert [warning.partition(": ")[0] for warning in warned] == [f"{home}/.ssh/config, line 2"]

import subprocess

import pytest

from kdeploy.clients.ssh import fingerprint
from kdeploy.support.errors import RefusedError, TransientError
from tests.unit.clients.ssh.sshd import Cable, public


def test_fingerprints_are_those_of_openssh(keys):
    printed = subprocess.run(["ssh-keygen", "-lf", keys / "rsa.pub"], capture_output=True, text=True)
    assert fingerprint((keys / "rsa.pub").read_text()) == printed.stdout.split()[1]


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
@pytest.mark.parametrize(
    "source", ["host_key", "fingerprint", "pinned_key", "known_hosts", "hashed", "wildcard"]
)
def test_the_known_type_is_negotiated(sshd, pool, home, kind, source):
    key, known_hosts = sshd.host_keys[kind], home / ".ssh/known_hosts"
    given = {
        "host_key": {"host_key": f"{key} comment"},
        "fingerprint": {"host_key": fingerprint(key)},
        "pinned_key": {"pinned_key": key},
    }.get(source, {})
    name = "[127.0.0.?]:*" if source == "wildcard" else f"[127.0.0.1]:{sshd.port}"
    known_hosts.write_text("" if given else f"{name} {key}\n")
    if source == "hashed":
        subprocess.run(["ssh-keygen", "-H", "-f", known_hosts], check=True, capture_output=True)
    text = f"@cert-authority * {key}\ndamaged line\n{known_hosts.read_text()}"
    known_hosts.write_text(text)
    assert pool.connection(sshd.target(**given)).host_key == key
    assert known_hosts.read_text() == text


@pytest.mark.parametrize(
    ("host_key", "known", "pin", "trust_pin", "accepted"),
    [
        (None, None, None, False, True),
        ("right", "wrong", "wrong", False, True),
        ("wrong", "right", "right", True, False),
        ("wrong fingerprint", None, None, False, False),
        (None, "wrong", None, False, False),
        (None, "wrong", None, True, False),
        (None, None, "wrong", False, False),
        (None, "right", "wrong", False, False),
        (None, "wrong", "right", False, False),
        (None, "wrong", "right", True, True),
        (None, "another type", "right", False, True),
    ],
)
def test_precedence(sshd, pool, home, keys, host_key, known, pin, trust_pin, accepted):
    right, wrong = sshd.host_keys["ed25519"], public(keys / "other")
    lines = {"right": right, "wrong": wrong, "wrong fingerprint": fingerprint(wrong)}
    lines["another type"] = sshd.host_keys["rsa"]
    if known:
        (home / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{sshd.port} {lines[known]}\n")
    target = sshd.target(host_key=lines.get(host_key), pinned_key=lines.get(pin), trust_pin=trust_pin)
    if accepted:
        assert pool.connection(target).host_key == right
        return
    with pytest.raises(RefusedError) as caught:
        pool.connection(target).open()
    assert (caught.value.code, caught.value.node) == ("host_key_changed", "n1")
    assert fingerprint(right) in caught.value.message and fingerprint(wrong) in caught.value.message
    assert "kdeploy trust n1" in caught.value.remedy
    assert "publickey" not in sshd.log


def test_a_revoked_key_is_refused(sshd, pool, home):
    (home / ".ssh/known_hosts").write_text(f"@revoked * {sshd.host_keys['ed25519']}\n")
    with pytest.raises(RefusedError, match="revoked"):
        pool.connection(sshd.target()).open()


def test_scanning_neither_verifies_nor_logs_in(start_sshd, pool, keys):
    bastion, node = start_sshd(), start_sshd()
    target = node.target(key_path=None, pinned_key=public(keys / "other"), bastion=bastion.target())
    assert pool.scan_host_key(target) == node.host_keys["ed25519"]
    assert "publickey" not in node.log


def test_a_reconnection_must_find_the_same_key(start_sshd, sshd, pool, serve, keys):
    cable = Cable(sshd.port)
    server = serve(cable)
    connection = pool.connection(sshd.target(port=server.port))
    stream = connection.start("cat")
    cable.port = start_sshd(f"HostKey {keys}/other").port
    server.cut()
    with pytest.raises(TransientError):
        stream.recv(1)
    with pytest.raises(RefusedError, match="has changed"):
        connection.open()

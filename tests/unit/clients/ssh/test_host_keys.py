import re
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
    text = f"@cert-authority *.invalid {key}\ndamaged line\n{known_hosts.read_text()}"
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


@pytest.mark.parametrize(
    ("config", "known_hosts", "place", "warns_if_pinned"),
    [
        ("StrictHostKeyChecking yes", "", "config, line 1", False),
        ("KnownHostsCommand /bin/true", "", "config, line 1", True),
        ("Match exec true\n UserKnownHostsFile ~/other", "", "config, line 1", True),
        ("RevokedHostKeys ~/absent", "", "config, line 1", True),
        ("RevokedHostKeys ~/krl", "", "config, line 1", True),
        ("UserKnownHostsFile ~/.ssh", "", ".ssh: cannot be read", True),
        ("", "\n\n@cert-authority * {cut}", "known_hosts, line 3", False),
        ("", "@cert-authority {key} the hosts are missing", "known_hosts, line 1", False),
        ("", "@cert-authorty * {key}", "known_hosts, line 1", True),
        ("", "@revoked * {cut}", "known_hosts, line 1", True),
        ("", "[127.0.0.1]:* {cut}", "known_hosts, line 1", False),
    ],
)
def test_a_line_that_could_forbid_a_first_key_stops_only_the_first_use(
    sshd, pool, home, keys, warned, config, known_hosts, place, warns_if_pinned
):
    subprocess.run(["ssh-keygen", "-q", "-k", "-f", home / "krl", keys / "other.pub"], check=True)
    (home / ".ssh/config").write_text(config)
    other, key = public(keys / "other"), sshd.host_keys["ed25519"]
    (home / ".ssh/known_hosts").write_text(known_hosts.format(key=other, cut=other[:-8]))
    pool.connection(sshd.target(pinned_key=key)).open()
    assert [place in warning for warning in warned] == [True] * warns_if_pinned
    with pytest.raises(RefusedError, match=place) as caught:
        pool.connection(sshd.target()).open()
    assert caught.value.code == "host_key_unknown"
    advised = re.search(r"SHA256:[\w+/]+", caught.value.remedy)[0]
    assert pool.connection(sshd.target(host_key=advised)).host_key == key


def test_other_hosts_damaged_lines_are_passed_over_in_silence(sshd, pool, home, warned):
    (home / ".ssh/known_hosts").write_text(
        "@revoked elsewhere x\n@what elsewhere x y\n|1|x\n@revoked\nelsewhere\n"
    )
    assert (pool.connection(sshd.target()).host_key, warned) == (sshd.host_keys["ed25519"], [])


def test_revoked_host_keys_names_a_file_of_keys(sshd, pool, home):
    (home / ".ssh/config").write_text("RevokedHostKeys ~/revoked\n")
    (home / "revoked").write_text(f"# stolen\n{sshd.host_keys['ed25519']} n1\n")
    with pytest.raises(RefusedError, match="revoked, line 2"):
        pool.connection(sshd.target(pinned_key=sshd.host_keys["ed25519"])).open()


def test_checking_cannot_be_turned_off_and_the_error_says_so(sshd, pool, home, keys):
    (home / ".ssh/config").write_text("StrictHostKeyChecking no\n")
    with pytest.raises(RefusedError, match=r"has changed.*config, line 1"):
        pool.connection(sshd.target(pinned_key=public(keys / "other"))).open()

import base64
import random
import textwrap

import pytest

from kdeploy.support.ssh_keys import certificate_problem, is_encrypted, key_problem
from tests.unit.clients.ssh.sshd import keygen, public, sign

FORMATS = [("ed25519", "RFC4716"), ("rsa", "PEM"), ("ecdsa", "PEM"), ("ecdsa", "PKCS8")]


@pytest.mark.parametrize(("kind", "style"), FORMATS)
def test_passphrases(tmp_path, kind, style):
    data = keygen(tmp_path / "key", kind, "right one", "-m", style).read_bytes()
    assert is_encrypted(data)
    assert key_problem(data, "right one") is None
    assert "needs a passphrase" in key_problem(data, None)
    assert "passphrase is wrong" in key_problem(data, "wrong one")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.strip().encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: textwrap.indent(text, "    ").encode(),
    ],
)
def test_a_key_is_read_however_it_was_saved(keys, save):
    data = save((keys / "client").read_text())
    assert not is_encrypted(data)
    assert key_problem(data, "not needed") is None


def test_each_mistake_has_its_own_message_without_key_text(keys):
    text = (keys / "client").read_text()
    lines = text.splitlines()
    fido = base64.b64encode(b"openssh-key-v1\0\0\0\0\4none sk-ssh-ed25519@openssh.com").decode()
    mistakes = {
        "public key": public(keys / "client"),
        "line breaks": text.replace("\n", " "),
        "PuTTY": "PuTTY-User-Key-File-3: ssh-ed25519\n",
        "FIDO": "\n".join([lines[0], fido, lines[-1]]),
        "cut short": "\n".join(lines[:-1]),
        "damaged": "\n".join(lines[:2] + lines[3:]),
        "empty": "\n",
        "not a private key": "hello",
    }
    for expected, given in mistakes.items():
        problem = key_problem(given.encode(), None)
        assert expected in problem
        assert not any(line[:20] in problem for line in lines[1:-1])


def test_certificate_problems(tmp_path, keys):
    key = keygen(tmp_path / "key")

    def problem(*options):
        return certificate_problem(sign(keys / "authority", key, *options).read_bytes())

    assert problem() is None
    assert "expired on 2020-01-0" in problem("-V", "20200101:20200103")
    assert "not valid until" in problem("-V", "+1d:+2d")
    assert "host certificate" in problem("-h")
    assert "plain public key" in certificate_problem(public(key).encode())
    assert "private key" in certificate_problem(key.read_bytes())
    assert "not an SSH certificate" in certificate_problem(b"\xff")


def test_damage_never_raises(tmp_path, keys):
    chance = random.Random(1)
    certificate = sign(keys / "authority", keygen(tmp_path / "key")).read_bytes()
    for original in ((keys / "client").read_bytes(), (keys / "ecdsa").read_bytes(), certificate):
        for _ in range(300):
            data = bytearray(original)
            data[chance.randrange(len(data))] = chance.choice(b"AZz09+/= \n\xff")
            assert isinstance(key_problem(bytes(data), "x"), str | None)
            assert isinstance(certificate_problem(bytes(data)), str | None)

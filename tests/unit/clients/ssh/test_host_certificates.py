"""Host certificates on a real sshd. Where nothing is pinned, the verdict must be that of a strict `ssh`."""

import base64
import shutil
import subprocess
from pathlib import Path

import pytest

from kdeploy.clients.ssh import SshPool, fingerprint
from kdeploy.clients.ssh.host_certificates import certificate_problem
from kdeploy.clients.ssh.known_hosts import KnownKey
from kdeploy.clients.ssh.ssh_config import SshConfig
from kdeploy.support.errors import RefusedError
from tests.unit.clients.ssh.sshd import USER, public

NAME = ("-n", "127.0.0.1")
EXPIRED = (*NAME, "-V", "20200101:20200102")
COVERS = "@cert-authority [127.0.0.1]:{port} {ca}"


@pytest.fixture
def certified(start_sshd, keys, tmp_path, home):
    """Starts an sshd with a certificate for its key of one `kind`, and writes known_hosts."""

    def start(options=NAME, known_hosts=COVERS, config="", kind="ed25519", signer="authority"):
        key = Path(shutil.copy(keys / f"{kind}.pub", tmp_path / "host.pub"))
        certificate, settings = tmp_path / "host-cert.pub", []
        if options is not None:
            subprocess.run(
                ["ssh-keygen", "-q", "-s", keys / signer, "-I", "n1", "-h", *options, key], check=True
            )
            settings.append(f"HostCertificate {certificate}")
        sshd = start_sshd(*settings)
        words = {"ca": public(keys / signer), "other": public(keys / "other"), "key": sshd.host_keys[kind]}
        words["certificate"] = certificate.read_text().strip() if settings else ""
        (home / ".ssh/known_hosts").write_text(known_hosts.format(port=sshd.port, **words) + "\n")
        (home / ".ssh/config").write_text(config + "\n")
        return sshd

    return start


def openssh_accepts(sshd, home, address) -> bool:
    options = ["StrictHostKeyChecking=yes", "BatchMode=yes", "UpdateHostKeys=no", "GlobalKnownHostsFile=none"]
    options += [f"UserKnownHostsFile={home}/.ssh/known_hosts", "KexAlgorithms=curve25519-sha256"]
    login = ["-F", home / ".ssh/config", "-i", sshd.key, "-p", str(sshd.port), f"{USER}@{address}"]
    command = ["ssh", *(f"-o{option}" for option in options), *login, "true"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


def refusal(pool, target) -> RefusedError:
    with pytest.raises(RefusedError) as caught:
        pool.connection(target).open()
    return caught.value


ACCEPTED = {
    "ed25519": {},
    "only the RSA key is signed": {"kind": "rsa", "signer": "ecdsa"},
    "only the ECDSA key is signed": {"kind": "ecdsa", "signer": "rsa"},
    "one of several names": {"options": ("-n", "n1,127.0.0.1", "-V", "-1h:+1h")},
    "patterns": {"known_hosts": "@cert-authority [127.0.0.?]:*,!other {ca} a comment"},
    "a CA without the port": {"known_hosts": "@cert-authority 127.0.0.1 {ca}"},
    "the second of two CAs": {"known_hosts": "@cert-authority * {other}\n" + COVERS},
    "an outdated plain key": {"known_hosts": "[127.0.0.1]:{port} {other}\n" + COVERS},
    "expired, but listed": {"options": EXPIRED, "known_hosts": "[127.0.0.1]:{port} {key}\n" + COVERS},
    "unsigned, but listed without the port": {"options": None, "known_hosts": "127.0.0.1 {key}\n" + COVERS},
    "revoked for another host": {"known_hosts": "@revoked elsewhere {ca}\n" + COVERS},
    "alias": {"options": ("-n", "n1"), "known_hosts": "@cert-authority n1 {ca}", "config": "HostKeyAlias N1"},
}
REFUSED = {
    "is for n2, not for 127.0.0.1": {"options": ("-n", "n2")},
    "not for n1": {"known_hosts": "@cert-authority n1 {ca}", "config": "HostKeyAlias n1"},
    "expired on 2020-01-0": {"options": EXPIRED},
    "is not valid until": {"options": (*NAME, "-V", "+1d:+2d")},
    "critical options: unheard-of": {"options": (*NAME, "-O", "critical:unheard-of")},
    "signed by another CA": {"known_hosts": "@cert-authority * {other}"},
    "SHA-1": {"options": (*NAME, "-t", "ssh-rsa"), "signer": "rsa"},
    "config, line 1 forbids": {"config": "CASignatureAlgorithms -ssh-ed25519"},
    "shows no certificate": {"options": None},
    "names a CA for [127.0.0.1]": {"options": None, "known_hosts": "@cert-authority 127.0.0.* {ca}"},
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_accepted(certified, pool, home, warned, case):
    sshd = certified(**ACCEPTED[case])
    assert openssh_accepts(sshd, home, sshd.address)
    with (home / ".ssh/config").open("a") as config:
        config.write("StrictHostKeyChecking yes\n")  # so that first use cannot be the reason
    key = pool.connection(sshd.target()).host_key
    assert key == sshd.host_keys[ACCEPTED[case].get("kind", "ed25519")]
    assert (pool.connection(sshd.target(pinned_key=key)).host_key, warned) == (key, [])


@pytest.mark.parametrize("words", REFUSED)
def test_refused(certified, pool, home, words):
    sshd = certified(**REFUSED[words])
    assert not openssh_accepts(sshd, home, sshd.address)
    error = refusal(pool, sshd.target())
    assert (error.code, error.node) == ("host_certificate", "n1")
    assert words in error.message and "known_hosts, line 1" in error.message
    assert "publickey" not in sshd.log
    assert fingerprint(sshd.host_keys["ed25519"]) in error.remedy
    pool.connection(sshd.target(host_key=fingerprint(sshd.host_keys["ed25519"]))).open()


@pytest.mark.parametrize("revoked", ["{key}", "{ca}", "{certificate}"])
def test_revocation_outranks_everything(certified, pool, home, revoked):
    sshd = certified(known_hosts=f"{COVERS}\n@revoked * {revoked}")
    assert not openssh_accepts(sshd, home, sshd.address)
    key = sshd.host_keys["ed25519"]
    for given in ({}, {"pinned_key": key, "trust_pin": True}, {"host_key": key}):
        error = refusal(pool, sshd.target(**given))
        assert (error.code, "known_hosts, line 2" in error.message) == ("host_key_revoked", True)


def test_a_hashed_name_covers_the_host(certified, pool, home):
    sshd = certified(EXPIRED, "[127.0.0.1]:{port} {ca}")
    known_hosts = home / ".ssh/known_hosts"
    subprocess.run(["ssh-keygen", "-H", "-f", known_hosts], check=True, capture_output=True)
    known_hosts.write_text(f"@cert-authority {known_hosts.read_text()}")
    assert "expired" in refusal(pool, sshd.target()).message


def test_the_name_to_match_is_host_name_and_not_the_alias(certified, pool, home):
    sshd = certified(("-n", "n1"), "@cert-authority * {ca}", "HostName 127.0.0.1")
    assert not openssh_accepts(sshd, home, "n1")
    assert "not for 127.0.0.1" in refusal(pool, sshd.target(address="n1")).message


@pytest.mark.parametrize("hosts", ["[127.0.0.1]:1", "*,![127.0.0.1]:*,!127.0.0.1", "*.example"])
def test_a_host_that_no_ca_covers_is_pinned_on_first_use(certified, pool, hosts):
    sshd = certified(EXPIRED, f"@cert-authority {hosts} {{ca}}")
    assert pool.connection(sshd.target()).host_key == sshd.host_keys["ed25519"]


@pytest.mark.parametrize(
    ("options", "pin", "warnings"), [(None, "ed25519", 0), (NAME, "rsa", 0), (EXPIRED, "ed25519", 1)]
)
def test_a_pinned_key_keeps_working(certified, pool, warned, options, pin, warnings):
    sshd = certified(options)
    assert pool.connection(sshd.target(pinned_key=sshd.host_keys[pin])).host_key == sshd.host_keys[pin]
    assert ["expired" in warning for warning in warned] == [True] * warnings


def test_a_certificate_does_not_excuse_a_changed_key(certified, pool, keys):
    assert refusal(pool, certified().target(pinned_key=public(keys / "other"))).code == "host_key_changed"


def test_a_jump_host_is_verified_by_its_certificate_and_not_pinned(certified, sshd, home):
    for options in (NAME, EXPIRED):
        gate = certified(options)
        (home / ".ssh/config").write_text(
            f"IdentityFile {gate.key}\nHost node\n HostName 127.0.0.1\n ProxyJump gate\n"
            f"Host gate\n HostName 127.0.0.1\n Port {gate.port}\n"
        )
        with SshPool(20) as pool:
            if options == NAME:
                pool.connection(sshd.target(address="node")).open()
            else:
                assert refusal(pool, sshd.target(address="node")).code == "host_certificate"
            assert pool.jump_host_keys() == {}


def test_certificates_that_sshd_would_not_load(sshd, keys, tmp_path):
    route, authorities = SshConfig().route(sshd.target()), [KnownKey(public(keys / "authority"), "")]

    def signed(*options):
        key = shutil.copy(keys / "ed25519.pub", tmp_path / "host.pub")
        subprocess.run(["ssh-keygen", "-q", "-s", keys / "authority", "-I", "id", *options, key], check=True)
        return (tmp_path / "host-cert.pub").read_text()

    assert "user certificate" in certificate_problem(signed(*NAME), route, authorities)
    kind, body, *_ = signed("-h", "-n", "127.0.0.2").split()
    renamed = base64.b64encode(base64.b64decode(body).replace(b"127.0.0.2", b"127.0.0.1")).decode()
    assert "does not verify" in certificate_problem(f"{kind} {renamed}", route, authorities)
    assert "damaged" in certificate_problem(f"{kind} {body[:-8]}", route, authorities)

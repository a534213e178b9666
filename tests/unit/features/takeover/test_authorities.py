"""RKE's authorities have the serial number 0, which cryptography warns of and means to refuse."""

import ssl
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from kdeploy.clients.https import TlsIdentity, _context
from kdeploy.features.rotation import new_keys
from kdeploy.pki import certificates as pki
from kdeploy.plan import next_state
from tests.unit.features.takeover.files import authority
from tests.unit.plan.world import config_for

pytestmark = pytest.mark.filterwarnings("error")
REQUEST = pki.Request("cluster", "server", hosts=("127.0.0.1",))


def test_cryptography_never_sees_the_zero_and_the_text_is_kept():
    old = authority("kube-ca")
    shown = subprocess.run(
        ["openssl", "x509", "-noout", "-serial"], input=old.cert, capture_output=True, text=True
    )
    assert shown.stdout == "serial=00\n"
    assert pki.load_certificate(old.cert).serial_number == 1
    assert pki.split(old.cert * 2) == [old.cert] * 2
    assert pki.issued_by(old.cert, old.cert)
    assert not pki.issued_by(old.cert, authority("other").cert)


def test_it_issues_certificates_that_a_handshake_accepts(tmp_path):
    old = authority("kube-ca")
    pair = pki.issue(REQUEST, old, "ecdsa", timedelta(days=1))
    assert pki.fits(pair, REQUEST, old, datetime.now(UTC))
    (tmp_path / "server.pem").write_text(pair.cert + pair.key)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "server.pem")
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    server = serving.wrap_bio(to_server, to_client, server_side=True)
    client = _context(TlsIdentity(old.cert, pair.cert, pair.key)).wrap_bio(
        to_client, to_server, server_hostname="127.0.0.1"
    )
    for side in (client, server):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    assert client.getpeercert()["issuer"] == ((("commonName", "kube-ca"),),)


def test_a_rotation_gives_etcd_an_authority_of_its_own():
    config, old = config_for({"n1": "ecw"}), authority("kube-ca")
    state = next_state.with_settings(config, None)
    state = state.but(authorities=state.authorities | {"cluster": old, "etcd": old})
    state = new_keys.without_former_authorities(
        new_keys.with_new_authorities(config, state, state.authorities)
    )
    assert old.cert not in state.trusted("etcd")
    assert not pki.issued_by(state.certificates["admin"].cert, state.trusted("etcd"))
    assert pki.issued_by(state.cross_certificates["cluster"], old.cert)

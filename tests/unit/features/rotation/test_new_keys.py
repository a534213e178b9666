"""Who accepts whom at each stage of a rotation, judged by real TLS handshakes."""

import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from kdeploy.desired import issuing
from kdeploy.features.converge import advice
from kdeploy.features.rotation import new_keys
from kdeploy.pki import certificates as pki
from kdeploy.support.errors import InputError, RefusedError
from tests.unit.plan.world import World, config_for

CONFIG = config_for({"n1": "ecw", "n2": "w"})


@pytest.fixture(scope="module")
def first():
    world = World()
    world.converge(CONFIG)
    return world.state


@pytest.fixture
def connects(tmp_path):
    def side(protocol, trusted, pair):
        context = ssl.SSLContext(protocol)
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=trusted)
        (tmp_path / "pair.pem").write_text(pair.cert + pair.key)
        context.load_cert_chain(tmp_path / "pair.pem")
        return context

    def connects(client, server, trusting=None):
        """The administrator of one state calls the API server of another."""
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        calling = side(
            ssl.PROTOCOL_TLS_CLIENT, (trusting or client).trusted("cluster"), client.certificates["admin"]
        )
        serving = side(
            ssl.PROTOCOL_TLS_SERVER, server.trusted("cluster"), server.nodes[0].certificates["kube-apiserver"]
        )
        ends = [calling.wrap_bio(down, up, server_hostname="kubernetes"), serving.wrap_bio(up, down, True)]
        try:
            for end in ends * 2:
                with suppress(ssl.SSLWantReadError):
                    end.do_handshake()
        except ssl.SSLCertVerificationError:
            return False
        return all(end.getpeercert() for end in ends)

    return connects


def rotated(state):
    overlap = new_keys.with_new_authorities(CONFIG, state, state.authorities)
    return overlap, new_keys.without_former_authorities(overlap)


def test_neighbouring_stages_accept_each_other(first, connects):
    overlap, last = rotated(first)
    for one, other in ((first, overlap), (overlap, last)):
        assert connects(one, other) and connects(other, one)
    assert not connects(first, last)


def test_a_pod_that_read_the_first_authority_outlives_two_rotations_and_a_renewal(first, connects):
    last = rotated(rotated(first)[1])[1]
    last = new_keys.with_new_certificates(CONFIG, last, {"kube-apiserver"})
    assert connects(last, last, trusting=first)


def test_an_expired_authority_is_replaced_outright(first, connects):
    expired = {name: pki.new_authority(name, "ecdsa", timedelta(minutes=-5)) for name in first.authorities}
    state = first.but(authorities=expired)
    with pytest.raises(RefusedError, match="--rotate-ca"):
        issuing.check_authorities(state)
    state = new_keys.with_new_authorities(CONFIG, state, state.authorities)
    assert not state.former_authorities and connects(state, state)


def test_a_service_gets_only_its_own_new_certificates(first):
    state = new_keys.with_new_certificates(CONFIG, first, new_keys.certificates_of(["kubelet"]))
    assert {name for _, name, _ in set(state.leaves()) - set(first.leaves())} == {"kubelet", "kubelet-server"}
    with pytest.raises(InputError, match="kube-controller-manager"):
        new_keys.certificates_of(["kube-controller"])


def test_every_certificate_belongs_to_a_service(first):
    assert {name for _, name, _ in first.leaves()} == new_keys.certificates_of(())


def test_renewal_begins_in_the_last_third():
    authority, request = pki.new_authority("ca", "ecdsa", timedelta(days=900)), pki.Request("cluster", "x")
    pair, now = pki.issue(request, authority, "ecdsa", timedelta(days=90)), datetime.now(UTC)
    fitting = [pki.fits(pair, request, authority, now + timedelta(days=days)) for days in (59, 61, 91)]
    assert fitting == [True, False, False]


def test_warnings_come_only_when_there_is_something_to_do(first):
    now = datetime.now(UTC)
    assert list(advice.expiring(first, first, now + timedelta(days=3000))) == []
    late = list(advice.expiring(first, first, now + timedelta(days=3400)))
    assert len(late) == 3 and all("--rotate-ca" in warning for warning in late)
    renewed = new_keys.with_new_certificates(CONFIG, first, {"kubelet"})
    (warning,) = advice.expiring(first, renewed, now + timedelta(days=3000))
    assert "due for renewal: 2" in warning

"""Who accepts whom at each stage of a rotation, judged by real TLS handshakes."""

import re
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from kdeploy.desired import issuing
from kdeploy.desired.components import api_server
from kdeploy.desired.inputs import ClusterInputs, NodeInputs
from kdeploy.features.backups import restore_state
from kdeploy.features.backups.origin import Origin
from kdeploy.features.converge import advice
from kdeploy.features.rotation import new_keys
from kdeploy.model.observed import Facts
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


def accepted_and_signing(state):
    """Returns the public keys that an API server accepts, and the one that it signs with."""
    inputs = NodeInputs(
        ClusterInputs(CONFIG, state, state.nodes), state.nodes[0], CONFIG.nodes[0], Facts("192.0.2.1")
    )
    server = api_server.COMPONENT.container(inputs, "image")
    files = {file.path.rpartition("/")[2]: file.content for file in server.files}
    accepted = re.findall(r"-----BEGIN.*?END PUBLIC KEY-----\n", files["service-account.pub"], re.DOTALL)
    return set(accepted), pki.public_key(files["service-account.key"])


def test_each_stage_accepts_the_tokens_of_its_neighbours_and_the_last_none_of_the_first(first):
    accepting = new_keys.with_next_token_key(CONFIG, first)
    signing = new_keys.signing_with_next_token_key(accepting)
    stages = list(
        map(accepted_and_signing, (first, accepting, signing, new_keys.without_former_keys(signing)))
    )
    for (accepted, signer), (next_accepted, next_signer) in pairwise(stages):
        assert signer in next_accepted and next_signer in accepted
    assert stages[-1][0] == {stages[-1][1]} != {stages[0][1]}


def test_a_rotation_after_one_that_was_given_up_still_serves_the_nodes_that_missed_it(first, connects):
    halfway = rotated(first)[0]
    again = rotated(halfway)[0]
    for earlier in (first, halfway):
        assert connects(earlier, again) and connects(again, earlier)


@pytest.mark.parametrize("mode", ["off", "custom"])
def test_an_encryption_key_that_is_not_in_use_is_replaced_too(first, mode):
    state = new_keys.with_new_encryption_key(first.encrypting(mode, first.encryption_keys))
    assert state.encryption == mode and not set(state.encryption_keys) & set(first.encryption_keys)


def test_rkes_snapshot_does_not_bring_a_replaced_token_key_back(first):
    state = new_keys.signing_with_next_token_key(new_keys.with_next_token_key(CONFIG, first))
    of_rke = Origin(first.kubernetes_version, service_account_key=first.service_account_key)
    assert not restore_state.is_foreign(state, of_rke)
    assert restore_state.fitted(CONFIG, state, of_rke, ()).service_account_key == state.service_account_key

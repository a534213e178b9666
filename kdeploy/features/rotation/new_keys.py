"""Works out the state at each stage of a rotation."""

import secrets
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from cryptography import x509

from kdeploy.config import ClusterConfig
from kdeploy.desired.issuing import Issuer
from kdeploy.pki import certificates as pki
from kdeploy.pki import outside
from kdeploy.pki.tokens import key_id
from kdeploy.plan import next_state
from kdeploy.state.model import State
from kdeploy.support.errors import InputError, RefusedError

# TLS libraries limit the length of a chain.
_GENERATIONS = 4

SERVICES = {
    "etcd": ("etcd", "etcd-admin"),
    "kube-apiserver": ("kube-apiserver", "kubelet-client", "front-proxy-client", "etcd-client", "admin"),
    "kube-controller-manager": ("kube-controller-manager",),
    "kube-scheduler": ("kube-scheduler",),
    "kubelet": ("kubelet", "kubelet-server"),
    "kube-proxy": ("kube-proxy",),
    "api-proxy": ("api-proxy",),
}


def certificates_of(services: Collection[str]) -> set[str]:
    """Return the names of these services' certificates, or of all."""
    if unknown := sorted(set(services) - SERVICES.keys()):
        raise InputError(
            f"there is no service {unknown[0]}", remedy=f"The services are {', '.join(SERVICES)}."
        )
    return {name for service in services or SERVICES for name in SERVICES[service]}


def with_new_certificates(config: ClusterConfig, state: State, names: Collection[str]) -> State:
    """Return the state with new keys and certificates under these names."""
    if supplied := sorted(_from_keyless_authorities(state).intersection(names)):
        raise RefusedError(
            f"the certificate {supplied[0]} was issued by an external CA, so kdeploy cannot renew it",
            code="outside_authority",
            remedy=outside.SIGN,
        )

    def without(held: dict[str, pki.KeyPair]) -> dict[str, pki.KeyPair]:
        return {name: pair for name, pair in held.items() if name not in names}

    nodes = [record.with_certificates(without(record.certificates)) for record in state.nodes]
    issuer = Issuer(config, state.but(certificates=without(state.certificates)))
    nodes = issuer.for_nodes(nodes, [record.name for record in nodes])
    return state.but(nodes=tuple(nodes), certificates=issuer.for_operator())


def with_new_authorities(config: ClusterConfig, state: State, names: Collection[str]) -> State:
    """Return the state with these CAs replaced, and with every certificate replaced that kdeploy can issue.

    The old ones stay trusted and cross-sign them, so nodes may change in any order.
    """
    now, lifetime = datetime.now(UTC), timedelta(days=config.pki.authority_days)
    authorities, former, crossed = dict(state.authorities), {}, {}
    for name in names:
        old = state.authorities[name]
        if name in outside_authorities(state):
            raise RefusedError(
                f"the {name} CA is an external CA, which kdeploy cannot replace",
                code="outside_authority",
                remedy="Ask its owner to renew it with the same key, then run `kdeploy up --custom-certs`.",
            )
        subject = f"kdeploy-{name}-ca-{secrets.token_hex(4)}"
        authorities[name] = pki.new_authority(subject, config.pki.key_algorithm, lifetime)
        if pki.expiry(old.cert) > now:
            # A pod may have outlived more than one rotation.
            earlier = pki.split(text) if (text := state.cross_certificates.get(name)) else []
            chain = [pki.cross_signed(authorities[name], old), *(c for c in earlier if pki.expiry(c) > now)]
            # A rotation that was given up may have left nodes with the CA before this one.
            former[name] = old.cert + state.former_authorities.get(name, "")
            crossed[name] = "".join(chain[:_GENERATIONS])
    state = state.but(authorities=authorities, former_authorities=former, cross_certificates=crossed)
    return with_new_certificates(config, state, certificates_of(()) - _from_keyless_authorities(state))


def without_former_authorities(state: State) -> State:
    """Return the state that trusts only the new CAs.

    Pods read the cluster's CA once, so its cross-signed copy stays.
    """
    crossed = {name: chain for name, chain in state.cross_certificates.items() if name == "cluster"}
    return state.but(former_authorities={}, cross_certificates=crossed)


def with_new_encryption_key(state: State) -> State:
    """Return the state with another key for Secrets: beside the one in use, or in place of one that is not."""
    new = next_state.new_encryption_key()
    if state.encryption == "on":
        return state.encrypting("adding", (*state.encryption_keys, new))
    return state.but(encryption_keys=(new,))


def with_next_token_key(config: ClusterConfig, state: State) -> State:
    """Return the state in which API servers also accept a new token key."""
    return state.but(next_token_key=pki.new_key(config.pki.key_algorithm))


def signing_with_next_token_key(state: State) -> State:
    """Return the state in which that key signs. The former one stays accepted."""
    return state.but(
        service_account_key=state.next_token_key,
        next_token_key=None,
        former_token_keys=(*state.former_token_keys, pki.public_key(state.service_account_key)),
        retired_token_keys=(*state.retired_token_keys, key_id(state.service_account_key)),
    )


def without_former_keys(state: State) -> State:
    """Return the state that accepts only the new CAs and the new token key."""
    return without_former_authorities(state).but(former_token_keys=())


def outside_authorities(state: State) -> list[str]:
    """Name the CAs that kdeploy cannot replace: it lacks their keys, or they are no roots."""
    return [name for name, pair in state.authorities.items() if not _may_cross_sign(pair)]


def _from_keyless_authorities(state: State) -> set[str]:
    """Return the names of the certificates that kdeploy cannot issue."""
    keyless = [pair.cert for pair in state.authorities.values() if not pair.key]
    return {name for _, name, pair in state.leaves() if any(pki.issued_by(pair.cert, ca) for ca in keyless)}


def _may_cross_sign(authority: pki.KeyPair) -> bool:
    extensions = [extension.value for extension in pki.load_certificate(authority.cert).extensions]
    limited = any(isinstance(e, x509.BasicConstraints) and e.path_length is not None for e in extensions)
    return bool(authority.key) and pki.issued_by(authority.cert, authority.cert) and not limited

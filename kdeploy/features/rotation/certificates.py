"""`cert list`, `cert generate-csr` and `util get-kubeconfig`. None of them changes the cluster."""

import ipaddress
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from kdeploy.clients.cluster import ClusterClients
from kdeploy.config import Node
from kdeploy.desired import certificates, issuing
from kdeploy.desired.components import api_server
from kdeploy.desired.inputs import ClusterInputs
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading
from kdeploy.features.converge.kubeconfig import write_kubeconfig
from kdeploy.model.reports import CertificateReport, SigningRequest
from kdeploy.pki import certificates as pki
from kdeploy.pki import outside
from kdeploy.plan import next_state
from kdeploy.plan.membership import recorded
from kdeploy.plan.next_state import login_of
from kdeploy.state.model import NodeRecord, State
from kdeploy.support.errors import InputError, KdeployError, RefusedError

DEFAULT_TTL = 8 * 3600


def listed(options: RunOptions) -> list[CertificateReport]:
    """Describe every CA and certificate in the state."""
    with reading(options, "cert list") as session:
        state = session.require_state()
    reports = [_report(None, f"{name}-ca", pair.cert, True) for name, pair in state.authorities.items()]
    reports += [
        _report(None, f"former-{name}-ca", pem, True) for name, pem in state.former_authorities.items()
    ]
    return reports + [_report(node, name, pair.cert, False) for node, name, pair in state.leaves()]


def generate_requests(options: RunOptions, directory: Path) -> list[SigningRequest]:
    """Write a key and a certificate signing request for each certificate that the file's nodes need."""
    config, folder = options.config, outside.CertDir(directory)
    with reading(options, "cert generate-csr") as session:
        state = session.store.state or next_state.with_settings(config, None)
    records = tuple(_as_planned(entry, state, folder) for entry in config.nodes)
    cluster = ClusterInputs(config, state, records)
    requests = dict(certificates.OPERATOR_REQUESTS)
    for record in records:
        for name, request in certificates.node_requests(cluster, record).items():
            requests[outside.stem(record.name, name)] = request
    return [
        SigningRequest(
            folder.write_request(name, request, config.pki.key_algorithm),
            f"{outside.AUTHORITY_FILES[request.authority]}.pem",
        )
        for name, request in requests.items()
    ]


def get_kubeconfig(
    options: RunOptions, user: str | None, groups: Sequence[str], ttl: float | None, path: Path | None
) -> Path:
    """Write the administrator's kubeconfig, or a short-lived one for `user`."""
    if user is None and (groups or ttl is not None):
        raise InputError("--group and --ttl need --user", remedy="Name the user whom the certificate is for.")
    with reading(options, "util get-kubeconfig") as session:
        state, default = session.require_state(), session.files.kubeconfig
        if path and path.resolve() in (session.files.state.resolve(), session.files.config.resolve()):
            raise InputError(f"{path} is one of the cluster's own files", remedy="Name another file.")
        identity = None
        if user is not None:
            identity = user, _short_lived(session, user, tuple(groups), DEFAULT_TTL if ttl is None else ttl)
            default = default.with_stem(f"{default.stem}_{re.sub(r'[^A-Za-z0-9@.-]', '_', user)}")
        elif pki.expiry(state.certificates["admin"].cert) <= datetime.now(UTC):
            session.control.warn("the administrator's certificate has expired; `kdeploy up` renews it")
        return write_kubeconfig(
            path or default, session.config, state, lambda node: _serves(session, state, node), identity
        )


def _short_lived(session: Session, user: str, groups: tuple[str, ...], ttl: float) -> pki.KeyPair:
    """Issue a client certificate for a user and groups."""
    state = session.require_state()
    if not 0 < ttl <= 36500 * 86400:
        raise InputError("--ttl must be more than zero, and at most 100 years", remedy="Give one such as 8h.")
    if not all(name.strip() and name.isprintable() and len(name.encode()) <= 64 for name in (user, *groups)):
        raise InputError("a user or group must be 1 to 64 printable characters", remedy="Correct the name.")
    if not state.authorities["cluster"].key:
        raise RefusedError(
            "kdeploy does not have the key of this cluster's authority",
            code="outside_authority",
            remedy="Have that authority issue the user's certificate.",
        )
    issuing.check_authorities(state)
    return issuing.Issuer(session.config, state).issue(
        pki.Request("cluster", user, groups), timedelta(seconds=ttl)
    )


def _serves(session: Session, state: State, node: str) -> bool:
    """Whether a node's API server is healthy."""
    entries = (e for e in session.config.nodes if (r := recorded(e, state.nodes)) and r.name == node)
    if not (entry := next(entries, None)):
        return False
    try:
        return ClusterClients({node: session.pool.host(entry)}, state, (), ()).is_healthy(
            node, api_server.PROBE
        )
    except KdeployError:
        return False


def _as_planned(entry: Node, state: State, folder: outside.CertDir) -> NodeRecord:
    """Return the record that `up` will make of an entry, as far as certificates depend on it."""
    old = recorded(entry, state.nodes)
    try:
        ip = str(ipaddress.IPv4Address(entry.internal_address))
    except ValueError:
        if not old:
            raise InputError(
                f"its certificates need its IP address, and {entry.internal_address} is none",
                code="bad_address",
                node=entry.name,
                remedy="Set the node's `internal_address` to an IPv4 address.",
            ) from None
        ip = old.ip
    name = old.name if old else entry.name
    host_id = old.host_id if old else issuing.new_host_id(state, name, folder)
    return NodeRecord(name=name, host_id=host_id, login=login_of(entry), ip=ip, roles=entry.roles)


def _report(node: str | None, name: str, pem: str, is_authority: bool) -> CertificateReport:
    certificate = pki.load_certificate(pem)
    return CertificateReport(
        name=name,
        node=node,
        subject=certificate.subject.rfc4514_string(),
        issuer=certificate.issuer.rfc4514_string(),
        hosts=tuple(sorted(str(host.value) for host in pki.names_in(certificate))),
        expires=certificate.not_valid_after_utc,
        is_authority=is_authority,
        due=pki.in_last_third(pem, datetime.now(UTC)),
    )

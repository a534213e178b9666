"""`cert list` and `cert generate-csr`. Neither changes the cluster."""

import ipaddress
from datetime import UTC, datetime
from pathlib import Path

from kdeploy.config import Node
from kdeploy.desired import certificates, issuing
from kdeploy.desired.inputs import ClusterInputs
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import reading
from kdeploy.model.reports import CertificateReport, SigningRequest
from kdeploy.pki import certificates as pki
from kdeploy.pki import outside
from kdeploy.plan import next_state
from kdeploy.plan.membership import recorded
from kdeploy.plan.next_state import login_of
from kdeploy.state.model import NodeRecord, State
from kdeploy.support.errors import InputError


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


def _as_planned(entry: Node, state: State, folder: outside.CertDir) -> NodeRecord:
    """Return the record that `up` will make of an entry, as far as certificates depend on it."""
    old = recorded(entry, state.nodes)
    try:
        ip = str(ipaddress.IPv4Address(entry.internal_address))
    except ValueError:
        if not old:
            raise InputError(
                f"this node's certificates need its IP address, and {entry.internal_address} is not an IPv4 address",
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

"""Finds each certificate that a run needs: supplied by the user, still good in the state, or newly issued."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from kdeploy.config import ClusterConfig
from kdeploy.desired import certificates
from kdeploy.desired.inputs import ClusterInputs
from kdeploy.pki import certificates as pki
from kdeploy.pki import outside
from kdeploy.pki.outside import CertDir
from kdeploy.state.model import NodeRecord, State
from kdeploy.support.errors import RefusedError


def with_outside_authorities(state: State, supplied: CertDir, *, is_new: bool) -> State:
    """Return the state with the CAs that the user has supplied in a folder.

    A CA that the folder lacks stays kdeploy's own, since sharing one with etcd would open etcd to every
    client. A live cluster accepts only a renewal of its CA, with the same subject and key.
    """
    found = {name: pair for name in certificates.AUTHORITIES if (pair := supplied.authority(name))}
    if "cluster" not in found:
        raise outside.bad_certificate(
            f"{supplied.file(outside.AUTHORITY_FILES['cluster'])} does not exist",
            "Put the CA certificate there, or give the right directory with --cert-dir.",
        )
    for name, pair in ({} if is_new else dict(found)).items():
        before = state.authorities[name]
        old, new = pki.load_certificate(before.cert), pki.load_certificate(pair.cert)
        if (old.subject, old.public_key()) != (new.subject, new.public_key()):
            raise RefusedError(
                f"{supplied.file(outside.AUTHORITY_FILES[name])} is not this cluster's {name} CA",
                code="immutable",
                remedy="You cannot switch a live cluster to another CA. Supply a renewed certificate of "
                "the same CA, with the same subject and key.",
            )
        found[name] = pki.KeyPair(pair.cert, pair.key or before.key)
    return state.but(authorities=state.authorities | found)


def check_authorities(state: State) -> None:
    """Raise RefusedError if one of the cluster's CAs has expired."""
    for name, pair in state.authorities.items():
        if (end := pki.expiry(pair.cert)) <= datetime.now(UTC):
            raise RefusedError(
                f"the {name} CA expired on {end:%Y-%m-%d}",
                code="authority_expired",
                remedy="Run `kdeploy cert rotate --rotate-ca`."
                if pair.key
                else "Have the external CA's certificate renewed, then run `kdeploy up --custom-certs`.",
            )


def new_host_id(state: State | None, node: str, supplied: CertDir | None) -> str:
    """Return an unused ID for a new host.

    A kubelet's certificate names its host, so one from an external CA settles the ID. Otherwise the ID is
    random.
    """
    prefix = certificates.host_group("")
    groups = supplied.groups(outside.stem(node, "kubelet")) if supplied else []
    named = [group.removeprefix(prefix) for group in groups if group.startswith(prefix)]
    used = {*state.retired_hosts, *(record.host_id for record in state.nodes)} if state else set()
    usable = (text for text in named if text not in used and text.isascii() and text.isalnum())
    return next(usable, None) or secrets.token_hex(8)


@dataclass(frozen=True)
class Issuer:
    """Provides the certificates for nodes and for the operator, and issues only those that it must."""

    config: ClusterConfig
    state: State
    supplied: CertDir | None = None

    def for_nodes(self, records: Sequence[NodeRecord], names: Collection[str]) -> list[NodeRecord]:
        """Return the records, with up-to-date certificates for the nodes in `names`."""
        cluster = ClusterInputs(self.config, self.state, tuple(records))
        return [
            record.with_certificates(
                self._certificates(
                    record.name, certificates.node_requests(cluster, record), record.certificates
                )
            )
            if record.name in names
            else record
            for record in records
        ]

    def for_operator(self) -> dict[str, pki.KeyPair]:
        """Return the operator's client certificates for the API and for etcd, by name."""
        return self._certificates(None, certificates.OPERATOR_REQUESTS, self.state.certificates)

    def issue(self, request: pki.Request, lifetime: timedelta) -> pki.KeyPair:
        """Issue a new certificate, followed by its CA's cross-signed certificate if the state has one."""
        authority, chain = self.state.authorities[request.authority], self.state.cross_certificates
        algorithm = self.config.pki.key_algorithm
        return pki.issue(request, authority, algorithm, lifetime, chain.get(request.authority, ""))

    def _certificates(
        self, node: str | None, requests: Mapping[str, pki.Request], held: Mapping[str, pki.KeyPair]
    ) -> dict[str, pki.KeyPair]:
        return {
            name: self._certificate(outside.stem(node, name), request, held.get(name))
            for name, request in requests.items()
        }

    def _certificate(self, name: str, request: pki.Request, held: pki.KeyPair | None) -> pki.KeyPair:
        """Return the supplied certificate, or else the `held` one if it is still good, or else a new one."""
        authority = self.state.authorities[request.authority]
        if self.supplied and (pair := self._from_folder(self.supplied, name, request)):
            return pair
        if authority.key:
            if held and pki.fits(held, request, authority, datetime.now(UTC)):
                return held
            return self.issue(request, timedelta(days=self.config.pki.certificate_days))
        problem = outside.objection(held.cert, request, authority) if held else "is missing"
        if problem or not held:
            raise outside.bad_certificate(
                f"the certificate {name} {problem}, and kdeploy does not have the CA key to issue a new one"
            )
        return held

    def _from_folder(self, supplied: CertDir, name: str, request: pki.Request) -> pki.KeyPair | None:
        """Return a certificate from the user's folder, or None if it is not there."""
        authority_file = supplied.file(outside.AUTHORITY_FILES[request.authority])
        if supplied.file(name).exists() and not authority_file.exists():
            raise outside.bad_certificate(
                f"{supplied.file(name)} must come from {authority_file.name}, which is missing",
                f"Add {authority_file.name}, or delete that CA's certificates from the directory so that "
                "kdeploy uses its own CA.",
            )
        return supplied.leaf(name, request, self.state.authorities[request.authority])

"""RKE's certificates and keys, with their oddities."""

import secrets
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kdeploy.lab.rke import model
from kdeploy.lab.rke.model import Cluster, Node

CA = "kube-ca"
PROXY_CA = "kube-apiserver-requestheader-ca"
PROXY_CLIENT = "kube-apiserver-proxy-client"
TOKEN = "kube-service-account-token"
# In DER: version 3, then the tag and length of a one-byte serial number.
_BEFORE_SERIAL = bytes.fromhex("a0030201020201")


@dataclass(frozen=True)
class Pair:
    """A certificate and its private key, as PEM."""

    certificate: str
    key: str


Bundle = dict[str, Pair]


class _Authority:
    """A CA that signs as RKE's do."""

    def __init__(self, name: str) -> None:
        self._name = _subject(name)
        self._key = _new_key()
        self._start = datetime.now(UTC)

    def own_pair(self) -> Pair:
        """Return the CA's self-signed certificate, with RKE's serial number 0, and its key.

        The cryptography library will not write that number, and plans to stop reading it, so the DER is
        patched.
        """
        draft = (
            self._draft(self._name, self._key, serial=1, signs_certificates=True)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(self._key.public_key()), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        body = draft.tbs_certificate_bytes.replace(_BEFORE_SERIAL + b"\1", _BEFORE_SERIAL + b"\0", 1)
        signature = self._key.sign(body, padding.PKCS1v15(), hashes.SHA256())
        der = draft.public_bytes(Encoding.DER).replace(draft.tbs_certificate_bytes, body)
        return Pair(ssl.DER_cert_to_PEM_cert(der.replace(draft.signature, signature)), _pem(self._key))

    def issue(
        self,
        name: str,
        group: str = "",
        *,
        serves: Sequence[x509.GeneralName] | None = None,
        key: rsa.RSAPrivateKey | None = None,
    ) -> Pair:
        """Issue a client certificate. With `serves`, it is also a server's, for those names."""
        key = key or _new_key()
        usages = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if serves is not None:
            usages.append(ExtendedKeyUsageOID.SERVER_AUTH)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        draft = (
            self._draft(_subject(name, group), key, serial=1 + secrets.randbelow(2**63 - 1))
            .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
            .add_extension(issuer, critical=False)
        )
        if serves:
            draft = draft.add_extension(x509.SubjectAlternativeName(serves), critical=False)
        return Pair(draft.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM).decode(), _pem(key))

    def _draft(
        self, subject: x509.Name, key: rsa.RSAPrivateKey, serial: int, signs_certificates: bool = False
    ) -> x509.CertificateBuilder:
        usage = x509.KeyUsage(True, False, True, False, False, signs_certificates, False, False, False)
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(serial)
            .not_valid_before(self._start)
            .not_valid_after(self._start + timedelta(days=3650))
            .add_extension(usage, critical=True)
        )


def generate(cluster: Cluster) -> Bundle:
    """Create the CAs and every certificate of a cluster, by RKE's names for them."""
    authority, proxy_authority = _Authority(CA), _Authority(PROXY_CA)
    api_server = authority.issue("kube-apiserver", serves=_names(cluster.having("controlplane")))
    # RKE gives kube-node the key of kube-proxy, and signs tokens with the API server's.
    node_key = _new_key()
    bundle = {
        CA: authority.own_pair(),
        PROXY_CA: proxy_authority.own_pair(),
        PROXY_CLIENT: proxy_authority.issue(PROXY_CLIENT, serves=[]),
        TOKEN: api_server,
        "kube-apiserver": api_server,
        "kube-admin": authority.issue("kube-admin", "system:masters"),
        "kube-controller-manager": authority.issue("system:kube-controller-manager"),
        "kube-scheduler": authority.issue("system:kube-scheduler"),
        "kube-proxy": authority.issue("system:kube-proxy", key=node_key),
        "kube-node": authority.issue("system:node", "system:nodes", key=node_key),
    }
    members = cluster.having("etcd")
    for member in members:
        bundle[member.etcd_certificate] = authority.issue("kube-etcd", serves=_names(members))
    return bundle


def _names(nodes: Sequence[Node]) -> list[x509.GeneralName]:
    """Return the alternative names that RKE puts in a certificate for these nodes."""
    service = "kubernetes.default.svc"
    common = ("localhost", "kubernetes", "kubernetes.default", service, f"{service}.{model.DOMAIN}")
    addresses = (*(node.address for node in nodes), "127.0.0.1", model.API_ADDRESS)
    return [
        *(x509.DNSName(name) for name in (*(node.name for node in nodes), *common)),
        *(x509.IPAddress(ip_address(address)) for address in addresses),
    ]


def _subject(name: str, group: str = "") -> x509.Name:
    parts = ((NameOID.ORGANIZATION_NAME, group), (NameOID.COMMON_NAME, name))
    return x509.Name([x509.NameAttribute(kind, value) for kind, value in parts if value])


def _new_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def _pem(key: rsa.RSAPrivateKey) -> str:
    return key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode()

"""Makes keys and certificates, and tells whether a certificate still fits its request."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

# A host whose clock is behind must still accept a new certificate.
BACKDATE = timedelta(hours=1)


@dataclass(frozen=True, repr=False)
class KeyPair:
    """A certificate and its private key, as PEM."""

    cert: str
    key: str


@dataclass(frozen=True)
class Request:
    authority: str
    common_name: str
    groups: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    """Names and addresses to serve; none for a certificate that is only a client's."""
    client: bool = True


def new_key(algorithm: str) -> str:
    key = (
        rsa.generate_private_key(65537, 2048)
        if algorithm == "rsa"
        else ec.generate_private_key(ec.SECP256R1())
    )
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


@lru_cache(maxsize=16)
def load_key(pem: str) -> PrivateKey:
    key = serialization.load_pem_private_key(pem.encode(), None)
    if not isinstance(key, PrivateKey):
        raise ValueError("only ECDSA and RSA keys are supported")
    return key


def load_certificate(pem: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate(pem.encode())


def public_key(private_pem: str) -> str:
    key = load_key(private_pem).public_key()
    return key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    ).decode()


def new_authority(name: str, algorithm: str, lifetime: timedelta) -> KeyPair:
    pem = new_key(algorithm)
    key, subject = load_key(pem), _subject(name, ())
    builder = _builder(subject, subject, key, datetime.now(UTC) + lifetime, authority=True)
    return KeyPair(_signed(builder, key), pem)


def issue(request: Request, authority: KeyPair, algorithm: str, lifetime: timedelta) -> KeyPair:
    pem = new_key(algorithm)
    issuer = load_certificate(authority.cert)
    expiry = min(datetime.now(UTC) + lifetime, issuer.not_valid_after_utc)
    subject = _subject(request.common_name, request.groups)
    builder = _builder(subject, issuer.subject, load_key(pem), expiry, authority=False)
    usages = [ExtendedKeyUsageOID.CLIENT_AUTH] if request.client else []
    if request.hosts:
        usages.append(ExtendedKeyUsageOID.SERVER_AUTH)
        builder = builder.add_extension(x509.SubjectAlternativeName(_names(request.hosts)), critical=False)
    builder = builder.add_extension(x509.ExtendedKeyUsage(usages), critical=False)
    return KeyPair(_signed(builder, load_key(authority.key)), pem)


def fits(pair: KeyPair, request: Request, authority: KeyPair, now: datetime) -> bool:
    """False if the names or the issuer differ, or if renewing in the last third of life would help."""
    certificate, issuer = load_certificate(pair.cert), load_certificate(authority.cert)
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature):
        return False
    try:
        names = set(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
    except x509.ExtensionNotFound:
        names = set()
    start, end = certificate.not_valid_before_utc + BACKDATE, certificate.not_valid_after_utc
    due = now > end - (end - start) / 3 and end < issuer.not_valid_after_utc
    same_subject = certificate.subject == _subject(request.common_name, request.groups)
    return same_subject and names == set(_names(request.hosts)) and not due


def _subject(common_name: str, groups: tuple[str, ...]) -> x509.Name:
    attributes = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    # "system:node:" and a long node name pass X.509's 64 characters, which Kubernetes allows.
    return x509.Name([*attributes, x509.NameAttribute(NameOID.COMMON_NAME, common_name, _validate=False)])


def _names(hosts: tuple[str, ...]) -> list[x509.GeneralName]:
    names: list[x509.GeneralName] = []
    for host in dict.fromkeys(hosts):
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(host.partition("%")[0])))
        except ValueError:
            names.append(x509.DNSName(host.lower()))
    return names


def _builder(
    subject: x509.Name, issuer: x509.Name, key: PrivateKey, expiry: datetime, *, authority: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=isinstance(key, rsa.RSAPrivateKey),
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=authority,
        crl_sign=authority,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - BACKDATE)
        .not_valid_after(expiry)
        .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _signed(builder: x509.CertificateBuilder, signer: PrivateKey) -> str:
    identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    certificate = builder.add_extension(identifier, critical=False).sign(signer, hashes.SHA256())
    return certificate.public_bytes(serialization.Encoding.PEM).decode()

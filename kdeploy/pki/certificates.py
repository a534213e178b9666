"""Makes keys and certificates, and tells whether a certificate still fits its request."""

import base64
import ipaddress
import re
import ssl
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
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----")
# The start of a version 3 certificate, up to a serial number of 0.
_SERIAL_ZERO = re.compile(rb"(?:\x30(?:\x82..|\x81.)){2}\xa0\x03\x02\x01\x02\x02\x01\x00", re.DOTALL)


@dataclass(frozen=True, repr=False)
class KeyPair:
    """A certificate, perhaps followed by its chain, and its private key, as PEM.

    An external CA has no key.
    """

    cert: str
    key: str


@dataclass(frozen=True)
class Request:
    """What a certificate must say, and the name of the CA that is to sign it."""

    authority: str
    common_name: str
    groups: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    """Names and addresses to serve; none for a certificate that is only a client's."""
    client: bool = True


def new_key(algorithm: str) -> str:
    """Generate a private key as PEM: RSA 2048 for `rsa`, and otherwise ECDSA P-256."""
    key = (
        rsa.generate_private_key(65537, 2048)
        if algorithm == "rsa"
        else ec.generate_private_key(ec.SECP256R1())
    )
    return key_text(key)


def key_text(key: PrivateKey) -> str:
    """Serialize a private key as unencrypted PKCS#8 PEM."""
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


@lru_cache(maxsize=16)
def load_key(pem: str) -> PrivateKey:
    """Parse an unencrypted PEM private key. Raises ValueError unless it is ECDSA or RSA."""
    key = serialization.load_pem_private_key(pem.encode(), None)
    if not isinstance(key, PrivateKey):
        raise ValueError("only ECDSA and RSA keys are supported")
    return key


@lru_cache(maxsize=16)  # each check of a certificate reads it, and its CA, several times
def load_certificate(pem: str) -> x509.Certificate:
    """Parse the first certificate in a PEM text.

    RKE's CAs have the serial number 0, which the cryptography library plans to refuse, so it is shown a 1
    instead. Only this reading changes: whatever is stored or sent is the text as it came.
    """
    der = _der_certificates(pem)[0]
    if zero := _SERIAL_ZERO.match(der):
        der = der[: zero.end() - 1] + b"\x01" + der[zero.end() :]
    return x509.load_der_x509_certificate(der)


def is_key_of(key: str, certificate: str) -> bool:
    """Return whether a private key belongs to a certificate."""
    return load_certificate(certificate).public_key() == load_key(key).public_key()


def public_key(private_pem: str) -> str:
    """Return a private key's public key, as PEM."""
    key = load_key(private_pem).public_key()
    return key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    ).decode()


def new_authority(name: str, algorithm: str, lifetime: timedelta) -> KeyPair:
    """Create a self-signed CA with a new key."""
    pem = new_key(algorithm)
    key, subject = load_key(pem), _subject(name, ())
    builder = _certificate_builder(subject, subject, key, datetime.now(UTC) + lifetime, authority=True)
    return KeyPair(_to_pem(builder.sign(key, hashes.SHA256())), pem)


def cross_signed(new: KeyPair, old: KeyPair) -> str:
    """Sign the new CA as an intermediate of the old, so that whoever trusts only the old one accepts it."""
    subject, issuer = load_certificate(new.cert), load_certificate(old.cert)
    end = min(subject.not_valid_after_utc, issuer.not_valid_after_utc)
    return _sign(
        _certificate_builder(subject.subject, issuer.subject, load_key(new.key), end, authority=True), old
    )


def issue(
    request: Request, authority: KeyPair, algorithm: str, lifetime: timedelta, chain: str = ""
) -> KeyPair:
    """Create a key and a certificate that the CA signs, followed by `chain`. It never outlives the CA."""
    pem = new_key(algorithm)
    issuer = load_certificate(authority.cert)
    end = min(datetime.now(UTC) + lifetime, issuer.not_valid_after_utc)
    subject = _subject(request.common_name, request.groups)
    builder = _certificate_builder(subject, issuer.subject, load_key(pem), end, authority=False)
    if request.hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName(names_of(request.hosts)), critical=False)
    builder = builder.add_extension(x509.ExtendedKeyUsage(usages_of(request)), critical=False)
    return KeyPair(_sign(builder, authority) + chain, pem)


def signing_request(request: Request, key: str) -> str:
    """Return a certificate signing request (CSR) for this key, as PEM."""
    builder = x509.CertificateSigningRequestBuilder().subject_name(
        _subject(request.common_name, request.groups)
    )
    if request.hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName(names_of(request.hosts)), critical=False)
    builder = builder.add_extension(x509.ExtendedKeyUsage(usages_of(request)), critical=False)
    return _to_pem(builder.sign(load_key(key), hashes.SHA256()))


def fits(pair: KeyPair, request: Request, authority: KeyPair, now: datetime) -> bool:
    """Return whether a certificate can be kept for this request.

    It cannot if its subject, names or issuer differ, or if it is in the last third of its life and a renewed
    one would last longer.
    """
    certificate = load_certificate(pair.cert)
    due = in_last_third(pair.cert, now) and expiry(pair.cert) < expiry(authority.cert)
    same_subject = certificate.subject == _subject(request.common_name, request.groups)
    same_names = names_in(certificate) == set(names_of(request.hosts))
    return same_subject and same_names and not due and issued_by(pair.cert, authority.cert)


def issued_by(pem: str, issuer_pem: str) -> bool:
    """Return whether a certificate was signed directly by this issuer."""
    try:
        der = _der_certificates(pem)[0]
        if _SERIAL_ZERO.match(der):  # its signature does not cover the serial number that it is read with
            certificate = load_certificate(pem)
            return der == _der_certificates(issuer_pem)[0] and certificate.issuer == certificate.subject
        load_certificate(pem).verify_directly_issued_by(load_certificate(issuer_pem))
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def expiry(pem: str) -> datetime:
    """Return when a certificate expires."""
    return load_certificate(pem).not_valid_after_utc


def in_last_third(pem: str, now: datetime) -> bool:
    """Return whether a certificate has expired, or is in the last third of its life."""
    start, end = load_certificate(pem).not_valid_before_utc + BACKDATE, expiry(pem)
    return now > min(end, end - (end - start) / 3)


def split(pem: str) -> list[str]:
    """Return each certificate of a chain or a bundle.

    Raises ValueError if there is none, or one is malformed.
    """
    texts = [ssl.DER_cert_to_PEM_cert(der) for der in _der_certificates(pem)]
    for text in texts:
        load_certificate(text)
    return texts


def split_chain(pem: str) -> list[str]:
    """Cut a chain that is known to be sound into its certificates. Unlike `split`, it keeps their text as it is."""
    return re.findall(r".*?-----END CERTIFICATE-----\s*", pem, re.DOTALL)


def outline(pem: str) -> dict[str, str]:
    """Return a certificate's subject and alternative names, for a plan to show. A renewal changes neither."""
    certificate = load_certificate(pem)
    names = sorted(str(name.value) for name in names_in(certificate))
    return {"subject": certificate.subject.rfc4514_string(), "names": ", ".join(names)}


def names_in(certificate: x509.Certificate) -> set[x509.GeneralName]:
    """Return a certificate's subject alternative names (SANs)."""
    try:
        return set(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
    except x509.ExtensionNotFound:
        return set()


def usages_of(request: Request) -> list[x509.ObjectIdentifier]:
    """Return the extended key usages that a request needs: client authentication, server or both."""
    client = [ExtendedKeyUsageOID.CLIENT_AUTH] if request.client else []
    return client + ([ExtendedKeyUsageOID.SERVER_AUTH] if request.hosts else [])


def _der_certificates(pem: str) -> list[bytes]:
    """Decode each certificate in a PEM text. Raises ValueError if there is none."""
    if not (bodies := _PEM.findall(pem)):
        raise ValueError("it contains no certificate")
    return [base64.b64decode(body) for body in bodies]


def _subject(common_name: str, groups: tuple[str, ...]) -> x509.Name:
    attributes = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    # "system:node:" and a long node name pass X.509's 64 characters, which Kubernetes allows.
    return x509.Name([*attributes, x509.NameAttribute(NameOID.COMMON_NAME, common_name, _validate=False)])


def names_of(hosts: tuple[str, ...]) -> list[x509.GeneralName]:
    """Turn host names and IP addresses into subject alternative names (SANs)."""
    names: list[x509.GeneralName] = []
    for host in dict.fromkeys(hosts):
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(host.partition("%")[0])))
        except ValueError:
            names.append(x509.DNSName(host.lower()))
    return names


def _certificate_builder(
    subject: x509.Name, issuer: x509.Name, key: PrivateKey, end: datetime, *, authority: bool
) -> x509.CertificateBuilder:
    """Start a certificate with the fields that all share. `authority` makes it a CA."""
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
        .not_valid_after(end)
        .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _sign(builder: x509.CertificateBuilder, authority: KeyPair) -> str:
    """Sign a certificate with the CA's key, and return it as PEM."""
    # OpenSSL rejects an identifier that differs from the issuer's own, however that was computed.
    for extension in load_certificate(authority.cert).extensions:
        if isinstance(extension.value, x509.SubjectKeyIdentifier):
            identifier = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value)
            builder = builder.add_extension(identifier, critical=False)
    return _to_pem(builder.sign(load_key(authority.key), hashes.SHA256()))


def _to_pem(document: x509.Certificate | x509.CertificateSigningRequest) -> str:
    return document.public_bytes(serialization.Encoding.PEM).decode()

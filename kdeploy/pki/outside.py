"""A folder of certificate signing requests, and of the certificates that an external CA made from them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.x509.oid import NameOID

from kdeploy.pki import certificates as pki
from kdeploy.support.errors import InputError
from kdeploy.support.output_files import OutputKind

# Each CA's file name. They are RKE's names, where it has that CA.
AUTHORITY_FILES = {
    "cluster": "kube-ca",
    "etcd": "kube-etcd-ca",
    "front-proxy": "kube-apiserver-requestheader-ca",
}
SIGN = (
    "Run `kdeploy cert generate-csr`, have your CA sign each certificate signing request (CSR) unchanged, "
    "and run `kdeploy up --custom-certs`."
)


def stem(node: str | None, name: str) -> str:
    """Return the base name of a certificate's files, which includes its node's name if it has one."""
    return f"{name}_{node}" if node else name


def bad_certificate(message: str, remedy: str = SIGN) -> InputError:
    """Build the error for a supplied certificate or key that cannot be used."""
    return InputError(message, code="bad_certificate", remedy=remedy)


@dataclass(frozen=True)
class CertDir:
    """The folder in which kdeploy writes signing requests and the user puts the signed certificates."""

    path: Path

    def file(self, name: str) -> Path:
        """Return the path of the PEM file with this base name."""
        return self.path / f"{name}.pem"

    def write_request(self, name: str, request: pki.Request, algorithm: str) -> Path:
        """Write a signing request and its key, and return the request's path.

        An existing key is kept, as a certificate may have been issued for it.
        """
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        path, key = self.file(f"{name}-csr"), self._read_key(name)
        kind = OutputKind(
            "an earlier request (CSR) for this certificate", lambda file: _asks_for(file, request, key)
        )
        kind.check(path)
        if not key:
            key = pki.new_key(algorithm)
            OutputKind("a key").write(self.file(f"{name}-key"), key.encode())
        kind.write(path, pki.signing_request(request, key).encode())
        return path

    def groups(self, name: str) -> list[str]:
        """Return the organizations, which Kubernetes reads as groups, of a certificate or else of its
        request.
        """
        if chain := self._read_chain(name):
            return _attribute_values(pki.load_certificate(chain[0]).subject, NameOID.ORGANIZATION_NAME)
        try:
            request = x509.load_pem_x509_csr(_read_ascii(self.file(f"{name}-csr")) or b"")
        except ValueError:
            return []
        return _attribute_values(request.subject, NameOID.ORGANIZATION_NAME)

    def authority(self, name: str) -> pki.KeyPair | None:
        """Read and validate a CA's chain and its key, if it has one.

        Return None if the folder lacks that CA.
        """
        file_name = AUTHORITY_FILES[name]
        if not (chain := self._read_chain(file_name)):
            return None
        path, key = self.file(file_name), self._read_key(file_name)
        extensions = [extension.value for extension in pki.load_certificate(chain[0]).extensions]
        if not any(isinstance(value, x509.BasicConstraints) and value.ca for value in extensions):
            raise bad_certificate(
                f"{path} is not a CA certificate", "Put the certificate of the issuing CA into that file."
            )
        # The api-proxy accepts no chain that stops short of a root.
        if not all(map(pki.issued_by, chain, [*chain[1:], chain[-1]])):
            remedy = "Put the whole chain into that file: the issuing CA first, then each CA above it, up to the root."
            raise bad_certificate(
                f"the certificate chain in {path} does not lead to a self-signed root", remedy
            )
        if key and not pki.is_key_of(key, chain[0]):
            raise bad_certificate(
                f"the private key next to {path} does not match that certificate",
                "Replace the key file with the CA's own key, or remove it.",
            )
        return pki.KeyPair("".join(chain), key or "")

    def leaf(self, name: str, request: pki.Request, authority: pki.KeyPair) -> pki.KeyPair | None:
        """Read a certificate and its key, and check them against the request.

        Return None if the folder lacks it.
        """
        if not (chain := self._read_chain(name)):
            return None
        key = self._read_key(name)
        if not key or not pki.is_key_of(key, chain[0]):
            raise bad_certificate(f"{self.file(f'{name}-key')} is missing, or does not match its certificate")
        if problem := objection(chain[0], request, authority):
            raise bad_certificate(f"{self.file(name)} {problem}")
        return pki.KeyPair(chain[0], key)

    def _read_chain(self, name: str) -> list[str]:
        """Read the certificates in a file. A missing file has none."""
        if (content := _read_ascii(self.file(name))) is None:
            return []
        try:
            return pki.split(content.decode())
        except ValueError:
            raise bad_certificate(f"{self.file(name)} contains no PEM certificate") from None

    def _read_key(self, name: str) -> str | None:
        """Read the private key that goes with a certificate, or return None if there is no such file."""
        if (content := _read_ascii(path := self.file(f"{name}-key"))) is None:
            return None
        try:
            return pki.key_text(pki.load_key(content.decode()))
        except (ValueError, TypeError, UnsupportedAlgorithm):
            remedy = "Use an ECDSA or RSA key in PEM format, without a passphrase."
            raise bad_certificate(f"{path} contains no usable key", remedy) from None


def objection(pem: str, request: pki.Request, authority: pki.KeyPair) -> str | None:
    """Return why a certificate does not satisfy the request, or None.

    An external CA may add names and attributes, but must keep what was asked for.
    """
    certificate = pki.load_certificate(pem)
    if not pki.issued_by(pem, authority.cert):
        return f"was not issued by the first certificate in {AUTHORITY_FILES[request.authority]}.pem"
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if not start <= datetime.now(UTC) < end:
        return f"is valid only from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC"
    if _attribute_values(certificate.subject, NameOID.COMMON_NAME) != [request.common_name]:
        return f"must have the common name {request.common_name}"
    if missing := set(request.groups) - set(
        _attribute_values(certificate.subject, NameOID.ORGANIZATION_NAME)
    ):
        return f"lacks the organization {', '.join(sorted(missing))}"
    if names := set(pki.names_of(request.hosts)) - pki.names_in(certificate):
        return f"lacks the name {', '.join(sorted(str(name.value) for name in names))}"
    for usages in (extension.value for extension in certificate.extensions):
        if isinstance(usages, x509.ExtendedKeyUsage) and not set(pki.usages_of(request)) <= set(usages):
            sides = ["client"] * request.client + ["server"] * bool(request.hosts)
            return f"must allow {' and '.join(sides)} authentication"
    return None


def _asks_for(path: Path, request: pki.Request, key: str | None) -> bool:
    """Whether a file is a signing request with this request's common name, or for this key."""
    try:
        found = x509.load_pem_x509_csr(_read_ascii(path) or b"")
    except ValueError:
        return False
    return _attribute_values(found.subject, NameOID.COMMON_NAME) == [request.common_name] or (
        key is not None and found.public_key() == pki.load_key(key).public_key()
    )


def _read_ascii(path: Path) -> bytes | None:
    """Read a file as plain ASCII, however an editor saved it. Return None if it does not exist."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8"
    return content.decode(encoding, errors="ignore").encode("ascii", errors="ignore")


def _attribute_values(subject: x509.Name, kind: x509.ObjectIdentifier) -> list[str]:
    return [str(attribute.value) for attribute in subject.get_attributes_for_oid(kind)]

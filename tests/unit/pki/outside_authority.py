"""An intermediate authority that signs requests verbatim, as Vault does, and keeps its key."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from kdeploy.pki import certificates as pki


class OutsideAuthority:
    def __init__(self):
        self.root = root = pki.new_authority("root", "rsa", timedelta(days=900))
        self._own = pki.new_authority("intermediate", "ecdsa", timedelta(days=800))
        self.chain = pki.cross_signed(self._own, root) + root.cert

    def sign(self, path, days=30, names=True):
        request, now = x509.load_pem_x509_csr(Path(path).read_bytes()), datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=pki.load_certificate(self.chain).subject,
            subject_name=request.subject,
            public_key=request.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=2),
            not_valid_after=now + timedelta(days=days),
        )
        for extension in request.extensions:
            if names or not isinstance(extension.value, x509.SubjectAlternativeName):
                builder = builder.add_extension(extension.value, extension.critical)
        certificate = builder.sign(pki.load_key(self._own.key), hashes.SHA256())
        Path(str(path).replace("-csr.pem", ".pem")).write_bytes(certificate.public_bytes(Encoding.PEM))

    def sign_all(self, folder, requests):
        """Only the cluster's own certificates: etcd and the front proxy stay with kdeploy."""
        (folder / "kube-ca.pem").write_text(self.chain)
        for request in requests:
            if request["authority"] == "kube-ca.pem":
                self.sign(request["path"])

"""Certificates and encryption keys."""

from pathlib import Path

from kdeploy.api.base import AnyPath, ClusterBase
from kdeploy.model.reports import CertificateReport, SigningRequest
from kdeploy.model.results import Result


class Keys(ClusterBase):
    def certificates(self) -> list[CertificateReport]:
        """Every authority and certificate in the state. Contacts no host."""
        from kdeploy.features.rotation import certificates

        return certificates.listed(self._applied_options())

    def rotate_certificates(self, *services: str) -> Result:
        """Give the named services, or all of them, new keys and certificates."""
        from kdeploy.features.rotation import rotate

        return rotate.rotate_certificates(self._applied_options(pulls=True), services)

    def rotate_authorities(self) -> Result:
        """Replace the authorities and every certificate. Afterwards, no earlier certificate is accepted."""
        from kdeploy.features.rotation import rotate

        return rotate.rotate_authorities(self._applied_options(pulls=True))

    def rotate_all_keys(self, *, yes: bool = False, dry_run: bool = False) -> Result:
        """Replace the CAs, the token key and the encryption key, so that an old copy of the state opens nothing."""
        from kdeploy.features.rotation import all_keys

        options = self._applied_options(pulls=True)
        return (
            all_keys.preview(options) if dry_run else all_keys.rotate(options, yes=yes, confirm=self._confirm)
        )

    def rotate_encryption_key(self) -> Result:
        """Encrypt every Secret with a new key, and drop the old one."""
        from kdeploy.features.rotation import rotate

        return rotate.rotate_encryption_key(self._applied_options(pulls=True))

    def cancel_rotation(self, *, encryption_key: bool = False) -> bool:
        """Give up an unfinished rotation of certificates, or of the `encryption_key`. Return whether there was one."""
        from kdeploy.features.rotation import rotate

        return rotate.cancel(
            self._applied_options(), "encrypt rotate-key" if encryption_key else "cert rotate"
        )

    def generate_csrs(self, cert_dir: AnyPath | None = None) -> list[SigningRequest]:
        """Write a key and a signing request for each certificate, for an outside authority. Contacts no host."""
        from kdeploy.features.rotation import certificates

        return certificates.generate_requests(
            self._options(pulls=False), Path(cert_dir or self.files.certificates)
        )

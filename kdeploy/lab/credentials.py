"""Keys that are made afresh for each lab: SSH keys, and the registry's certificate."""

from datetime import timedelta
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from kdeploy.pki import certificates as pki
from kdeploy.support.atomic import write_private

_LIFETIME = timedelta(days=3650)


def write_ssh_key(path: Path) -> None:
    """Write a new Ed25519 private key to `path`, and its public key beside it."""
    key = ed25519.Ed25519PrivateKey.generate()
    write_private(path, key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    path.with_name(f"{path.name}.pub").write_bytes(public + b"\n")


def write_registry_certificate(directory: Path, address: str) -> None:
    """Write ca.crt, registry.crt and registry.key. The CA's own key is thrown away."""
    authority = pki.new_authority("kdeploy lab", "ecdsa", _LIFETIME)
    request = pki.Request("lab", "kdeploy lab registry", hosts=(address,), client=False)
    server = pki.issue(request, authority, "ecdsa", _LIFETIME)
    (directory / "ca.crt").write_text(authority.cert)
    (directory / "registry.crt").write_text(server.cert)
    write_private(directory / "registry.key", server.key.encode())

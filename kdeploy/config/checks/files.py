"""Checks the keys, certificates and manifests that the configuration holds or names on this machine."""

import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import SecretStr

from kdeploy.config.model import ClusterConfig
from kdeploy.config.nodes import SshLogin
from kdeploy.config.problems import Problem, error, warning
from kdeploy.support.text_files import UnreadableError, read_bytes


def check_files(config: ClusterConfig) -> list[Problem]:
    """Check the SSH credentials, the PEM texts, and that the local manifests exist."""
    problems = [*_check_logins(config), *_check_pem(config)]
    for index, source in enumerate(config.addons_include):
        if source.path and not os.path.exists(source.path):  # noqa: PTH110 - never raises
            problems.append(warning(f"addons_include.{index}", f"{source.path} is not on this machine"))
    return problems


def _check_logins(config: ClusterConfig) -> Iterator[Problem]:
    """Check each distinct SSH key and SSH certificate once."""
    logins: dict[str, SshLogin] = {f"nodes.{index}.": node for index, node in enumerate(config.nodes)}
    if config.bastion_host:
        logins["bastion_host."] = config.bastion_host
    seen = set()
    for prefix, login in logins.items():
        if login.ssh_agent_auth:
            continue
        for inline in ("ssh_key", "ssh_cert"):
            name = inline if getattr(login, inline) else f"{inline}_path"
            source = getattr(login, name)
            if source and (name, source, login.ssh_key_passphrase) not in seen:
                seen.add((name, source, login.ssh_key_passphrase))
                key = prefix + name if login.is_set(name) else name
                yield from _check_credential(key, source, login, is_key=inline == "ssh_key")


def _check_credential(key: str, source: Path | SecretStr, login: SshLogin, is_key: bool) -> Iterator[Problem]:
    """Check that one SSH key or SSH certificate can be read and used."""
    subject = f"{source}: " if isinstance(source, Path) else ""
    try:
        data = read_bytes(source) if isinstance(source, Path) else source.get_secret_value().encode()
    except UnreadableError as failure:
        # Files are often checked on a machine that does not hold the keys.
        yield (warning if failure.is_absent else error)(key, f"{source} {failure}")
        return

    from kdeploy.support import ssh_keys

    passphrase = login.ssh_key_passphrase.get_secret_value() if login.ssh_key_passphrase else None
    if is_key and passphrase is None and ssh_keys.is_encrypted(data):
        advice = "load it into the SSH agent and set `ssh_agent_auth: true`, or set `ssh_key_passphrase`"
        yield warning(key, f"{subject}the key is encrypted; {advice}")
    elif problem := ssh_keys.key_problem(data, passphrase) if is_key else ssh_keys.certificate_problem(data):
        yield error(key, subject + problem)


def _check_pem(config: ClusterConfig) -> Iterator[Problem]:
    """Check that the CAs, and the external etcd's certificate and key, are valid PEM."""
    etcd = config.services.etcd
    texts = {f"private_registries.{i}.ca_cert": r.ca_cert for i, r in enumerate(config.private_registries)}
    if etcd.external_urls:
        texts |= {"services.etcd.ca_cert": etcd.ca_cert, "services.etcd.cert": etcd.cert}
    if s3 := etcd.backup_config.s3backupconfig:
        texts["services.etcd.backup_config.s3backupconfig.custom_ca"] = s3.custom_ca
    advice = "paste it under `|`, or write {file: PATH}"
    for key, text in texts.items():
        if text and not _is_certificate(text):
            yield error(key, f"is not a PEM certificate; {advice}")
    if etcd.external_urls and etcd.key and not _is_private_key(etcd.key.get_secret_value()):
        yield error("services.etcd.key", f"is not an unencrypted PEM private key; {advice}")


def _is_certificate(text: str) -> bool:
    from cryptography import x509

    from kdeploy.pki import certificates

    try:
        certificates.split(text)
    except (ValueError, x509.InvalidVersion):
        return False
    # A quoted YAML scalar folds the lines, which cryptography forgives and Go does not.
    return "-----\n" in text.strip()


def _is_private_key(text: str) -> bool:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        load_pem_private_key(text.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return False
    return "-----\n" in text.strip()

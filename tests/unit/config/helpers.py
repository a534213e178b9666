"""Small cluster files, and shorthands for reading them."""

from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from kdeploy.config import ClusterConfig, Problem, read_text

ROOT = Path(__file__).parents[3]
SAMPLES = ROOT.parent / "shared" / "samples"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared/samples is not on this machine")

NODE = """\
nodes:
  - address: 192.0.2.1
    user: ops
    role: [controlplane, etcd, worker]
"""


def config_of(text: str) -> ClusterConfig:
    return read_text(text).require("cluster.yml")


def problems_of(text: str, **options) -> list[Problem]:
    return read_text(text, **options).problems


def only_problem(text: str, **options) -> Problem:
    [problem] = problems_of(text, **options)
    return problem


def private_key(passphrase: bytes | None = None) -> str:
    encryption = (
        serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    )
    key = ed25519.Ed25519PrivateKey.generate()
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
    ).decode()

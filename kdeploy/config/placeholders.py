"""Fingerprints of secret values, and the placeholders that stand in for those values."""

import hashlib
import re
from functools import lru_cache

_PREFIX = "kdeploy-withheld-"
_PLACEHOLDER = re.compile(rf"{_PREFIX}([0-9a-f]{{16}})")
# About 3 ms. It slows a guesser down ten thousand times, and a run with dozens of secrets hardly at all.
_ROUNDS = 10_000


@lru_cache(maxsize=1024)
def fingerprint(text: str, cluster_id: str) -> str:
    """Return a short, salted and slow hash of a value. A placeholder has that of the value that it stands for."""
    if match := _PLACEHOLDER.fullmatch(text):
        return match[1]
    content, salt = text.encode(errors="surrogatepass"), f"kdeploy {cluster_id}".encode()
    return hashlib.pbkdf2_hmac("sha256", content, salt, _ROUNDS, 8).hex()


def placeholder(value_fingerprint: str) -> str:
    """Return the text that stands in for the value with this fingerprint."""
    return _PREFIX + value_fingerprint


def fingerprints_in(*texts: str) -> list[str]:
    """List the fingerprints of the placeholders anywhere in these texts."""
    return [found for text in texts if _PREFIX in text for found in _PLACEHOLDER.findall(text)]

"""Remedies for causes that can show in any error message, and that neither time nor a retry will cure."""

import re

# Left by a container that stopped while Docker could not write. It blocks the name until Docker restarts.
STALE_ENDPOINT = r"endpoint with name \S+ already exists in network host"
_REMEDIES_BY_PATTERN = (
    (
        r"database space exceeded|alarm:NOSPACE",
        "etcd is full. Run `kdeploy up`, which frees space in its database or tells you what to change.",
    ),
    (
        r"no space left on device|disk quota exceeded",
        "A disk is full. Free some space on it, then run the command again.",
    ),
    (
        r"read-only file system|input/output error",
        "A file system is read-only or failing. Repair it, then run the command again.",
    ),
    (
        STALE_ENDPOINT,
        "Docker could not clean up after a container, which can happen on a full disk. Run `kdeploy up`, "
        "or restart Docker on that host.",
    ),
    (
        r"address already in use",
        "Another program has that port open. Find it with `ss -tulnp` on the host, stop it, then run the "
        "command again.",
    ),
    (
        r"certificate has expired or is not yet valid|certificate is not yet valid",
        "Check the clocks of the hosts and of this machine, and check the expiry dates with `kdeploy cert list`.",
    ),
    (
        r"failed calling webhook",
        "Fix the pods that serve that admission webhook, or delete its webhook configuration. Then run the "
        "command again.",
    ),
)


def for_cause(message: str) -> str | None:
    """Return the remedy for a known cause that the message names, or None."""
    return next(
        (remedy for pattern, remedy in _REMEDIES_BY_PATTERN if re.search(pattern, message, re.IGNORECASE)),
        None,
    )

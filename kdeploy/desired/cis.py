"""What `profile: cis` adds to the components and the hosts. The cluster file's model holds the rest."""

from kdeploy.config import ClusterConfig
from kdeploy.desired import layout
from kdeploy.desired.model import Setup
from kdeploy.support.templating import render_for_digest

ETCD_ACCOUNT = "etcd-account"
_CIPHERS = [
    f"TLS_ECDHE_{key}_WITH_{cipher}"
    for cipher in ("AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305")
    for key in ("ECDSA", "RSA")
]


def api_flags(config: ClusterConfig) -> dict[str, object]:
    """Return the API server flags that the CIS profile adds, or none without that profile."""
    flags = {"service-account-extend-token-expiration": False, "tls-cipher-suites": ",".join(_CIPHERS)}
    return flags if config.profile == "cis" else {}


def kubelet_settings(config: ClusterConfig) -> dict[str, object]:
    """Return the kubelet settings that the CIS profile adds, or none without that profile."""
    settings = {"seccompDefault": True, "podPidsLimit": 4096, "tlsCipherSuites": _CIPHERS}
    return settings if config.profile == "cis" else {}


def etcd_account(config: ClusterConfig) -> Setup:
    """Return the set-up that creates the user `etcd` on a host.

    The CIS benchmark checks the data's owner by name.
    """
    uid, gid = config.services.etcd.uid, config.services.etcd.gid
    made_by_us = "getent passwd etcd | grep -q :kdeploy:"
    undo = f"if {made_by_us}; then userdel --force etcd; groupdel etcd 2>/dev/null || true; fi\n"
    return Setup(
        name=ETCD_ACCOUNT,
        purpose="the user etcd",
        apply=undo + render_for_digest("host/etcd-account.sh.j2", uid=uid, gid=gid),
        check=f'test "$(id -u etcd):$(id -g etcd)" = {uid}:{gid}\n',
        remedy="If the host already has a user named etcd, set its UID and GID as `services.etcd.uid` and `gid`.",
        undo=undo,
        needs=(layout.ETCD,),
    )

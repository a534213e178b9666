"""Checks of the OIDC settings, and of settings that go against `profile`."""

from collections.abc import Iterator

from kdeploy.config.checks.arguments import given_flags
from kdeploy.config.model import ClusterConfig
from kdeploy.config.problems import Problem, choice, error


def check_oidc(config: ClusterConfig) -> Iterator[Problem]:
    """Refuse API server flags that conflict with `authentication.oidc`."""
    if not config.authentication.oidc:
        return
    for block, flag, _ in given_flags(config, "kube-api"):
        if flag.startswith("oidc-") or flag == "authentication-config":
            yield error(f"{block}.{flag}", "cannot be used with `authentication.oidc`; keep one of them")


def check_profile(config: ClusterConfig) -> Iterator[Problem]:
    """Warn of each setting that breaks a check of the CIS benchmark under `profile: cis`."""
    if config.profile != "cis":
        return
    api, etcd = config.services.kube_api, config.services.etcd
    for key, goes_against, checks in (
        ("monitoring.control_plane", config.monitoring.control_plane, "1.3.7, 1.4.2 and 4.3.1"),
        ("authorization.mode", config.authorization.mode == "none", "1.2.6 to 1.2.8"),
        ("services.kube-api.audit_log.enabled", not api.audit_log.enabled, "1.2.16 to 1.2.19"),
        (
            "services.kube-api.pod_security_configuration",
            api.pod_security_configuration != "restricted",
            "5.2",
        ),
        ("services.kube-api.secrets_encryption_config", not api.secrets_encryption_config.enabled, "1.2.27"),
        ("services.etcd.uid", not etcd.uid and not etcd.external_urls, "1.1.12"),
    ):
        if goes_against:
            yield choice(
                key,
                f"this setting overrides `profile: cis`, so the cluster will not meet {checks} of the CIS "
                "benchmark",
            )

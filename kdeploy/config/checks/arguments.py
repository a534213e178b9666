"""Arguments that undo a promise of docs/reference/security.md, or take the place of another key."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kdeploy.config.model import ClusterConfig
from kdeploy.config.problems import Problem, choice


class Rule(NamedTuple):
    """A warning about some flags: their names, their effect, and the values for which it applies."""

    flags: str
    """A pattern for their names."""
    effect: str
    applies: Callable[[str], bool] = lambda _: True


def _is_true(value: str) -> bool:
    return value.lower() in ("true", "t", "1")


def _is_false(value: str) -> bool:
    return not _is_true(value)


def _overrides_key(flags: str, key: str) -> Rule:
    """Make the rule for flags that override what a key of the cluster file sets."""
    return Rule(flags, f"this flag overrides `{key}`; set that key instead")


def _replaces_certificate(flags: str) -> Rule:
    """Make the rule for flags that replace one of kdeploy's certificates or keys."""
    return Rule(
        flags,
        "this flag replaces a certificate or key that kdeploy issues, renews and rotates",
        _is_not_rke_ca_path,
    )


def _is_not_rke_ca_path(value: str) -> bool:
    """Return whether a value is anything but RKE's path of the cluster's CA, which stands for kdeploy's own."""
    return not re.fullmatch(r"/etc/kubernetes/ssl/kube-ca(-key)?\.pem", value)


_ANONYMOUS = Rule("anonymous-auth", "with this flag, anonymous requests are no longer refused", _is_true)
_TLS = "client-ca-file|tls-cert-file|tls-private-key-file|requestheader-client-ca-file"
RULES = {
    "etcd": (
        Rule(
            "(peer-)?client-cert-auth",
            "with this flag, etcd no longer requires a client certificate",
            _is_false,
        ),
        Rule(
            "listen-(client|peer)-urls",
            "etcd accepts connections without TLS at an http:// URL",
            lambda value: "http://" in value,
        ),
        _replaces_certificate("(peer-)?(trusted-ca|cert|key)-file"),
    ),
    "kube-api": (
        _ANONYMOUS,
        Rule(
            "authorization-mode",
            "this flag overrides `authorization.mode`, and removes limits on what nodes or users may do; "
            "include both Node and RBAC, and leave out AlwaysAllow",
            lambda value: "AlwaysAllow" in value or not ("Node" in value and "RBAC" in value),
        ),
        Rule(
            "disable-admission-plugins",
            "this flag turns off an admission plugin that kdeploy uses to restrict nodes, to block removed "
            "hosts, or to apply another key of cluster.yml",
            lambda value: bool(
                re.search(
                    "NodeRestriction|ValidatingAdmissionPolicy|PodSecurity|EventRateLimit|AlwaysPullImages",
                    value,
                )
            ),
        ),
        Rule(
            "feature-gates|runtime-config",
            "this flag turns off ValidatingAdmissionPolicy, which kdeploy uses to block removed hosts from "
            "the API",
            lambda value: bool(
                re.search(r"(ValidatingAdmissionPolicy|admissionregistration\.k8s\.io/v1)=false", value)
            ),
        ),
        _overrides_key("admission-control-config-file", "services.kube-api.admission_configuration"),
        _overrides_key("encryption-provider-config", "services.kube-api.secrets_encryption_config"),
        _overrides_key(
            "audit-policy-file|audit-log-(path|format|maxage|maxbackup|maxsize)",
            "services.kube-api.audit_log",
        ),
        _overrides_key("service-cluster-ip-range", "services.kube-api.service_cluster_ip_range"),
        _overrides_key("service-node-port-range", "services.kube-api.service_node_port_range"),
        _overrides_key("authentication-token-webhook-(config-file|cache-ttl)", "authentication.webhook"),
        _overrides_key("etcd-prefix", "services.etcd.path"),
        _overrides_key("advertise-address", "internal_address"),
        _replaces_certificate(
            f"{_TLS}|kubelet-(certificate-authority|client-certificate|client-key)|proxy-client-(cert|key)-file"
        ),
        _replaces_certificate("etcd-(ca|cert|key)file|service-account-(signing-)?key-file"),
    ),
    "kube-controller": (
        _overrides_key("cluster-cidr", "services.kube-controller.cluster_cidr"),
        _overrides_key("service-cluster-ip-range", "services.kube-api.service_cluster_ip_range"),
        _overrides_key("allocate-node-cidrs", "network.plugin"),
        _overrides_key("cloud-provider", "cloud_provider"),
        _replaces_certificate(
            f"{_TLS}|root-ca-file|service-account-private-key-file|cluster-signing-(cert|key)-file"
        ),
    ),
    "scheduler": (_replaces_certificate(_TLS),),
    "kubelet": (
        _ANONYMOUS,
        Rule(
            "authorization-mode",
            "with this flag, anyone who can reach a kubelet may run commands in its pods",
            lambda value: value != "Webhook",
        ),
        Rule(
            "read-only-port",
            "with this flag, anyone can list a node's pods without authentication",
            lambda value: value != "0",
        ),
        _overrides_key("cluster-dns", "services.kubelet.cluster_dns_server"),
        _overrides_key("cluster-domain", "services.kubelet.cluster_domain"),
        _overrides_key("node-ip", "internal_address"),
        _overrides_key("cloud-provider", "cloud_provider"),
        _replaces_certificate(_TLS),
    ),
    "kubeproxy": (_overrides_key("cluster-cidr", "services.kube-controller.cluster_cidr"),),
}


def given_flags(config: ClusterConfig, name: str) -> Iterator[tuple[str, str, str]]:
    """Yield each flag that the user gave one service, as its block's dotted key, its name and its value."""
    service = getattr(config.services, name.replace("-", "_"))
    blocks = {
        f"services.{name}.extra_args": service.extra_args,
        f"services.{name}.extra_args_array": {f: ",".join(v) for f, v in service.extra_args_array.items()},
    }
    if name == "kubelet":
        blocks |= {
            f"pools.{key}.kubelet.extra_args": pool.kubelet.extra_args for key, pool in config.pools.items()
        }
    return ((block, flag, value) for block, flags in blocks.items() for flag, value in flags.items())


def check_arguments(config: ClusterConfig) -> Iterator[Problem]:
    """Warn of each extra argument that weakens security or overrides another key."""
    for name, rules in RULES.items():
        for block, flag, value in given_flags(config, name):
            # Kubernetes' programs take _ for - in a flag's name.
            rule = next((rule for rule in rules if re.fullmatch(rule.flags, flag.replace("_", "-"))), None)
            if (
                rule
                and rule.applies(value)
                and not (block.endswith("_array") and _is_additive(name, flag, value))
            ):
                yield choice(f"{block}.{flag}", rule.effect)


def _is_additive(service: str, flag: str, value: str) -> bool:
    """Return whether repeating this flag adds to kdeploy's own value instead of replacing it."""
    is_mode = (service, flag) == ("kube-api", "authorization-mode")
    return flag == "service-account-key-file" or (is_mode and "AlwaysAllow" not in value)

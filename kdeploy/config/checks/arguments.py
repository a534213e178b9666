"""Arguments that undo a promise of docs/security.md, or take the place of another key."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kdeploy.config.model import ClusterConfig
from kdeploy.config.problems import Problem, choice


class Rule(NamedTuple):
    flags: str
    """A pattern for their names."""
    effect: str
    applies: Callable[[str], bool] = lambda _: True


def _true(value: str) -> bool:
    return value.lower() in ("true", "t", "1")


def _false(value: str) -> bool:
    return not _true(value)


def _key(flags: str, key: str) -> Rule:
    return Rule(flags, f"it takes the place of `{key}`; use that key")


def _trust(flags: str) -> Rule:
    return Rule(
        flags, "it replaces a certificate or key that kdeploy issues, renews and rotates", _is_not_rkes
    )


def _is_not_rkes(value: str) -> bool:
    """RKE's paths of the cluster's authority stand for kdeploy's own files."""
    return not re.fullmatch(r"/etc/kubernetes/ssl/kube-ca(-key)?\.pem", value)


_ANONYMOUS = Rule("anonymous-auth", "anonymous requests are no longer refused", _true)
_TLS = "client-ca-file|tls-cert-file|tls-private-key-file|requestheader-client-ca-file"
RULES = {
    "etcd": (
        Rule("(peer-)?client-cert-auth", "etcd no longer insists on a certificate", _false),
        Rule("listen-(client|peer)-urls", "etcd answers without TLS there", lambda value: "http://" in value),
        _trust("(peer-)?(trusted-ca|cert|key)-file"),
    ),
    "kube-api": (
        _ANONYMOUS,
        Rule(
            "authorization-mode",
            "it takes the place of `authorization.mode`, and nodes or users are no longer confined",
            lambda value: "AlwaysAllow" in value or not ("Node" in value and "RBAC" in value),
        ),
        Rule(
            "disable-admission-plugins",
            "it turns off a plugin that confines nodes, shuts out removed hosts, or that another key asks for",
            lambda value: bool(
                re.search(
                    "NodeRestriction|ValidatingAdmissionPolicy|PodSecurity|EventRateLimit|AlwaysPullImages",
                    value,
                )
            ),
        ),
        Rule(
            "feature-gates|runtime-config",
            "removed hosts are no longer shut out",
            lambda value: bool(
                re.search(r"(ValidatingAdmissionPolicy|admissionregistration\.k8s\.io/v1)=false", value)
            ),
        ),
        _key("admission-control-config-file", "services.kube-api.admission_configuration"),
        _key("encryption-provider-config", "services.kube-api.secrets_encryption_config"),
        _key(
            "audit-policy-file|audit-log-(path|format|maxage|maxbackup|maxsize)",
            "services.kube-api.audit_log",
        ),
        _key("service-cluster-ip-range", "services.kube-api.service_cluster_ip_range"),
        _key("service-node-port-range", "services.kube-api.service_node_port_range"),
        _key("authentication-token-webhook-(config-file|cache-ttl)", "authentication.webhook"),
        _key("etcd-prefix", "services.etcd.path"),
        _key("advertise-address", "internal_address"),
        _trust(
            f"{_TLS}|kubelet-(certificate-authority|client-certificate|client-key)|proxy-client-(cert|key)-file"
        ),
        _trust("etcd-(ca|cert|key)file|service-account-(signing-)?key-file"),
    ),
    "kube-controller": (
        _key("cluster-cidr", "services.kube-controller.cluster_cidr"),
        _key("service-cluster-ip-range", "services.kube-api.service_cluster_ip_range"),
        _key("allocate-node-cidrs", "network.plugin"),
        _key("cloud-provider", "cloud_provider"),
        _trust(f"{_TLS}|root-ca-file|service-account-private-key-file|cluster-signing-(cert|key)-file"),
    ),
    "scheduler": (_trust(_TLS),),
    "kubelet": (
        _ANONYMOUS,
        Rule(
            "authorization-mode",
            "whoever reaches a kubelet may run commands in its pods",
            lambda value: value != "Webhook",
        ),
        Rule("read-only-port", "anyone may list a node's pods, without a login", lambda value: value != "0"),
        _key("cluster-dns", "services.kubelet.cluster_dns_server"),
        _key("cluster-domain", "services.kubelet.cluster_domain"),
        _key("node-ip", "internal_address"),
        _key("cloud-provider", "cloud_provider"),
        _trust(_TLS),
    ),
    "kubeproxy": (_key("cluster-cidr", "services.kube-controller.cluster_cidr"),),
}


def given_flags(config: ClusterConfig, name: str) -> Iterator[tuple[str, str, str]]:
    """Of one service: each flag with its block's dotted key and its value."""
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
    for name, rules in RULES.items():
        for block, flag, value in given_flags(config, name):
            # Kubernetes' programs take _ for - in a flag's name.
            rule = next((rule for rule in rules if re.fullmatch(rule.flags, flag.replace("_", "-"))), None)
            if (
                rule
                and rule.applies(value)
                and not (block.endswith("_array") and _adds_up(name, flag, value))
            ):
                yield choice(f"{block}.{flag}", rule.effect)


def _adds_up(service: str, flag: str, value: str) -> bool:
    """Repeated, these keep kdeploy's own value."""
    is_mode = (service, flag) == ("kube-api", "authorization-mode")
    return flag == "service-account-key-file" or (is_mode and "AlwaysAllow" not in value)

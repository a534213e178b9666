"""The kube-apiserver container."""

import json
import posixpath
import re

from kdeploy.config import Role
from kdeploy.desired import access, cis, encryption, layout, revocations
from kdeploy.desired.certificates import front_proxy_client
from kdeploy.desired.components import etcd, oidc
from kdeploy.desired.components.declaration import Component, FlagTrial, Tier, with_role
from kdeploy.desired.inputs import ComponentFiles, NodeInputs, shared_files_bind, with_extra_binds
from kdeploy.desired.model import Container, Port, Probe
from kdeploy.model.observed import Json
from kdeploy.pki.certificates import public_key
from kdeploy.state.model import State

Flags = dict[str, object]
PROBE = Probe(layout.API_PORT, "/readyz", "cluster")
POD_SECURITY_EXEMPT = ("kube-system", "ingress-nginx")

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*"]},
        {
            "level": "None",
            "verbs": ["get", "update"],
            "resources": [{"group": "coordination.k8s.io", "resources": ["leases"]}],
        },
        {"level": "Metadata"},
    ],
}


def _container(node: NodeInputs, image: str) -> Container:
    config, state = node.config, node.cluster.state
    service = config.services.kube_api
    files = ComponentFiles(node, layout.API_SERVER)
    flags: Flags = {
        "advertise-address": node.record.ip,
        "secure-port": layout.API_PORT,
        "allow-privileged": True,
        "anonymous-auth": False,
        "profiling": False,
        "client-ca-file": files.authority(),
        "tls-cert-file": files.cert("kube-apiserver"),
        "tls-private-key-file": files.key("kube-apiserver"),
        "kubelet-certificate-authority": files.authority(),
        "kubelet-client-certificate": files.cert("kubelet-client"),
        "kubelet-client-key": files.key("kubelet-client"),
        "kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",
        "proxy-client-cert-file": files.cert("front-proxy-client"),
        "proxy-client-key-file": files.key("front-proxy-client"),
        **request_header_flags(node, files),
        **_token_claim_flags(node),
        "service-account-key-file": files.add("service-account.pub", _accepted_token_keys(state)),
        "service-account-signing-key-file": files.add("service-account.key", state.service_account_key),
        "service-cluster-ip-range": service.service_cluster_ip_range,
        "service-node-port-range": service.service_node_port_range,
        # Without these, open watches hold a stopping server for a minute.
        "shutdown-send-retry-after": True,
        "shutdown-watch-termination-grace-period": "2s",
    }
    if state.is_converting:  # RKE's kubelets sign their own certificates
        del flags["kubelet-certificate-authority"]
    flags |= cis.api_flags(config)
    for part in (
        _authorization_flags,
        _etcd_flags,
        _encryption_flags,
        _admission_flags,
        _audit_flags,
        _token_webhook_flags,
        _oidc_flags,
    ):
        flags |= part(node, files)
    binds: tuple[str, ...] = (files.bind, shared_files_bind(node))
    if log_directory := posixpath.dirname(str(flags.get("audit-log-path", ""))):
        binds += (f"{node.cluster.paths.under(log_directory)}:{log_directory}",)
    return Container(
        name=layout.API_SERVER,
        image=image,
        command=(
            "/usr/local/bin/kube-apiserver",
            *_policy_flags(node),
            *_displaced_plugins(node, flags),
            *files.arguments(flags, service),
        ),
        probe=PROBE,
        files=files.all(),
        binds=with_extra_binds(binds, service),
        env=service.extra_env,
        outranks_pods=True,
    )


def request_header_flags(node: NodeInputs, files: ComponentFiles) -> Flags:
    """Return the flags with which a component trusts the API server's aggregation proxy."""
    return {
        "requestheader-client-ca-file": files.authority("front-proxy"),
        "requestheader-allowed-names": front_proxy_client(node.cluster.state),
        "requestheader-username-headers": "X-Remote-User",
        "requestheader-group-headers": "X-Remote-Group",
        "requestheader-extra-headers-prefix": "X-Remote-Extra-",
    }


def _accepted_token_keys(state: State) -> str:
    """Return the public keys whose tokens are valid. There are several only during a rotation."""
    own = filter(None, (state.service_account_key, state.next_token_key))
    return "".join((*map(public_key, own), *state.former_token_keys))


def _token_claim_flags(node: NodeInputs) -> Flags:
    """Return the flags for the issuer and audiences of ServiceAccount tokens.

    After a takeover they stay RKE's, or every pod's token would stop working.
    """
    takeover, services = node.cluster.state.rke, node.config.services
    issuer = (
        takeover and takeover.issuer
    ) or f"https://kubernetes.default.svc.{services.kubelet.cluster_domain}"
    flags: Flags = {"api-audiences": takeover.audiences} if takeover and takeover.audiences else {}
    # The API server refuses an issuer that is given twice.
    if issuer not in services.kube_api.extra_args_array.get("service-account-issuer", ()):
        flags["service-account-issuer"] = issuer
    return flags


def _policy_flags(node: NodeInputs) -> tuple[str, ...]:
    """Return the flags that older versions need for the admission policy against removed hosts.

    They add to the user's own.
    """
    if (version := access.policy_version(node.cluster.version)).endswith("/v1"):
        return ()
    return "--feature-gates=ValidatingAdmissionPolicy=true", f"--runtime-config={version}=true"


def _displaced_plugins(node: NodeInputs, flags: Flags) -> tuple[str, ...]:
    """Return a flag for kdeploy's admission plugins that the user's list leaves out.

    A list in `extra_args` takes the place of ours, so ours is given again. Repeated, this flag adds up.
    """
    extra_args, flag = node.config.services.kube_api.extra_args, "enable-admission-plugins"
    if flag not in extra_args:
        return ()
    named = re.findall(r"\w+", f"{extra_args[flag]} {extra_args.get('disable-admission-plugins', '')}")
    displaced = [plugin for plugin in str(flags[flag]).split(",") if plugin not in named]
    return (f"--{flag}={','.join(displaced)}",) if displaced else ()


def _authorization_flags(node: NodeInputs, files: ComponentFiles) -> Flags:
    state, version = node.cluster.state, node.cluster.version
    modes = ["AlwaysAllow"] if node.config.authorization.mode == "none" else ["Node", "RBAC"]
    if not (state.shut_out_hosts and revocations.can_deny_reads(version, node.config)):
        return {"authorization-mode": ",".join(modes)}
    webhook = files.add("no-webhook.json", _as_json(revocations.NO_WEBHOOK))
    document = revocations.authorization_config(state, modes, version, webhook)
    return {"authorization-config": files.add("authorization.json", _as_json(document))}


def _etcd_flags(node: NodeInputs, files: ComponentFiles) -> Flags:
    service = node.config.services.etcd
    if service.external_urls and service.ca_cert and service.cert and service.key:
        return {
            "etcd-servers": ",".join(service.external_urls),
            "etcd-prefix": service.path or "/registry",
            "etcd-cafile": files.add("etcd-ca.crt", service.ca_cert),
            "etcd-certfile": files.add("etcd-client.crt", service.cert),
            "etcd-keyfile": files.add("etcd-client.key", service.key.get_secret_value()),
        }
    return {
        "etcd-servers": ",".join(etcd.client_url(member.ip) for member in node.cluster.by_role[Role.ETCD]),
        "etcd-prefix": service.path or "/registry",
        "etcd-cafile": files.authority("etcd"),
        "etcd-certfile": files.cert("etcd-client"),
        "etcd-keyfile": files.key("etcd-client"),
    }


def _encryption_flags(node: NodeInputs, files: ComponentFiles) -> Flags:
    if not (document := encryption.configuration(node.config, node.cluster.state)):
        return {}
    return {"encryption-provider-config": files.add(encryption.FILE, _as_json(document), secret=True)}


def _admission_flags(node: NodeInputs, files: ComponentFiles) -> Flags:
    service = node.config.services.kube_api
    enabled = ["NodeRestriction", *(["AlwaysPullImages"] if service.always_pull_images else [])]
    plugins: dict[str, Json] = {}
    if service.pod_security_configuration == "restricted":
        plugins["PodSecurity"] = {
            "apiVersion": "pod-security.admission.config.k8s.io/v1",
            "kind": "PodSecurityConfiguration",
            "defaults": dict.fromkeys(("enforce", "audit", "warn"), "restricted"),
            "exemptions": {"namespaces": POD_SECURITY_EXEMPT},
        }
    if service.event_rate_limit.enabled:
        enabled.append("EventRateLimit")
        plugins["EventRateLimit"] = {
            "apiVersion": "eventratelimit.admission.k8s.io/v1alpha1",
            "kind": "Configuration",
            **(
                service.event_rate_limit.configuration
                or {"limits": [{"type": "Server", "qps": 5000, "burst": 20000}]}
            ),
        }
    entries = {name: {"name": name, "configuration": settings} for name, settings in plugins.items()}
    entries |= {
        entry["name"]: entry for entry in (service.admission_configuration or {}).get("plugins") or ()
    }
    flags: Flags = {"enable-admission-plugins": ",".join(enabled)}
    if entries:
        kind = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration"}
        document = kind | {"plugins": list(entries.values())}
        flags["admission-control-config-file"] = files.add("admission.json", _as_json(document))
    return flags


def _audit_flags(node: NodeInputs, files: ComponentFiles) -> Flags:
    audit = node.config.services.kube_api.audit_log
    if not audit.enabled:
        return {}
    settings = audit.configuration
    return {
        "audit-policy-file": files.add("audit-policy.json", _as_json(settings.policy or _AUDIT_POLICY)),
        "audit-log-path": settings.path,
        "audit-log-format": settings.format,
        "audit-log-maxage": settings.max_age,
        "audit-log-maxbackup": settings.max_backup,
        "audit-log-maxsize": settings.max_size,
    }


def _token_webhook_flags(node: NodeInputs, files: ComponentFiles) -> Flags:
    webhook = node.config.authentication.webhook
    if not webhook:
        return {}
    return {
        "authentication-token-webhook-config-file": files.add(
            "token-webhook.yaml", webhook.config_file, secret=True
        ),
        "authentication-token-webhook-cache-ttl": webhook.cache_timeout,
    }


def _oidc_flags(node: NodeInputs, files: ComponentFiles) -> Flags:
    if not (settings := node.config.authentication.oidc):
        return {}
    document = oidc.configuration(settings, node.cluster.version)
    return {"authentication-config": files.add(oidc.FILE, _as_json(document))}


def _as_json(document: Json) -> str:
    return json.dumps(document, indent=2) + "\n"


COMPONENT = Component(
    name=layout.API_SERVER,
    image="kube_apiserver",
    container=_container,
    runs_on=with_role(Role.CONTROLPLANE),
    ports=lambda _: [Port(layout.API_PORT, "the API server", frozenset(Role))],
    tier=Tier.API,
    serves_api=True,
    copies_for_no_outage=2,
    service="kube-api",
    flag_trial=FlagTrial(),
)

"""Settings of etcd, the API server and the kubelet that depend on each other."""

from collections.abc import Iterator

from kdeploy.config.checks.arguments import given_flags
from kdeploy.config.model import ClusterConfig
from kdeploy.config.problems import Kind, Problem, choice, error, warning

_REMOVE_ADVICE = "remove it"
_MOVE_ADVICE = (
    "remove it, and mount the other disk at /var/lib/kubelet; only a new cluster can set `prefix_path`"
)
_NAME_ADVICE = "use the node's `hostname_override`"
# For each service, the flags that kdeploy cannot follow, and what to do instead.
_RESERVED_FLAGS = {
    "etcd": {
        "name": _NAME_ADVICE,
        **dict.fromkeys(
            ("data-dir", "wal-dir"), "remove it, and after `up` run `kdeploy etcd move-data FOLDER`"
        ),
        "config-file": "remove it, and set that file's settings as flags under `extra_args`",
        **dict.fromkeys(
            ("initial-cluster", "initial-cluster-state", "initial-cluster-token"), _REMOVE_ADVICE
        ),
        **dict.fromkeys(("initial-advertise-peer-urls", "advertise-client-urls"), "use `internal_address`"),
        "force-new-cluster": "use `kdeploy etcd recover`",
    },
    "kube-api": {
        "secure-port": "to use another port, put a load balancer in front of the API servers and set `api_endpoint`",
        "etcd-servers": "use `services.etcd.external_urls`",
    },
    "kube-controller": {"kubeconfig": _REMOVE_ADVICE},
    "scheduler": {"kubeconfig": _REMOVE_ADVICE},
    "kubelet": {
        "root-dir": _MOVE_ADVICE,
        "hostname-override": _NAME_ADVICE,
        "config": "remove it, and put that file's settings under `services.kubelet.config`",
        "kubeconfig": _REMOVE_ADVICE,
        "container-runtime-endpoint": "pods run on kdeploy's own containerd, so remove it",
    },
    "kubeproxy": {"hostname-override": _NAME_ADVICE, "kubeconfig": _REMOVE_ADVICE},
}
_RESERVED_VALUES = {("kube-api", "secure-port"): "6443", ("etcd", "data-dir"): "/var/lib/etcd"}


def check_etcd(config: ClusterConfig) -> Iterator[Problem]:
    """Check that etcd's keys suit an own or an external etcd, and that S3's two keys come together."""
    etcd = config.services.etcd
    for name in ("ca_cert", "cert", "key", "path"):
        key = f"services.etcd.{name}"
        if etcd.external_urls and not etcd.is_set(name):
            yield error(key, "is required with external_urls")
        elif etcd.is_set(name) and not etcd.external_urls:
            yield warning(key, "ignored without external_urls", Kind.IGNORED)
    if etcd.external_urls:
        for name in ("extra_args", "extra_args_array", "extra_binds", "extra_env", "uid", "gid"):
            if getattr(etcd, name):
                message = "ignored: with `external_urls`, kdeploy does not run etcd"
                yield warning(f"services.etcd.{name}", message, Kind.IGNORED)
        if (
            etcd.snapshot
            and etcd.backup_config.enabled
            and {"snapshot", "backup_config"} & etcd.model_fields_set
        ):
            yield warning("services.etcd", "kdeploy takes no snapshots of an external etcd", Kind.IGNORED)
    elif etcd.is_set("backup_config"):
        for name in ("creation", "retention"):
            if etcd.is_set(name):
                yield warning(f"services.etcd.{name}", "ignored: backup_config replaces it", Kind.IGNORED)
    s3 = etcd.backup_config.s3backupconfig
    if s3 and (s3.access_key is None) != (s3.secret_key is None):
        missing = "secret_key" if s3.access_key else "access_key"
        yield error(
            f"services.etcd.backup_config.s3backupconfig.{missing}",
            "is required: set both `access_key` and `secret_key`, or neither",
        )


def check_webhook(config: ClusterConfig) -> Iterator[Problem]:
    """Check that the token webhook and the authentication strategy go together."""
    authentication = config.authentication
    if "webhook" in authentication.strategy and not authentication.webhook:
        yield error("authentication.webhook", "needs `config_file` when the strategy is x509|webhook")
    elif authentication.webhook and "webhook" not in authentication.strategy:
        yield error("authentication.webhook", "has no effect unless you set `strategy: x509|webhook`")
    elif authentication.webhook and ":" not in authentication.webhook.config_file:
        message = "must be the kubeconfig's content; for a file, write {file: PATH}"
        yield error("authentication.webhook.config_file", message)


def check_api_server(config: ClusterConfig) -> Iterator[Problem]:
    """Check the authorization mode, the certificates' lifetime, and the API server's embedded documents."""
    api = config.services.kube_api
    if config.authorization.mode == "none":
        yield choice(
            "authorization.mode",
            "with `none`, every service account and every node may do anything in the cluster; prefer rbac",
        )
    if config.pki.is_set("certificate_days") and config.pki.certificate_days > config.pki.authority_days:
        yield warning(
            "pki.certificate_days",
            "is more than `pki.authority_days`, but certificates stop working when their CA expires",
        )

    encryption, audit, limit = api.secrets_encryption_config, api.audit_log, api.event_rate_limit
    for key, content, kind, enabled in (
        ("admission_configuration", api.admission_configuration, "AdmissionConfiguration", True),
        ("audit_log.configuration.policy", audit.configuration.policy, "Policy", audit.enabled),
        ("event_rate_limit.configuration", limit.configuration, "Configuration", limit.enabled),
        (
            "secrets_encryption_config.custom_config",
            encryption.custom_config,
            "EncryptionConfiguration",
            encryption.enabled,
        ),
    ):
        if content and not enabled:
            yield warning(f"services.kube-api.{key}", "ignored without `enabled: true`", Kind.IGNORED)
        elif content and (content.get("kind") != kind or not content.get("apiVersion")):
            yield error(f"services.kube-api.{key}", f"needs an `apiVersion` and `kind: {kind}`")


def check_kubelet(config: ClusterConfig) -> Iterator[Problem]:
    """Warn of kubelet flags and binds that have no effect, or that newer kubelets refuse."""
    for flag, instead in (
        ("register-with-taints", "use each node's `taints`"),
        ("provider-id", "let the cloud controller manager set the provider ID"),
    ):
        if flag in config.services.kubelet.extra_args:
            message = f"ignored: the Node object is created by kdeploy, not by the kubelet; {instead}"
            yield warning(f"services.kubelet.extra_args.{flag}", message, Kind.IGNORED)
    for block, flag, _ in given_flags(config, "kubelet"):
        if flag == "pod-infra-container-image":
            yield warning(
                f"{block}.{flag}",
                "from Kubernetes 1.35 on, the kubelet does not start with this flag; "
                "remove it, and name the image in `system_images.pod_infra_container`",
            )
    for index, bind in enumerate(config.services.kubelet.extra_binds):
        source, *rest = bind.split(":")
        if rest and rest[0].rstrip("/") != source.rstrip("/"):
            message = (
                "has no effect: the kubelet sees the host's file system directly, so use the host's path, "
                f"{source}"
            )
            yield warning(f"services.kubelet.extra_binds.{index}", message, Kind.IGNORED)


def check_reserved_flags(config: ClusterConfig) -> Iterator[Problem]:
    """Refuse flags that would change a value on which kdeploy depends."""
    for name, reserved in _RESERVED_FLAGS.items():
        if name == "etcd" and config.services.etcd.external_urls:
            continue
        for block, flag, value in given_flags(config, name):
            if flag in reserved and value != _RESERVED_VALUES.get((name, flag)):
                message = (
                    f"you cannot set this flag, because kdeploy depends on its own value; {reserved[flag]}"
                )
                yield error(f"{block}.{flag}", message, Kind.UNSUPPORTED)

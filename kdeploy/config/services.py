"""The `services` block: etcd and the Kubernetes components."""

import ipaddress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ValidationInfo, model_validator

from kdeploy.config import syntax
from kdeploy.config.fields import (
    Block,
    Choice,
    Content,
    Count,
    Domain,
    Duration,
    Flags,
    Image,
    Ipv4,
    Items,
    KubernetesObject,
    Number,
    RepeatedFlags,
    Secret,
    Text,
    Url,
    Word,
    is_blank,
    referenced_text,
    setting,
    spelled,
)

# The number in RKE's hardening guide, so that such hosts have the user already.
_ETCD_ID = 52034
ClusterRange = Annotated[str, spelled(syntax.cluster_range)]


class Service(Block):
    extra_args: Flags = setting(dict, "Flags, as `name: value`. Each replaces kdeploy's flag of that name.")
    extra_args_array: RepeatedFlags = setting(dict, "Flags to repeat, once for each value.")
    extra_binds: Items[Annotated[Text, AfterValidator(syntax.bind)]] = setting(
        (), "Docker binds, as `/host:/container[:options]`."
    )
    extra_env: Items[Annotated[Text, AfterValidator(syntax.variable)]] = setting(
        (), "Environment variables, as `NAME=value`."
    )


class S3Backup(Block):
    bucket_name: Word = setting(..., "The bucket.")
    endpoint: Word = setting("s3.amazonaws.com", "The S3 server.")
    region: Word | None = setting(None, "The bucket's region.")
    folder: Word | None = setting(None, "A folder inside the bucket.")
    access_key: Secret | None = setting(None, "The access key.")
    secret_key: Secret | None = setting(None, "The secret key.")
    custom_ca: Content | None = setting(None, "The authority of the server's certificate, as PEM.")
    unencrypted: bool = setting(
        False, "Upload without a passphrase. Whoever can read the bucket then has every key of the cluster."
    )


def _none_if_blank(value: Any) -> Any:
    return None if isinstance(value, dict) and is_blank(value) else value


UnlessBlank = BeforeValidator(_none_if_blank)


class BackupConfig(Block):
    enabled: bool = setting(True, "Take recurring snapshots.")
    interval_hours: Count = setting(12, "Hours between snapshots.")
    retention: Count = setting(6, "How many snapshots to keep.")
    timeout: Count = setting(300, "Seconds that one snapshot may take.")
    s3backupconfig: Annotated[S3Backup | None, UnlessBlank] = setting(None, "Where to upload snapshots.")


class Etcd(Service):
    external_urls: Items[Url] = setting((), "Client URLs of an etcd that kdeploy does not run.")
    ca_cert: Content | None = setting(None, "The external etcd's authority, as PEM.")
    cert: Content | None = setting(None, "A client certificate for the external etcd, as PEM.")
    key: Secret | None = setting(None, "That certificate's key, as PEM.")
    path: Word | None = setting(None, "The key prefix in the external etcd.")
    uid: Number = setting(0, "The user that etcd runs as.")
    gid: Number = setting(0, "The group that etcd runs as.")
    snapshot: bool = setting(True, "Take recurring snapshots.")
    creation: Duration = setting("12h", "Time between snapshots, without `backup_config`.")
    retention: Duration = setting("72h", "How long to keep snapshots, without `backup_config`.")
    backup_config: BackupConfig = setting(BackupConfig, "Recurring snapshots.")

    @property
    def recurring_snapshots(self) -> bool:
        """Whether kdeploy takes snapshots of etcd on a schedule."""
        return self.snapshot and self.backup_config.enabled and not self.external_urls

    @property
    def snapshot_interval(self) -> float:
        """Seconds between recurring snapshots, from whichever keys the file uses."""
        if self.is_set("backup_config"):
            return self.backup_config.interval_hours * 3600
        return syntax.seconds(self.creation) or 12 * 3600

    @property
    def snapshots_kept(self) -> int:
        """How many recurring snapshots to keep, from whichever keys the file uses."""
        if self.is_set("backup_config"):
            return self.backup_config.retention
        return max(1, int((syntax.seconds(self.retention) or 72 * 3600) // self.snapshot_interval))


def _with_secrets(value: Any, info: ValidationInfo) -> Any:
    """Resolve the reference in each `secret` field of an EncryptionConfiguration."""
    if isinstance(value, list):
        return [_with_secrets(item, info) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: referenced_text(item, info) if key == "secret" else _with_secrets(item, info)
        for key, item in value.items()
    }


class SecretsEncryption(Block):
    enabled: bool = setting(True, "Encrypt Secrets in etcd.")
    custom_config: Annotated[KubernetesObject, BeforeValidator(_with_secrets)] | None = setting(
        None, "Your own EncryptionConfiguration. Each `secret` in it may be a reference.", repr=False
    )


def _audit_path(text: str) -> str:
    return text if text == "-" else syntax.host_path(text)


class AuditConfiguration(Block):
    max_age: Number = setting(30, "Days to keep old logs; 0 for no limit.")
    max_backup: Number = setting(10, "How many old logs to keep; 0 for no limit.")
    max_size: Count = setting(100, "Megabytes at which the log is rotated.")
    path: Annotated[str, spelled(_audit_path)] = setting(
        "/var/log/kube-audit/audit-log.json", "The log file, or `-` for standard output."
    )
    format: Choice[Literal["json", "legacy"]] = setting("json", "The format.")
    policy: KubernetesObject | None = setting(None, "An audit Policy. Unset: every request's metadata.")


class AuditLog(Block):
    enabled: bool = setting(True, "Write an audit log.")
    configuration: AuditConfiguration = setting(AuditConfiguration, "What to log, and where.")


class EventRateLimit(Block):
    enabled: bool = setting(False, "Limit the rate of Events.")
    configuration: KubernetesObject | None = setting(None, "The EventRateLimit plugin's Configuration.")


class KubeApi(Service):
    service_cluster_ip_range: ClusterRange = setting(
        "10.43.0.0/16", "The addresses of Services. For dual stack, IPv6 follows after a comma."
    )
    service_node_port_range: Annotated[str, spelled(syntax.port_range)] = setting(
        "30000-32767", "The ports of NodePort Services."
    )
    always_pull_images: bool = setting(False, "Turn on the AlwaysPullImages admission plugin.")
    pod_security_configuration: Choice[Literal["privileged", "restricted"]] = setting(
        "privileged", "The default Pod Security level."
    )
    secrets_encryption_config: SecretsEncryption = setting(SecretsEncryption, "Encryption at rest.")
    audit_log: AuditLog = setting(AuditLog, "The audit log.")
    event_rate_limit: EventRateLimit = setting(EventRateLimit, "The EventRateLimit admission plugin.")
    admission_configuration: KubernetesObject | None = setting(None, "An AdmissionConfiguration.")


class KubeController(Service):
    cluster_cidr: ClusterRange = setting(
        "10.42.0.0/16", "The addresses of pods. For dual stack, IPv6 follows after a comma."
    )
    service_cluster_ip_range: ClusterRange = setting("", "Follows `kube-api`'s range, and must equal it.")

    def node_range_size(self, family: int) -> str:
        """Return the prefix length of each node's share of the pod range, for IP version 4 or 6."""
        general = self.extra_args.get("node-cidr-mask-size", "24") if family == 4 else "64"
        return self.extra_args.get(f"node-cidr-mask-size-ipv{family}", general)


class KubeProxy(Service):
    enabled: bool = setting(True, "Run kube-proxy. Turn it off for a network that takes its place.")


class Kubelet(Service):
    config: KubernetesObject = setting(dict, "KubeletConfiguration fields, merged over kdeploy's own.")
    cluster_domain: Domain = setting("cluster.local", "The cluster's DNS domain.")
    cluster_dns_server: Ipv4 = setting("", "The DNS Service's address. Unset: the tenth of the range.")
    fail_swap_on: bool = setting(False, "Refuse to start on a host with swap.")
    infra_container_image: Image | None = setting(None, "The same as `system_images.pod_infra_container`.")
    generate_serving_certificate: Annotated[bool, AfterValidator(lambda _: True)] = setting(
        True, "Always on: every kubelet has a serving certificate."
    )


class Services(Block):
    etcd: Etcd = setting(Etcd, "etcd.")
    kube_api: KubeApi = setting(KubeApi, "The API server.", alias="kube-api")
    kube_controller: KubeController = setting(
        KubeController, "The controller manager.", alias="kube-controller"
    )
    scheduler: Service = setting(Service, "The scheduler.")
    kubelet: Kubelet = setting(Kubelet, "The kubelet.")
    kubeproxy: KubeProxy = setting(KubeProxy, "kube-proxy.")

    @property
    def ranges(self) -> list[str]:
        """The address ranges of pods and of Services."""
        return f"{self.kube_controller.cluster_cidr},{self.kube_api.service_cluster_ip_range}".split(",")

    @property
    def pods_ipv4(self) -> ipaddress.IPv4Network:
        return syntax.ipv4_part(self.kube_controller.cluster_cidr)

    @property
    def pods_ipv6(self) -> ipaddress.IPv6Network | None:
        return syntax.ipv6_part(self.kube_controller.cluster_cidr)

    @property
    def is_dual_stack(self) -> bool:
        return self.pods_ipv6 is not None

    def hardened(self) -> Self:
        """Return a copy with the defaults of `profile: cis`, where the file gives no value."""
        limit = self.kube_api.event_rate_limit.with_defaults(enabled=True)
        api = self.kube_api.with_defaults(pod_security_configuration="restricted")
        api._settle(event_rate_limit=limit)
        etcd = self.etcd if self.etcd.external_urls else self.etcd.with_defaults(uid=_ETCD_ID, gid=_ETCD_ID)
        services = self.model_copy()
        services._settle(kube_api=api, etcd=etcd)
        return services

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        """Derive the controller manager's Service range and the DNS address from the API server's range."""
        controller, kubelet = self.kube_controller.model_copy(), self.kubelet.model_copy()
        if not controller.is_set("service_cluster_ip_range"):
            controller._settle(service_cluster_ip_range=self.kube_api.service_cluster_ip_range)
        if not kubelet.is_set("cluster_dns_server"):
            network = syntax.ipv4_part(self.kube_api.service_cluster_ip_range)
            kubelet._settle(cluster_dns_server=str(network[min(10, network.num_addresses - 1)]))
        self._settle(kube_controller=controller, kubelet=kubelet)
        return self

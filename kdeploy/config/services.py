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
    extra_args: Flags = setting(
        dict,
        "Extra command-line flags for the component, as `name: value`. A flag replaces kdeploy's own flag "
        "of the same name.",
    )
    extra_args_array: RepeatedFlags = setting(
        dict,
        "Flags to pass several times, as `name: [value, value]`. The flag is repeated once for each value.",
    )
    extra_binds: Items[Annotated[Text, AfterValidator(syntax.bind)]] = setting(
        (),
        "Extra Docker bind mounts for the component's container, as `/host/path:/container/path[:options]`.",
    )
    extra_env: Items[Annotated[Text, AfterValidator(syntax.variable)]] = setting(
        (), "Extra environment variables for the component, as `NAME=value`."
    )


class S3Backup(Block):
    bucket_name: Word = setting(..., "The name of the S3 bucket.")
    endpoint: Word = setting(
        "s3.amazonaws.com", "The address of the S3 server. Set it for S3-compatible storage outside AWS."
    )
    region: Word | None = setting(None, "The region of the bucket.")
    folder: Word | None = setting(None, "The folder (key prefix) for snapshots inside the bucket.")
    access_key: Secret | None = setting(
        None,
        "The S3 access key ID. Set it together with `secret_key`. If both are unset, the usual AWS "
        "credentials are looked up, such as an instance's IAM role.",
    )
    secret_key: Secret | None = setting(None, "The S3 secret access key.")
    custom_ca: Content | None = setting(
        None, "The CA certificate with which to verify the S3 server, in PEM format."
    )
    unencrypted: bool = setting(
        False,
        "Allow unencrypted uploads when no state passphrase is set. Anyone who can read the bucket then "
        "has every key of the cluster.",
    )


def _none_if_blank(value: Any) -> Any:
    return None if isinstance(value, dict) and is_blank(value) else value


UnlessBlank = BeforeValidator(_none_if_blank)


class BackupConfig(Block):
    enabled: bool = setting(True, "Take etcd snapshots on a schedule.")
    interval_hours: Count = setting(12, "The number of hours between recurring snapshots.")
    retention: Count = setting(6, "How many recurring snapshots to keep.")
    timeout: Count = setting(300, "How many seconds one snapshot may take.")
    s3backupconfig: Annotated[S3Backup | None, UnlessBlank] = setting(
        None, "An S3 bucket to upload snapshots to."
    )


class Etcd(Service):
    external_urls: Items[Url] = setting(
        (),
        "The client URLs of an external etcd cluster that you run yourself. It requires `ca_cert`, `cert`, "
        "`key` and `path`, and no node may have the `etcd` role.",
    )
    ca_cert: Content | None = setting(None, "The CA certificate of the external etcd, in PEM format.")
    cert: Content | None = setting(
        None, "The client certificate with which the API servers connect to the external etcd, in PEM format."
    )
    key: Secret | None = setting(None, "The private key of `cert`, in PEM format.")
    path: Word | None = setting(
        None,
        "The prefix under which Kubernetes stores its keys in the external etcd, such as `/registry`. It "
        "cannot change once the cluster exists.",
    )
    uid: Number = setting(
        0, "The numeric user ID that etcd runs as. `profile: cis` changes the default to 52034."
    )
    gid: Number = setting(
        0, "The numeric group ID that etcd runs as. `profile: cis` changes the default to 52034."
    )
    snapshot: bool = setting(
        True, "Take etcd snapshots on a schedule. `false` here or in `backup_config.enabled` turns them off."
    )
    creation: Duration = setting(
        "12h", "The time between recurring snapshots. Ignored if `backup_config` is set."
    )
    retention: Duration = setting(
        "72h", "How long to keep recurring snapshots. Ignored if `backup_config` is set."
    )
    backup_config: BackupConfig = setting(
        BackupConfig, "The schedule and retention of recurring etcd snapshots, and their upload to S3."
    )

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
    enabled: bool = setting(True, "Encrypt Kubernetes Secrets before they are stored in etcd.")
    custom_config: Annotated[KubernetesObject, BeforeValidator(_with_secrets)] | None = setting(
        None,
        "Your own EncryptionConfiguration, in place of the one that kdeploy generates. Each `secret` in it "
        "can be `{env: NAME}` or `{file: PATH}`.",
        repr=False,
    )


def _audit_path(text: str) -> str:
    return text if text == "-" else syntax.host_path(text)


class AuditConfiguration(Block):
    max_age: Number = setting(30, "For how many days to keep rotated audit log files. 0 means no limit.")
    max_backup: Number = setting(10, "How many rotated audit log files to keep. 0 means no limit.")
    max_size: Count = setting(100, "The size in megabytes at which the audit log is rotated.")
    path: Annotated[str, spelled(_audit_path)] = setting(
        "/var/log/kube-audit/audit-log.json",
        "The path of the audit log on each control-plane host, or `-` for the API server's standard output.",
    )
    format: Choice[Literal["json", "legacy"]] = setting("json", "The format of the audit log.")
    policy: KubernetesObject | None = setting(
        None, "Your own audit Policy object. If unset, the metadata of every request is logged."
    )


class AuditLog(Block):
    enabled: bool = setting(True, "Have the API server write an audit log.")
    configuration: AuditConfiguration = setting(
        AuditConfiguration, "The audit policy, and the log's path, format and rotation."
    )


class EventRateLimit(Block):
    enabled: bool = setting(
        False,
        "Limit the rate at which the API server accepts Events. `profile: cis` changes the default to `true`.",
    )
    configuration: KubernetesObject | None = setting(
        None,
        "Your own limits, as the plugin's Configuration object. If unset, each API server accepts 5,000 "
        "Events per second, with bursts of 20,000.",
    )


class KubeApi(Service):
    service_cluster_ip_range: ClusterRange = setting(
        "10.43.0.0/16",
        "The CIDR for the cluster IPs of Services. For dual stack, add an IPv6 CIDR here and in "
        "`cluster_cidr`, as in `10.43.0.0/16,fd00:43::/112`. It cannot change once the cluster exists.",
    )
    service_node_port_range: Annotated[str, spelled(syntax.port_range)] = setting(
        "30000-32767", "The range of ports for NodePort Services."
    )
    always_pull_images: bool = setting(
        False,
        "Turn on the AlwaysPullImages admission plugin, which sets every pod's image pull policy to Always.",
    )
    pod_security_configuration: Choice[Literal["privileged", "restricted"]] = setting(
        "privileged",
        "The Pod Security Standard to enforce in namespaces that do not set their own. `kube-system` and "
        "`ingress-nginx` are exempt. `profile: cis` changes the default to `restricted`.",
    )
    secrets_encryption_config: SecretsEncryption = setting(
        SecretsEncryption, "Encryption of Secrets at rest."
    )
    audit_log: AuditLog = setting(AuditLog, "The API server's audit log.")
    event_rate_limit: EventRateLimit = setting(
        EventRateLimit,
        "The EventRateLimit admission plugin, which protects the API server from floods of Events.",
    )
    admission_configuration: KubernetesObject | None = setting(
        None,
        "Your own AdmissionConfiguration object. Each plugin in it replaces kdeploy's configuration of "
        "that plugin.",
    )


class KubeController(Service):
    cluster_cidr: ClusterRange = setting(
        "10.42.0.0/16",
        "The CIDR for pod IPs. For dual stack, add an IPv6 CIDR here and in `service_cluster_ip_range`, as "
        "in `10.42.0.0/16,fd00:42::/56`. It cannot change once the cluster exists.",
    )
    service_cluster_ip_range: ClusterRange = setting(
        "",
        "You can leave this unset. If you set it, it must equal `services.kube-api.service_cluster_ip_range`.",
    )

    def node_range_size(self, family: int) -> str:
        """Return the prefix length of each node's share of the pod range, for IP version 4 or 6."""
        general = self.extra_args.get("node-cidr-mask-size", "24") if family == 4 else "64"
        return self.extra_args.get(f"node-cidr-mask-size-ipv{family}", general)


class KubeProxy(Service):
    enabled: bool = setting(
        True,
        "Run kube-proxy on the nodes. Set it to `false` if your network plugin replaces kube-proxy, which "
        "requires `network.plugin: none`.",
    )


class Kubelet(Service):
    config: KubernetesObject = setting(
        dict,
        "KubeletConfiguration fields, such as `maxPods`. They are merged over kdeploy's own kubelet "
        "configuration.",
    )
    cluster_domain: Domain = setting(
        "cluster.local", "The cluster's DNS domain. It cannot change once the cluster exists."
    )
    cluster_dns_server: Ipv4 = setting(
        "",
        "The cluster IP of the DNS Service. If unset, the tenth address of the Service CIDR, such as "
        "10.43.0.10. It cannot change once the cluster exists.",
    )
    fail_swap_on: bool = setting(False, "Have the kubelet refuse to start on a host that has swap turned on.")
    infra_container_image: Image | None = setting(
        None, "The pause (sandbox) image of pods. It overrides `system_images.pod_infra_container`."
    )
    generate_serving_certificate: Annotated[bool, AfterValidator(lambda _: True)] = setting(
        True, "Accepted from RKE's files, but has no effect: every kubelet always gets a serving certificate."
    )


class Services(Block):
    etcd: Etcd = setting(Etcd, "Settings of etcd and its snapshots, or the address of an external etcd.")
    kube_api: KubeApi = setting(KubeApi, "Settings of the API server (kube-apiserver).", alias="kube-api")
    kube_controller: KubeController = setting(
        KubeController,
        "Settings of the controller manager (kube-controller-manager).",
        alias="kube-controller",
    )
    scheduler: Service = setting(Service, "Settings of the scheduler (kube-scheduler).")
    kubelet: Kubelet = setting(
        Kubelet, "Settings of the kubelet on every node. Use `pools` for settings of only some nodes."
    )
    kubeproxy: KubeProxy = setting(KubeProxy, "Settings of kube-proxy.")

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

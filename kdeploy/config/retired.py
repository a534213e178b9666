"""RKE's keys that have no place in the model, and what to tell someone who uses one."""

from typing import Any, NamedTuple

from kdeploy.config.fields import is_blank
from kdeploy.config.model import IN_TREE_ADVICE
from kdeploy.config.problems import Kind, Problem, error, warning


class Retired(NamedTuple):
    """Some of RKE's keys, whether setting one is an error, and the advice.

    `*` matches any one part of a key.
    """

    keys: tuple[str, ...]
    is_error: bool
    message: str


RETIRED = (
    Retired(
        ("rotate_certificates",),
        True,
        "`up` does not rotate certificates; remove this key and run `kdeploy cert rotate`",
    ),
    Retired(
        ("rotate_encryption_key",),
        True,
        "`up` does not rotate the encryption key; remove this key and run `kdeploy encrypt rotate-key`",
    ),
    Retired(
        ("restore",),
        True,
        "`up` does not restore snapshots; remove this key and run `kdeploy etcd snapshot-restore`",
    ),
    Retired(
        (
            "win_prefix_path",
            "services.*.win_extra_args",
            "services.*.win_extra_args_array",
            "services.*.win_extra_binds",
            "services.*.win_extra_env",
        ),
        True,
        "Windows nodes are not supported; use Linux hosts and remove this key",
    ),
    Retired(
        (
            "cloud_provider.awsCloudProvider",
            "cloud_provider.azureCloudProvider",
            "cloud_provider.openstackCloudProvider",
            "cloud_provider.vsphereCloudProvider",
            "cloud_provider.harvesterCloudProvider",
            "cloud_provider.customCloudProvider",
        ),
        True,
        IN_TREE_ADVICE,
    ),
    Retired(
        ("cloud_provider.useInstanceMetadataHostname",),
        True,
        "kdeploy does not read node names from the cloud; set each node's `hostname_override` to the name "
        "of its instance",
    ),
    Retired(
        ("private_registries.*.ecr_credential_plugin",),
        True,
        "the ECR credential plugin is not supported; set `user: AWS` and `password: {env: NAME}`, and put "
        "the output of `aws ecr get-login-password` into that variable",
    ),
    Retired(
        ("network.weave_network_provider", "network.aci_network_provider"),
        False,
        "ignored: Weave and ACI are not supported",
    ),
    Retired(
        ("enable_cri_dockerd", "cri_dockerd_stream_server_address", "cri_dockerd_stream_server_port"),
        False,
        "ignored: pods run on containerd, without cri-dockerd",
    ),
    Retired(("services.*.image",), False, "ignored, as it is by RKE; set the image under `system_images`"),
    Retired(
        ("services.kube-api.pod_security_policy",),
        False,
        "ignored: Kubernetes removed PodSecurityPolicy; use `pod_security_configuration: restricted`",
    ),
    Retired(
        (
            "nodes.*.nodeName",
            "nodes.*.taints.*.timeAdded",
            "nodes.*.taints.*.timeadded",
            "authorization.options",
            "authentication.options",
            "services.etcd.backup_config.safe_timestamp",
        ),
        False,
        "ignored: this key has no effect in the RKE CLI either",
    ),
    Retired(
        ("bastion_host.ignore_proxy_env_vars",),
        False,
        "ignored: connections through SSH never use the HTTP proxy variables",
    ),
)


def explain(key: str, value: Any) -> list[Problem] | None:
    """Return the problems with a retired key, which are none while it is unset.

    Return None for any other key.
    """
    entry = next((entry for entry in RETIRED if any(_matches(key, known) for known in entry.keys)), None)
    if entry is None:
        return None
    if key == "restore" and isinstance(value, dict):
        value = value.get("restore")
    # For RKE, even an empty rotate_certificates block asks for a rotation.
    if is_blank(value) and not (key == "rotate_certificates" and isinstance(value, dict)):
        return []
    if entry.is_error:
        return [error(key, entry.message, Kind.UNSUPPORTED)]
    return [warning(key, entry.message, Kind.IGNORED)]


def _matches(key: str, pattern: str) -> bool:
    parts, wanted = key.split("."), pattern.split(".")
    return len(parts) == len(wanted) and all(b in (a, "*") for a, b in zip(parts, wanted, strict=True))


def under(parent: str) -> list[tuple[str, str]]:
    """Return the retired keys of one block, each with its message."""
    names = [(key, key.rpartition(".")[2], entry.message) for entry in RETIRED for key in entry.keys]
    return [(name, text) for key, name, text in names if _matches(f"{parent}.{name}".lstrip("."), key)]

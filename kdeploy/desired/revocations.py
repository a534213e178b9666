"""What keeps a host that has left away from etcd, and from the pods of the node that has taken its name."""

import hashlib
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import NameOID

from kdeploy.catalogue import Version
from kdeploy.config import ClusterConfig
from kdeploy.desired.certificates import host_group
from kdeploy.model.observed import Json
from kdeploy.state.model import State

# etcd looks at no date in the list, and fixed ones give the same bytes on every run.
_SINCE, _UNTIL = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
_FIRST_MINOR_WITH_AUTHORIZATION_FILE = 30


def etcd_list(state: State) -> str:
    """Return the certificate revocation list (CRL) for etcd, as the content of a binary file.

    etcd reads only its serial numbers. So it is signed with a key that is no secret, and needs none of a CA's.
    """
    # An outside CA's certificate may serve a node that was removed and added again.
    in_use = {
        s for record in state.nodes if record.host_id not in state.retired_hosts for s in record.etcd_serials
    }
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "kdeploy")])
    builder = (
        x509.CertificateRevocationListBuilder().issuer_name(name).last_update(_SINCE).next_update(_UNTIL)
    )
    for serial in sorted({serial for node in state.former_nodes for serial in node.etcd_serials} - in_use):
        entry = x509.RevokedCertificateBuilder().serial_number(int(serial, 16)).revocation_date(_SINCE)
        builder = builder.add_revoked_certificate(entry.build())
    key = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(state.cluster_id.encode()).digest())
    return builder.sign(key, None).public_bytes(Encoding.DER).decode(errors="surrogateescape")


def can_deny_reads(kubernetes: Version, config: ClusterConfig) -> bool:
    """Whether the API server can take `authorization_config`, which excludes all other authorization flags."""
    service = config.services.kube_api
    is_users = any(
        flag.startswith("authorization-") for flag in (*service.extra_args, *service.extra_args_array)
    )
    return kubernetes.minor >= _FIRST_MINOR_WITH_AUTHORIZATION_FILE and not is_users


def authorization_config(
    state: State, modes: list[str], kubernetes: Version, webhook_kubeconfig: str
) -> Json:
    """Return the API server's authorizers: one that denies the shut-out hosts everything, and then `modes`.

    Kubernetes knows a kubelet by its node's name alone, and only a webhook can deny a read. This one is asked about
    nobody else, and never answers, which counts as a denial.
    """
    groups = ", ".join(f"'{host_group(host_id)}'" for host_id in sorted(state.shut_out_hosts))
    webhook = {
        "timeout": "1s",
        "subjectAccessReviewVersion": "v1",
        "matchConditionSubjectAccessReviewVersion": "v1",
        "failurePolicy": "Deny",
        "connectionInfo": {"type": "KubeConfigFile", "kubeConfigFile": webhook_kubeconfig},
        "matchConditions": [
            {"expression": f"has(request.groups) && request.groups.exists(g, g in [{groups}])"}
        ],
    }
    return {
        "apiVersion": f"apiserver.config.k8s.io/{'v1' if kubernetes.minor >= 32 else 'v1beta1'}",
        "kind": "AuthorizationConfiguration",
        "authorizers": [
            {"type": "Webhook", "name": "kdeploy-removed-hosts", "webhook": webhook},
            *({"type": mode, "name": mode.lower()} for mode in modes),
        ],
    }


NO_WEBHOOK: Json = {
    "apiVersion": "v1",
    "kind": "Config",
    "clusters": [{"name": "none", "cluster": {"server": "https://127.0.0.1:1/this-host-was-removed"}}],
    "contexts": [{"name": "none", "context": {"cluster": "none"}}],
    "current-context": "none",
}
"""A kubeconfig for a port on which nothing listens."""

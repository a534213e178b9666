"""Objects that grant and deny the nodes' access."""

from collections.abc import Sequence

from kdeploy.catalogue import Version
from kdeploy.desired.certificates import KUBELET_CLIENT, host_group
from kdeploy.desired.model import Addon

RETIRED_HOSTS = "retired-hosts"
RETIRED_POLICY = "kdeploy-retired-hosts"


def kubelet_access() -> Addon:
    group = "rbac.authorization.k8s.io"
    binding = {
        "apiVersion": f"{group}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "kdeploy:kubelet-api"},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "system:kubelet-api-admin"},
        "subjects": [{"apiGroup": group, "kind": "User", "name": KUBELET_CLIENT}],
    }
    return Addon("kubelet-access", (binding,))


def policy_version(kubernetes: Version) -> str:
    return f"admissionregistration.k8s.io/{'v1' if kubernetes.minor >= 30 else 'v1beta1'}"


def retired_hosts(host_ids: Sequence[str], kubernetes: Version) -> Addon:
    """Certificates cannot be revoked, so this refuses whatever a removed host's kubelet tries to write."""
    groups = ", ".join(f"'{host_group(host_id)}'" for host_id in host_ids)
    written = {
        "": ["nodes", "nodes/status", "pods", "pods/status", "pods/eviction", "serviceaccounts/token"],
        "coordination.k8s.io": ["leases"],
        "certificates.k8s.io": ["certificatesigningrequests"],
        "storage.k8s.io": ["csinodes"],
    }
    rules = [
        {
            "apiGroups": [group],
            "apiVersions": ["*"],
            "operations": ["CREATE", "UPDATE", "DELETE"],
            "resources": names,
        }
        for group, names in written.items()
    ]
    validation = {
        "expression": f"!has(request.userInfo.groups) || !request.userInfo.groups.exists(g, g in [{groups}])",
        "message": "this host was removed from the cluster",
        "reason": "Forbidden",
    }
    common = {"apiVersion": policy_version(kubernetes), "metadata": {"name": RETIRED_POLICY}}
    policy = common | {
        "kind": "ValidatingAdmissionPolicy",
        "spec": {
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": rules},
            "validations": [validation],
        },
    }
    binding = common | {
        "kind": "ValidatingAdmissionPolicyBinding",
        "spec": {"policyName": RETIRED_POLICY, "validationActions": ["Deny"]},
    }
    return Addon(RETIRED_HOSTS, (policy, binding))

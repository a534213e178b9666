"""Objects that grant and deny the nodes' access."""

from collections.abc import Sequence

from kdeploy.catalogue import Version
from kdeploy.desired.certificates import KUBELET_CLIENT, VIP_USER, host_group
from kdeploy.desired.model import Addon

VIP_LEASE = "kdeploy-api-vip"
RETIRED_HOSTS = "retired-hosts"
RETIRED_POLICY = "kdeploy-retired-hosts"


def kubelet_access() -> Addon:
    """Return the role binding that lets the API servers call the kubelets, as for logs and exec."""
    group = "rbac.authorization.k8s.io"
    binding = {
        "apiVersion": f"{group}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "kdeploy:kubelet-api"},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "system:kubelet-api-admin"},
        "subjects": [{"apiGroup": group, "kind": "User", "name": KUBELET_CLIENT}],
    }
    return Addon("kubelet-access", (binding,))


def vip_access(is_wanted: bool) -> Addon:
    """Return kube-vip's lease and the role that lets it hold that, or no objects if it is not wanted.

    The lease is among the objects, so that it is deleted with them.
    """
    group = "rbac.authorization.k8s.io"
    common = {"apiVersion": f"{group}/v1", "metadata": {"name": VIP_LEASE, "namespace": "kube-system"}}
    rule = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": [VIP_LEASE]}
    objects = (
        common | {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"},
        common | {"kind": "Role", "rules": [rule | {"verbs": ["get", "update"]}]},
        common
        | {
            "kind": "RoleBinding",
            "roleRef": {"apiGroup": group, "kind": "Role", "name": VIP_LEASE},
            "subjects": [{"apiGroup": group, "kind": "User", "name": VIP_USER}],
        },
    )
    return Addon("kube-vip-access", objects if is_wanted else ())


def policy_version(kubernetes: Version) -> str:
    """Return the API version in which this Kubernetes serves ValidatingAdmissionPolicy."""
    return f"admissionregistration.k8s.io/{'v1' if kubernetes.minor >= 30 else 'v1beta1'}"


def retired_hosts(host_ids: Sequence[str], kubernetes: Version) -> Addon:
    """Return an admission policy that refuses writes from the kubelets of removed hosts.

    It is needed because their certificates cannot be revoked.
    """
    groups = ", ".join(f"'{host_group(host_id)}'" for host_id in host_ids)
    resources_by_group = {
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
        for group, names in resources_by_group.items()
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
    return Addon(RETIRED_HOSTS, (policy, binding), lists_retired_hosts=True)

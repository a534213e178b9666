"""Names what an inventory sets and the import leaves behind."""

import re
import textwrap
from collections.abc import Collection

from kdeploy.config.inventory.model import Inventory
from kdeploy.config.starter import Draft

# Patterns for variables of kubespray and kubeasz, and where their subject goes in a cluster file.
_RELATED_KEYS = {
    r"kube_oidc_.*": "authentication.oidc",
    r"kube_kubeadm_apiserver_extra_args|\w+_admission_plugins": "services.kube-api.extra_args",
    r"kubelet_.*|(kube|system)_(\w+_)?reserved|(KUBE|SYS)_RESERVED_ENABLED": "services.kubelet",
    r"upstream_dns_servers|coredns_.*|enable_nodelocaldns|nodelocaldns_.*|(ENABLE_)?LOCAL_DNS_CACHE": "dns",
    r"\w+_registr(y|ies)_(mirrors|auth)|\w+_image_repo|INSECURE_REG": "private_registries and registry_mirrors",
    r"(calico|flannel)_.*|CALICO_.*|FLANNEL_BACKEND": "network",
    r"(external_)?cloud_provider": "cloud_provider",
    r"metallb_.*": "load_balancer",
    r"(cert_manager|local_\w+|\w+_csi|argocd|dashboard)_(enabled|install)": "addons_include",
}
_ANSIBLES_OWN = re.compile(r"ansible_.*|inventory_hostname")
_MAX_NAMES_SHOWN = 300


def is_on(value: object) -> bool:
    """Return whether Ansible would read a value as true."""
    return str(value).lower() in ("true", "yes", "on", "1")


def note_skipped(inventory: Inventory, draft: Draft, imported: Collection[str]) -> None:
    """Add notes to the draft on the variables that were not imported.

    Only names are shown, since a value may be a password.
    """
    holders = (*(group.variables for group in inventory.groups.values()), *inventory.hosts.values())
    skipped = {
        name
        for variables in holders
        for name, value in variables.items()
        if value
        and name not in imported
        and not _ANSIBLES_OWN.fullmatch(name)
        # A feature that is off needs nothing.
        and not (name.lower().endswith(("_enabled", "_install")) and not is_on(value))
    }
    for pattern, related_key in _RELATED_KEYS.items():
        if names := {name for name in skipped if re.fullmatch(pattern, name)}:
            draft.notes.append(
                f"Not imported (in cluster.yml, use {related_key} instead): {_join_names(names)}."
            )
            skipped -= names
    if skipped:
        draft.notes.append(f"Not imported: {_join_names(skipped)}.")


def _join_names(names: set[str]) -> str:
    shown = [textwrap.shorten(name, 80) for name in sorted(names)[:_MAX_NAMES_SHOWN]]
    return ", ".join(shown) + (
        f" and {len(names) - _MAX_NAMES_SHOWN} more" if len(names) > _MAX_NAMES_SHOWN else ""
    )

"""Imports an inventory's cluster-wide variables as settings."""

import re

from kdeploy.config.inventory import bare_metal, pools
from kdeploy.config.inventory.hosts import LOGIN_VARIABLES, plain_value, structured_value
from kdeploy.config.inventory.model import Inventory, Variables
from kdeploy.config.inventory.skipped import is_on, note_skipped
from kdeploy.config.model import supported_version
from kdeploy.config.starter import Draft

# Each setting's variable in kubespray, then in kubeasz.
SETTING_VARIABLES = {
    "services.kube-api.service_cluster_ip_range": ("kube_service_addresses", "SERVICE_CIDR"),
    "services.kube-api.service_node_port_range": ("kube_apiserver_node_port_range", "NODE_PORT_RANGE"),
    "services.kube-controller.cluster_cidr": ("kube_pods_subnet", "CLUSTER_CIDR"),
    "services.kubelet.cluster_domain": ("dns_domain", "CLUSTER_DNS_DOMAIN", "cluster_name"),
    "services.kubeproxy.extra_args.proxy-mode": ("kube_proxy_mode", "PROXY_MODE"),
}
_PROXY_VARIABLES = {"proxy.http": "http_proxy", "proxy.https": "https_proxy", "proxy.no_proxy": "no_proxy"}
_IMPORTED = {
    *(name for names in (*SETTING_VARIABLES.values(), *LOGIN_VARIABLES.values()) for name in names),
    *_PROXY_VARIABLES.values(),
    *(
        "kube_version",
        "K8S_VER",
        "kube_network_plugin",
        "CLUSTER_NETWORK",
        "MASTER_CERT_HOSTS",
        "EX_APISERVER_VIP",
    ),
    *("supplementary_addresses_in_ssl_keys", "loadbalancer_apiserver", "apiserver_loadbalancer_domain_name"),
    *bare_metal.VARIABLES,
    *pools.VARIABLES,
    *("enable_dual_stack_networks", "ipv6_stack", "kube_pods_subnet_ipv6", "kube_service_addresses_ipv6"),
    *("ip", "access_ip", "kube_override_hostname", "k8s_nodename", "node_labels", "node_taints"),
}


def import_settings(inventory: Inventory, host: Variables, draft: Draft) -> None:
    """Add the cluster-wide settings to the draft, from one host's variables, and note those that are skipped."""
    for key, names in SETTING_VARIABLES.items():
        if value := plain_value(host, draft, *names):
            draft.settings[key] = value.removesuffix(".") if isinstance(value, str) else value
    for key, name in _PROXY_VARIABLES.items():
        if "@" in str(value := plain_value(host, draft, name)):
            draft.notes.append(f"{name} contains a password and was not copied; set {key} to {{env: NAME}}.")
        elif value:
            draft.settings[key] = value
    _note_other_case(host, draft)
    _import_version(host, draft)
    _import_network(host, draft)
    _import_load_balancer(inventory, host, draft)
    _import_dual_stack(host, draft)
    bare_metal.import_addons(host, draft)
    note_skipped(inventory, draft, _IMPORTED)


def _note_other_case(host: Variables, draft: Draft) -> None:
    """Add a note for each variable that would have been imported but for its case."""
    # kubeasz's CLUSTER_NAME is not kubespray's cluster_name.
    known = {name for names in SETTING_VARIABLES.values() for name in names} - {"cluster_name"}
    known |= {name for names in LOGIN_VARIABLES.values() for name in names}
    by_lower_case = {name.lower(): name for name in known}
    for name in host.values:
        if (meant := by_lower_case.get(name.lower(), name)) != name:
            draft.notes.append(
                f"{name} was not imported: Ansible variables are case-sensitive, and the correct name is {meant}."
            )


def _import_version(host: Variables, draft: Draft) -> None:
    if version := plain_value(host, draft, "kube_version", "K8S_VER"):
        try:
            draft.settings["kubernetes_version"] = supported_version(str(version))
        except ValueError:
            draft.notes.append(f"Kubernetes {version} is not supported, so the default version is used.")


def _import_network(host: Variables, draft: Draft) -> None:
    plugin = plain_value(host, draft, "kube_network_plugin", "CLUSTER_NETWORK")
    if not plugin:
        return
    if plugin not in ("calico", "canal", "flannel"):
        draft.settings["network.plugin"] = "none"
        draft.notes.append(
            f"kdeploy does not install the network plugin {plugin}: install it yourself after `up`."
        )
    else:
        draft.settings["network.plugin"] = plugin


def _import_dual_stack(host: Variables, draft: Draft) -> None:
    if not is_on(host.get("ipv6_stack", "enable_dual_stack_networks")):
        return
    for key, name, ipv4, ipv6 in (
        ("services.kube-controller.cluster_cidr", "kube_pods_subnet_ipv6", "10.42.0.0/16", "fd00:42::/56"),
        (
            "services.kube-api.service_cluster_ip_range",
            "kube_service_addresses_ipv6",
            "10.43.0.0/16",
            "fd00:43::/112",
        ),
    ):
        ipv6_range = str(plain_value(host, draft, name) or ipv6)
        draft.settings[key] = f"{draft.settings.get(key, ipv4)},{ipv6_range}"
        # kubespray's own default is a /112, which it splits into /120s.
        if "pods" in name and re.search(r"/(6[5-9]|[7-9]\d|1\d\d)$", ipv6_range):
            draft.settings["services.kube-controller.extra_args.node-cidr-mask-size-ipv6"] = "120"


def _import_load_balancer(inventory: Inventory, host: Variables, draft: Draft) -> None:
    """Import the API's load balancer or virtual IP, and the extra names for its certificate."""
    names = structured_value(host, draft, "supplementary_addresses_in_ssl_keys", list)
    load_balancer = structured_value(host, draft, "loadbalancer_apiserver", dict)
    name = plain_value(host, draft, "apiserver_loadbalancer_domain_name")
    vip = bare_metal.import_vip(host, draft)
    names += structured_value(host, draft, "MASTER_CERT_HOSTS", list)
    if (address := load_balancer.get("address")) and address != vip:
        draft.settings["api_endpoint"] = f"{name or address}:{load_balancer.get('port') or 6443}"
        names += [address] if name and name != address else []
    elif name:
        # Nothing answers there until the user has set that up, and `up` insists on a working `api_endpoint`.
        names.append(name)
        draft.notes.append(f"Once the API answers at {name}, set that as api_endpoint.")
    # kubeasz installs these balancers itself, so there may be nothing at the address yet.
    for member in sorted(inventory.members("ex_lb")):
        address = plain_value(Variables(member, inventory.hosts[member]), draft, "EX_APISERVER_VIP")
        if address and address not in names:
            names.append(address)
            draft.notes.append(f"Once a load balancer answers at {address}, set it as api_endpoint.")
    if names:
        draft.settings["authentication.sans"] = list(dict.fromkeys(names))

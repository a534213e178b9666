"""Changes that are refused outright."""

from collections.abc import Mapping, Sequence

from kdeploy.catalogue import version_in
from kdeploy.config import ClusterConfig, Role
from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.model.observed import HostSeen, member_name
from kdeploy.plan import drift, versions
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.membership import Membership
from kdeploy.state.model import ENCRYPTION, Header
from kdeploy.support.errors import KdeployError, RefusedError
from kdeploy.support.image_reference import ImageReference


def fixed_settings(config: ClusterConfig) -> dict[str, str]:
    """Return the settings that a live cluster cannot change, by cluster.yml key."""
    services = config.services
    encryption = services.kube_api.secrets_encryption_config
    return {
        "network.plugin": config.network.plugin,
        "prefix_path": str(config.prefix_path),
        "services.etcd.external_urls": "set" if services.etcd.external_urls else "not set",
        "services.etcd.path": services.etcd.path or "/registry",
        "services.kube-api.service_cluster_ip_range": services.kube_api.service_cluster_ip_range,
        "services.kube-controller.cluster_cidr": services.kube_controller.cluster_cidr,
        "services.kubelet.cluster_dns_server": services.kubelet.cluster_dns_server,
        "services.kubelet.cluster_domain": services.kubelet.cluster_domain,
        ENCRYPTION: "off" if not encryption.enabled else "custom" if encryption.custom_config else "on",
    }


def check_fixed(recorded: Mapping[str, str], wanted: Mapping[str, str]) -> None:
    """Refuse a change to a setting that only a new cluster can change."""
    for key, value in wanted.items():
        # `up` changes the encryption in stages.
        if (before := recorded.get(key, value)) != value and key != ENCRYPTION:
            message = f"{key} is {before} in the live cluster and {value} in cluster.yml"
            raise RefusedError(
                message,
                code="immutable",
                remedy="Restore the old value in cluster.yml. This setting cannot be changed after a "
                "cluster is created.",
            )


def check_fresh(local: Header, copies: Mapping[str, Header]) -> None:
    """Refuse a state file that is older than a copy on the hosts, or has diverged from it."""
    ours = [(name, copy) for name, copy in copies.items() if copy.cluster_id == local.cluster_id]
    if not ours:
        return
    name, newest = max(ours, key=lambda pair: pair[1].generation)
    if not local.descends_from(newest):
        raise RefusedError(
            f"the state file (generation {local.generation}) is out of date: "
            f"{newest.writer} wrote generation {newest.generation}",
            code="state_stale",
            node=name,
            remedy="Get the cluster.yml that was used for that run, because yours could undo its changes. "
            "Then copy the newer state file, or fetch it with `kdeploy state recover`.",
        )


def last_of_role(role: str) -> RefusedError:
    """Return the refusal to remove the last node of a role."""
    return RefusedError(
        f"this would leave the cluster with no {role} node",
        code="last_node",
        remedy=f"Add another {role} node first. To take the whole cluster down, run `kdeploy remove`.",
    )


def check_membership(plan_input: PlanInput) -> None:
    """Refuse to lose the last etcd or control-plane node, or to reuse the name of a live node."""
    for role in (Role.CONTROLPLANE, *(() if plan_input.desired.external_etcd else (Role.ETCD,))):
        staying = plan_input.staying(role)
        if not staying:
            raise last_of_role(role)
        if any(role in record.roles for record in plan_input.membership.leaving) and all(
            record.name in plan_input.scope.down for record in staying
        ):
            raise last_of_role(f"working {role}")
    for name, spec in plan_input.specs.items():
        for old in plan_input.membership.replaced:
            if old.name == name and old.ip != spec.record.ip:
                _check_replaced_node_is_gone(name, old.login.address, plan_input)


def check_upgrade(plan_input: PlanInput) -> None:
    """Refuse a step of etcd's version that is too large, and an upgrade that could not finish."""
    for spec in plan_input.specs.values():
        etcd = spec.containers.get(layout.ETCD)
        if etcd and (target := version_in(ImageReference.parse(etcd.image).tag)):
            versions.check_etcd_step(plan_input.observed.etcd_versions, target)
    if not plan_input.upgrading:
        return
    assert plan_input.state.upgrade
    revert_version = f"set `kubernetes_version: v{plan_input.state.upgrade.api_servers}`"
    if plan_input.scope.down:
        name = plan_input.scope.down[0]
        raise RefusedError(
            f"Kubernetes cannot be upgraded while {name} is down",
            code="host_down",
            node=name,
            remedy=f"Bring the host back online, or {revert_version} and run `kdeploy remove-node {name}`.",
        )
    joining = any(not spec.record.joined for spec in plan_input.specs.values())
    if joining and any(record.joined for record in plan_input.membership.leaving):
        # The newcomers would have to wait for the API servers, and those for the drain that needs the newcomers.
        raise RefusedError(
            "one run cannot add nodes, remove nodes and upgrade Kubernetes",
            code="mixed_change",
            remedy=f"First {revert_version} and run `kdeploy up` to add and remove the nodes. Then upgrade "
            "in a second run.",
        )


def check_etcd_leavers(plan_input: PlanInput, live_leavers: Sequence[str]) -> None:
    """Refuse to remove a working etcd member while a host is down, as the API servers would have to restart."""
    if not (live_leavers and plan_input.scope.down):
        return
    for spec in plan_input.specs_with(Role.CONTROLPLANE):
        host, down = plan_input.observed.hosts[spec.record.name], plan_input.scope.down[0]
        if host.api_ready and drift.of_container(spec.containers[layout.API_SERVER], host):
            raise RefusedError(
                f"removing a live etcd member restarts the API servers, which is unsafe while {down} is down",
                code="host_down",
                node=live_leavers[0],
                remedy=f"Bring {down} back online, or run `kdeploy remove-node {down}` first.",
            )


def check_removal_size(membership: Membership) -> None:
    """Refuse to remove more than half of the nodes."""
    leaving = [record.name for record in membership.leaving if record.joined]
    total = len(leaving) + sum(record.joined for record in (*membership.staying, *membership.replaced))
    if len(leaving) * 2 > total:
        raise RefusedError(
            f"this would remove {len(leaving)} of the {total} nodes: {', '.join(leaving)}",
            code="mass_removal",
            remedy="Check that this is the right cluster.yml, then pass --yes.",
        )


def check_not_occupied(name: str, host: HostSeen) -> None:
    """Refuse a host on which RKE or another installer runs Kubernetes."""
    containers = host.containers
    if any(containers[c].by_rke for c in COMPONENTS if c in containers):
        raise RefusedError(
            "this host is a node of an RKE cluster",
            code="rke_cluster",
            node=name,
            remedy="Run `kdeploy import-rke` to take over that cluster, or clean the host with `rke remove`.",
        )
    if foreign := [c for c in COMPONENTS if c in containers and containers[c].spec is None]:
        raise RefusedError(
            f"this host has containers that kdeploy did not create: {', '.join(foreign)}",
            code="foreign_host",
            node=name,
            remedy="Remove the other installation with its own tool, or use another host.",
        )


def _check_replaced_node_is_gone(name: str, address: str, plan_input: PlanInput) -> None:
    """Refuse to give a node's name to a new host while its kubelet or etcd member is alive."""
    observed = plan_input.observed
    # Once the successor has data, the member of that name is the successor's.
    member_up = not observed.hosts[name].has_etcd_data and any(
        member.healthy and member.name == member_name(name) for member in observed.members
    )
    if member_up or (observed.api and name in observed.api.live_nodes):
        raise RefusedError(
            f"a node with the same name is still alive at {address}",
            code="name_in_use",
            node=name,
            remedy="Give the new host another name, or restore the old address in cluster.yml and run "
            f"`kdeploy remove-node {name}` first.",
        )


def check_drop_ins(name: str, seen: HostSeen) -> None:
    """Raise an error if one of a host's containerd drop-ins is not valid TOML.

    The pod runtime would not start with such a file, or would lose what it used to say.
    """
    for path, content in seen.facts.runtime_drop_ins.items():
        if isinstance(content, str):
            raise KdeployError(
                f"{path} is not valid TOML: {content}",
                code="host_unfit",
                node=name,
                remedy="Correct that file on the host, or move it away. Nothing was changed.",
            )

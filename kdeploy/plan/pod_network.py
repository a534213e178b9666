"""The phase that restores what the network plugin once wrote on a host, and does not write again by itself."""

from kdeploy.desired.model import Addon
from kdeploy.model.observed import HostSeen
from kdeploy.plan import actions
from kdeploy.plan.graph import Step
from kdeploy.plan.run import Run


def repair_nodes(run: Run) -> None:
    """Restore the plugin's files and the rules for pods' `hostPort`s, once everything else is in place."""
    plan_input, api = run.plan_input, run.plan_input.observed.api
    if not api or plan_input.scope.membership_only:
        return
    network = next((addon for addon in plan_input.desired.addons if addon.is_own_network), None)
    # A network of the user's own may serve host ports without iptables.
    uses_portmap = plan_input.state.fixed["network.plugin"] != "none"
    after: Step | None = None
    for name, node in run.nodes.items():
        host, repairs = node.host, list[tuple[actions.Action, str]]()
        if not (node.spec.record.joined and name in api.nodes):
            continue
        if network and not _is_installed(network, host):
            repairs.append(
                (actions.RestartNetworkPod(network), "the CNI configuration or binary is missing on the host")
            )
        if uses_portmap and host.lost_host_ports:
            repairs.append(
                (
                    actions.RestoreHostPorts(host.lost_host_ports),
                    "the iptables rules for pods' `hostPort`s are missing",
                )
            )
        for action, reason in repairs:
            after = after or run.graph.everything_so_far()
            run.graph.add(name, action, reason, after, isolated=node.is_isolated)


def _is_installed(network: Addon, host: HostSeen) -> bool:
    """Whether a host has the files that the network's pod writes when it starts."""
    return host.has_cni_config and (not network.cni_program or network.cni_program in host.cni_programs)

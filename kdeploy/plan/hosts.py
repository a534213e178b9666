"""The phases that make hosts ready to be changed."""

from kdeploy.desired import layout
from kdeploy.plan import actions, transactions
from kdeploy.plan.graph import ByNode, Graph, Step
from kdeploy.plan.inputs import Desired
from kdeploy.plan.run import Run


def save_state(graph: Graph, desired: Desired, after: Step) -> Step:
    """Save the state, so that no component gets a key that is recorded nowhere."""
    if not desired.state_change:
        return after
    return graph.add(None, actions.SaveState(desired.state), desired.state_change, after)


def claim_hosts(run: Run, saved: Step, pulls: ByNode) -> ByNode:
    """Write each new host's identity on it, after wiping a removed node that it still holds."""
    claimed = {}
    for name, node in run.nodes.items():
        record = node.spec.record
        last = run.graph.milestone("images pulled", saved, pulls[name]) if name in pulls else saved
        if name in run.to_wipe:
            last = run.graph.add(
                name,
                actions.CleanHost(run.to_wipe[name]),
                "the host was not cleaned when its node was removed",
                last,
            )
        if layout.IDENTITY not in node.host.files:
            reason = "the host's identity file is missing" if record.joined else "new host"
            action = actions.ClaimHost(record.host_id)
            last = run.graph.add(name, action, reason, last, isolated=node.is_isolated)
        claimed[name] = last
    return claimed


def place_files_for_starts(run: Run, claimed: ByNode) -> ByNode:
    """Write the user's files where they are damaged, or where a component that is about to start needs them."""
    return {
        name: transactions.start_part(run.graph, node, node.early_files, claimed[name])
        if node.early_files
        else claimed[name]
        for name, node in run.nodes.items()
    }

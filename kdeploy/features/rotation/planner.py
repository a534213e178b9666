"""Plans the stage of a rotation that gives everything a token from the new key."""

from collections.abc import Collection, Mapping

from kdeploy.desired import layout
from kdeploy.desired.model import Container, NodeSpec
from kdeploy.model.results import Impact
from kdeploy.plan.actions import Action
from kdeploy.plan.graph import Graph, Plan, Step
from kdeploy.plan.rollout import roll_out


class RenewTokenSecrets(Action):
    """Has the controller manager write a new token into each token Secret."""

    verb = "renew token secrets"


class RenewPodTokens(Action):
    """Restarts the kubelet, which then asks for its pods' tokens again. The pods keep running."""

    verb = "renew pods' tokens"
    kubelet: Container

    def impact(self, node: str) -> Impact:
        return Impact(restarts=(self.kubelet.name,))


class RenewNetworkToken(Action):
    """Replaces the network plugin's pod, which writes its kubeconfig on the host when it starts."""

    verb = "renew network's token"

    def impact(self, node: str) -> Impact:
        return Impact(restarts=("the network plugin's pod",))


class AwaitTokenReads(Action):
    """Gives programs the time in which Kubernetes' client libraries read their token's file again."""

    verb = "wait for clients"


def plan_token_renewal(
    specs: Mapping[str, NodeSpec], with_pods: Collection[str], with_network: Collection[str], batch: int
) -> Plan:
    """Plan new tokens, given the nodes on which pods, or the network plugin, still have old ones."""
    graph = Graph()

    def turn(node: str, last: Step | None) -> Step:
        if node in with_pods:
            last = graph.add(
                node,
                RenewPodTokens(specs[node].containers[layout.KUBELET]),
                "some pods have tokens from the old key",
                last,
            )
        if node in with_network:
            last = graph.add(
                node, RenewNetworkToken(), "the network plugin's kubeconfig has an old token", last
            )
        return graph.milestone("renewed", last)

    secrets = graph.add(None, RenewTokenSecrets(), "tokens are now signed with the new key")
    records = [specs[node].record for node in specs if node in with_pods or node in with_network]
    renewed = roll_out(graph, records, turn, secrets, batch=batch)
    graph.add(None, AwaitTokenReads(), "clients reload their tokens once a minute", renewed)
    return graph.finish()

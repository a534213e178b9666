"""The API server's behaviour."""

from kdeploy.steps import vip
from kdeploy.steps.behaviour import Behaviour
from kdeploy.steps.context import Context


class ApiServer(Behaviour):
    def nodes_with_copies(self, context: Context) -> list[str]:
        return list(context.clients.api_nodes)

    def hand_over(self, context: Context, node: str) -> None:
        vip.move_away(context, node)

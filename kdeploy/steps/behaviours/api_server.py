"""The API server's behaviour."""

from kdeploy.config import Role
from kdeploy.steps import vip
from kdeploy.steps.behaviour import Behaviour
from kdeploy.steps.context import Context


class ApiServer(Behaviour):
    def nodes_with_copies(self, context: Context) -> list[str]:
        return [r.name for r in context.state.nodes if Role.CONTROLPLANE in r.roles and r.joined]

    def hand_over(self, context: Context, node: str) -> None:
        vip.move_away(context, node)

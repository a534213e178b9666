"""kube-vip's behaviour."""

from kdeploy.steps import vip
from kdeploy.steps.behaviour import Behaviour
from kdeploy.steps.context import Context


class KubeVip(Behaviour):
    def before_removal(self, context: Context, node: str) -> None:
        vip.move_away(context, node)

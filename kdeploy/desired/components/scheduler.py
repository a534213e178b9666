"""The kube-scheduler container."""

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.components import elected
from kdeploy.desired.components.declaration import Component, FlagTrial, Tier, scrapers, with_role
from kdeploy.desired.inputs import ComponentFiles, NodeInputs, port_of
from kdeploy.desired.model import Container, Port

_PORT = 10259


def _container(node: NodeInputs, image: str) -> Container:
    files, service = ComponentFiles(node, layout.SCHEDULER), node.config.services.scheduler
    return elected.container(node, layout.SCHEDULER, image, files, {}, service, _PORT)


COMPONENT = Component(
    name=layout.SCHEDULER,
    image="kube_scheduler",
    container=_container,
    runs_on=with_role(Role.CONTROLPLANE),
    ports=lambda config: [
        Port(port_of(config.services.scheduler, "secure-port", _PORT), "the scheduler", scrapers(config))
    ],
    tier=Tier.CONTROLLER,
    service="scheduler",
    flag_trial=FlagTrial(),
)

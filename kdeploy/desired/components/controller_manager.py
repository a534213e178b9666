"""The kube-controller-manager container."""

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.components import elected
from kdeploy.desired.components.api_server import Flags
from kdeploy.desired.components.declaration import Component, FlagTrial, Tier, scrapers, with_role
from kdeploy.desired.inputs import ComponentFiles, NodeInputs, port_of
from kdeploy.desired.model import Container, Port
from kdeploy.pki import certificates as pki

_PORT = 10257


def _container(node: NodeInputs, image: str) -> Container:
    config, state = node.config, node.cluster.state
    files = ComponentFiles(node, layout.CONTROLLER_MANAGER)
    flags: Flags = {
        # The static network needs each node's range before the API exists, so the state hands those out.
        "allocate-node-cidrs": config.network.plugin != "static",
        "cluster-cidr": config.services.kube_controller.cluster_cidr,
        "service-cluster-ip-range": config.services.kube_api.service_cluster_ip_range,
        "root-ca-file": files.add("for-pods.crt", state.trusted_with_root("cluster")),
        "service-account-private-key-file": files.add("service-account.key", state.service_account_key),
        "use-service-account-credentials": config.authorization.mode != "none",
        "terminated-pod-gc-threshold": 1000,
        # At the default of 20, starting its controllers one by one takes several seconds.
        "kube-api-qps": 100,
        "kube-api-burst": 200,
    }
    if (ca := state.authorities["cluster"]).key:
        flags["cluster-signing-cert-file"] = files.add("ca.crt", pki.split(ca.cert)[0])
        flags["cluster-signing-key-file"] = files.add("ca.key", ca.key)
    if config.cloud_provider.external:
        flags["cloud-provider"] = "external"
    service = config.services.kube_controller
    return elected.container(node, layout.CONTROLLER_MANAGER, image, files, flags, service, _PORT)


COMPONENT = Component(
    name=layout.CONTROLLER_MANAGER,
    image="kube_controller_manager",
    container=_container,
    runs_on=with_role(Role.CONTROLPLANE),
    ports=lambda config: [
        Port(
            port_of(config.services.kube_controller, "secure-port", _PORT),
            "the controller manager",
            scrapers(config),
        )
    ],
    tier=Tier.CONTROLLER,
    service="kube-controller",
    flag_trial=FlagTrial(),
)

"""Each component's behaviour, by its name. One that is not listed here needs nothing of its own."""

from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.steps.behaviour import Behaviour
from kdeploy.steps.behaviours.api_proxy import ApiProxy
from kdeploy.steps.behaviours.api_server import ApiServer
from kdeploy.steps.behaviours.elected import Elected, has_status, has_verdict
from kdeploy.steps.behaviours.etcd import Etcd
from kdeploy.steps.behaviours.kube_proxy import KubeProxy
from kdeploy.steps.behaviours.kube_vip import KubeVip
from kdeploy.steps.behaviours.kubelet import Kubelet

BEHAVIOURS: dict[str, Behaviour] = dict.fromkeys(COMPONENTS, Behaviour()) | {
    layout.ETCD: Etcd(),
    layout.API_SERVER: ApiServer(),
    layout.CONTROLLER_MANAGER: Elected(layout.CONTROLLER_MANAGER, "controller-job", has_status),
    layout.SCHEDULER: Elected(layout.SCHEDULER, "scheduler-job", has_verdict),
    layout.KUBE_VIP: KubeVip(),
    layout.API_PROXY: ApiProxy(),
    layout.KUBELET: Kubelet(),
    layout.KUBE_PROXY: KubeProxy(),
}

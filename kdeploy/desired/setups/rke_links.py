"""RKE's Canal and Calico look for the kubelet's credentials where RKE kept them."""

from kdeploy.desired import layout
from kdeploy.desired.inputs import NodeInputs
from kdeploy.desired.model import Setup
from kdeploy.model.rke import NODE_KUBECONFIG, SSL_DIR

RKE_LINKS = "rke-links"


def are_needed(node: NodeInputs) -> bool:
    takeover = node.cluster.state.rke
    return takeover is not None and node.config.network.plugin in ("canal", "calico")


def links(node: NodeInputs) -> Setup:
    target = f"{layout.directory(layout.KUBELET)}/kubeconfig"
    link, linked = f"mkdir -p {SSL_DIR}; ln -sfn {target} {NODE_KUBECONFIG}", f"test -L {NODE_KUBECONFIG}"
    if node.cluster.state.is_converting:  # RKE's kubelet may still need its own file
        linked += f" || test -e {NODE_KUBECONFIG}"
    return Setup(
        name=RKE_LINKS,
        purpose="the credentials of RKE's network plugin",
        apply=f"{linked} || {{ {link}; }}\n",
        check=f"{linked}\n",
        undo=f"test ! -L {NODE_KUBECONFIG} || rm {NODE_KUBECONFIG}\nrmdir {SSL_DIR} 2>/dev/null || true\n",
    )

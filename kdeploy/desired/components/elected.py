"""What the controller manager and the scheduler have in common."""

from kdeploy.config import Service
from kdeploy.desired.components.api_server import Flags, request_header_flags
from kdeploy.desired.inputs import ComponentFiles, NodeInputs, port_of, shared_files_bind, with_extra_binds
from kdeploy.desired.model import Container, Probe


def probe_on(port: int) -> Probe:
    """Return the health probe of a component that listens on `port`."""
    return Probe(port, "/healthz", "cluster")


def _can_be_scraped(node: NodeInputs) -> bool:
    """Return whether metrics are served to other hosts, and not only on the loopback."""
    as_under_rke = node.cluster.state.keeps_rkes_defaults and node.config.profile != "cis"
    return node.config.monitoring.control_plane or as_under_rke


def container(
    node: NodeInputs,
    name: str,
    image: str,
    files: ComponentFiles,
    own_flags: Flags,
    service: Service,
    port: int,
) -> Container:
    """Describe a leader-elected component's container, with the common flags added to `own_flags`."""
    kubeconfig = files.kubeconfig(name)
    flags = own_flags | {
        "kubeconfig": kubeconfig,
        "authentication-kubeconfig": kubeconfig,
        "authorization-kubeconfig": kubeconfig,
        # Given these files, it need not wait for the API server to publish them.
        "authentication-skip-lookup": True,
        # Apart from ca.crt, which signs and so must hold one certificate even while several are trusted.
        "client-ca-file": files.add("trusted.crt", node.cluster.state.trusted("cluster")),
        **request_header_flags(node, files),
        "bind-address": "0.0.0.0" if _can_be_scraped(node) else "127.0.0.1",
        "tls-cert-file": files.cert(name),
        "tls-private-key-file": files.key(name),
        "leader-elect": True,
        "profiling": False,
    }
    return Container(
        name=name,
        image=image,
        command=(f"/usr/local/bin/{name}", *files.arguments(flags, service)),
        probe=probe_on(port_of(service, "secure-port", port)),
        files=files.all(),
        binds=with_extra_binds((files.bind, shared_files_bind(node)), service),
        env=service.extra_env,
        outranks_pods=True,
    )

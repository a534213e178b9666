"""The `api-vip` check: the address is on the control-plane hosts' link, and no other machine has it."""

from collections.abc import Iterator, Sequence

from kdeploy.config import Node, Role
from kdeploy.desired import layout
from kdeploy.desired.inputs import images_for
from kdeploy.engine.session import Session
from kdeploy.model.findings import API_VIP, Finding
from kdeploy.support import parallel
from kdeploy.support.templating import render


def vip_findings(session: Session, nodes: Sequence[Node]) -> Iterator[Finding]:
    if not (vip := session.config.api_vip):
        return
    servers = [node for node in nodes if Role.CONTROLPLANE in node.roles]

    def ask(node: Node) -> dict[str, str]:
        host = session.pool.host(node)
        script = render(
            "host/vip-check.sh.j2",
            path=layout.HOST_PATH,
            vip=vip,
            internal_address=node.internal_address,
            docker=host.docker_cli,
            container=layout.KUBE_VIP,
            helper=images_for(session.config, session.pool.version)["helper"],
        )
        output = host.ssh.run("sh", stdin=script.encode(), timeout=host.timeout).stdout.decode(
            errors="replace"
        )
        return dict(line.partition("=")[::2] for line in output.splitlines())

    answers = {node.name: a for node, a in parallel.outcomes(ask, servers) if isinstance(a, dict)}
    is_ours = any(answer.get("ours") for answer in answers.values())
    for name, answer in answers.items():
        if not answer.get("on_link"):
            message = f"{vip.address} is not on its link {answer.get('link') or vip.interface}"
            remedy = "Choose an address in the control-plane hosts' subnet, or set `api_vip.interface`."
            yield Finding(API_VIP, name, "error", message, remedy)
        elif answer.get("taken") and not is_ours:
            message = f"{vip.address} is in use, by {answer['taken']}"
            yield Finding(API_VIP, name, "error", message, "Choose a free address for `api_vip`.")

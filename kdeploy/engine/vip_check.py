"""The `api-vip` check: the address is in the control-plane hosts' subnet, and no other machine has it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kdeploy.clients.scripts import ask_as_user
from kdeploy.config import Node, Role
from kdeploy.desired import layout
from kdeploy.desired.inputs import images_for
from kdeploy.engine.session import Session
from kdeploy.model.findings import API_VIP, Finding
from kdeploy.support import parallel
from kdeploy.support.script_output import ScriptOutput, ScriptOutputError


@dataclass(frozen=True)
class VipOutput(ScriptOutput):
    """What one host can tell about the virtual IP."""

    TEMPLATE = "host/vip-check.sh.j2"

    link: str
    on_link: bool
    served_by_kube_vip: bool
    on_this_host: bool
    other_machine: str
    """The MAC address that answers for the virtual IP, if one does."""


def vip_findings(session: Session, nodes: Sequence[Node]) -> Iterator[Finding]:
    """Yield a finding for each control-plane host where `api_vip` is outside the subnet or in use."""
    if not (vip := session.config.api_vip):
        return
    servers = [node for node in nodes if Role.CONTROLPLANE in node.roles]

    def ask(node: Node) -> VipOutput:
        host = session.pool.host(node)
        return ask_as_user(
            host,
            VipOutput,
            path=layout.HOST_PATH,
            vip=vip,
            internal_address=node.internal_address,
            docker=host.docker_cli,
            container=layout.KUBE_VIP,
            helper=images_for(session.config, session.pool.version)["helper"],
        )

    # A host that does not answer is reported by the `ssh` check.
    outcomes = {node.name: outcome for node, outcome in parallel.outcomes(ask, servers)}
    for outcome in outcomes.values():
        if isinstance(outcome, ScriptOutputError):
            raise outcome
    answers = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, VipOutput)}
    is_ours = any(answer.served_by_kube_vip for answer in answers.values())
    for name, answer in answers.items():
        if not answer.on_link:
            message = (
                f"the virtual IP {vip.address} is not in the subnet of the network interface "
                f"{answer.link or vip.interface}"
            )
            remedy = "Choose an address in the control-plane hosts' subnet, or set `api_vip.interface`."
            yield Finding(API_VIP, name, "error", message, remedy)
        elif (answer.on_this_host or answer.other_machine) and not is_ours:
            holder = "this host" if answer.on_this_host else f"the machine {answer.other_machine}"
            message = f"{vip.address} is in use, by {holder}"
            yield Finding(API_VIP, name, "error", message, "Choose a free address for `api_vip`.")

"""Reads what the checks need from a host, which may have no Docker yet."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from kdeploy.clients.host import Host
from kdeploy.clients.root_shell import HELPER_LABEL
from kdeploy.clients.scripts import ask_as_root, ask_as_user
from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.setups.runtime import waiting_images
from kdeploy.observe.host import image_names
from kdeploy.observe.preflight.firewall import FirewallOutput
from kdeploy.observe.preflight.fitness import (
    IPTABLES_MODULES,
    DockerSeen,
    Fitness,
    FitnessOutput,
    Peer,
    PeerOutput,
)
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.script_output import ScriptOutput, ScriptOutputError

_Timed = TypeVar("_Timed", bound=PeerOutput)


@dataclass(frozen=True)
class LeftoversOutput(ScriptOutput):
    """The files that an earlier installation of Kubernetes has left."""

    TEMPLATE = "host/leftovers.sh.j2"

    leftovers: tuple[str, ...]


def read_fitness(
    host: Host, internal_address: str, paths: layout.DataPaths, *, may_be_nat: bool = False
) -> Fitness:
    """Read all that a host's own checks need, from its shell and its Docker at once."""
    host.ssh.open()
    values = {
        "internal_address": internal_address,
        "identity": layout.IDENTITY,
        "may_be_nat": may_be_nat,
        "iptables_modules": IPTABLES_MODULES,
        "paths": paths,
        "waiting": waiting_images(paths),
    }
    tasks: tuple[Callable[[], Any], ...] = (
        lambda: _ask_timed(host, FitnessOutput, values),
        lambda: _ask_docker(host),
    )
    outcomes: list[Any] = parallel.attempt_each(lambda task: task(), tasks)
    shell, docker = outcomes
    if isinstance(shell, KdeployError):
        raise shell
    if isinstance(docker, TransientError):
        raise docker
    facts, clock = shell
    seen, labelled = (docker, False) if isinstance(docker, KdeployError) else docker
    rules = _firewall_rules(host, facts.firewall) if facts.firewall else ""
    is_ours = labelled or bool(facts.identity)
    if facts.hides_leftovers and not (is_ours or isinstance(docker, KdeployError)):
        facts = replace(facts, leftovers=_leftovers(host, paths) or facts.leftovers)
    return Fitness(facts, clock, is_ours, seen, rules)


def read_peer(host: Host, internal_address: str, *, may_be_nat: bool) -> Peer:
    """Read only what another host's checks need of a recorded node: its address, its clock and its open ports."""
    values = {"internal_address": internal_address, "may_be_nat": may_be_nat}
    return Peer(*_ask_timed(host, PeerOutput, values), is_ours=True)


def _leftovers(host: Host, paths: layout.DataPaths) -> tuple[str, ...]:
    """Look for an earlier installation as root, where the helper's image is there, as it always is during `up`."""
    try:
        return ask_as_root(host, LeftoversOutput, paths=paths).leftovers
    except ScriptOutputError:
        raise
    except KdeployError:  # a host that can start no container has findings that say why
        return ()


def _firewall_rules(host: Host, firewall: str) -> str:
    """Ask the firewall for its rules: as root where the helper's image is there, as it always is during `up`."""
    try:
        output = ask_as_root(host, FirewallOutput, path=layout.HOST_PATH, firewall=firewall)
    except ScriptOutputError:
        raise
    except KdeployError:
        output = ask_as_user(host, FirewallOutput, path=layout.HOST_PATH, firewall=firewall)
    return "\n".join(output.rules)


def _ask_timed(host: Host, kind: type[_Timed], values: dict[str, Any]) -> tuple[_Timed, tuple[float, float]]:
    """Run a script, and return its output with the bounds of how far the host's clock is ahead."""
    asked = time.time()
    output = ask_as_user(host, kind, path=layout.HOST_PATH, **values)
    answered = time.time()
    # However slow the link or the host, the script ran between the question and the answer.
    return output, (output.ended - answered, output.started - asked)


def _ask_docker(host: Host) -> tuple[DockerSeen, bool]:
    """Read Docker's facts, and whether any container has kdeploy's host label."""
    info = host.docker.info()
    listed, images = host.docker.call(lambda client: (client.containers(all=True), client.images()))
    labels = {name.lstrip("/"): entry["Labels"] or {} for entry in listed for name in entry["Names"] or ()}
    security = info.get("SecurityOptions") or ()
    seen = DockerSeen(
        version=info.get("ServerVersion", ""),
        rootless="name=rootless" in security,
        remaps_users="name=userns" in security,
        has_proxy=bool(info.get("HttpProxy") or info.get("HttpsProxy")),
        strangers=tuple(n for n in COMPONENTS if n in labels and layout.SPEC_LABEL not in labels[n]),
        images=image_names(images),
        runs_containers=any(
            entry["State"] in ("running", "paused", "restarting")
            and HELPER_LABEL not in (entry["Labels"] or {})
            for entry in listed
        ),
    )
    return seen, any(layout.HOST_LABEL in found for found in labels.values())

"""Reads what the checks need from a host, which may have no Docker yet."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.setups.runtime import waiting_images
from kdeploy.observe.host import image_names
from kdeploy.observe.preflight import firewall
from kdeploy.observe.preflight.fitness import DockerSeen, Fitness
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.templating import render


def read_fitness(
    host: Host, internal_address: str, paths: layout.DataPaths, *, may_be_nat: bool = False
) -> Fitness:
    host.ssh.open()
    script = render(
        "host/fitness.sh.j2",
        path=layout.HOST_PATH,
        internal_address=internal_address,
        identity=layout.IDENTITY,
        may_be_nat=may_be_nat,
        paths=paths,
        waiting=waiting_images(paths),
    )
    tasks: tuple[Callable[[], Any], ...] = (lambda: _ask_shell(host, script), lambda: _ask_docker(host))
    outcomes: list[Any] = parallel.attempt_each(lambda task: task(), tasks)
    shell, docker = outcomes
    if isinstance(shell, KdeployError):
        raise shell
    if isinstance(docker, TransientError):
        raise docker
    values, clock = shell
    seen, labelled = (docker, False) if isinstance(docker, KdeployError) else docker
    question = firewall.QUESTIONS.get(values.get("firewall", ""))
    return Fitness(values, seen, clock, labelled, _ask_firewall(host, question) if question else "")


def read_peer(host: Host, internal_address: str, *, may_be_nat: bool) -> Fitness:
    """Of a recorded node, only what another host's checks need: its address, its clock and its open ports."""
    script = render(
        "host/peer.sh.j2", path=layout.HOST_PATH, internal_address=internal_address, may_be_nat=may_be_nat
    )
    values, clock = _ask_shell(host, script)
    return Fitness(values, KdeployError("Docker was not asked"), clock, labelled=True)


def _ask_firewall(host: Host, question: str) -> str:
    """As root where the helper's image is there, as it always is during `up`."""
    with suppress(KdeployError):
        return host.root.run(question)
    script = f"export LC_ALL=C PATH={layout.HOST_PATH}\n{question}\n"
    answer = host.ssh.run("sh", stdin=script.encode(), timeout=host.timeout)
    return "" if answer.status else answer.stdout.decode(errors="replace")


def _ask_shell(host: Host, script: str) -> tuple[dict[str, str], tuple[float, float]]:
    asked = time.time()
    result = host.ssh.run("sh", stdin=script.encode(), timeout=host.timeout)
    answered = time.time()
    values = dict(line.partition("=")[::2] for line in result.stdout.decode(errors="replace").splitlines())
    try:
        started, ended = (float(values[key].removesuffix(".%N")) for key in ("started", "ended"))
    except (KeyError, ValueError):
        raise KdeployError(
            f"the host could not be read: {result.stderr.strip()[-300:] or 'its answer was cut short'}",
            code="host_unfit",
            node=host.name,
            remedy="Check that it is a Linux host with the usual tools.",
        ) from None
    # However slow the link or the host, the script ran between the question and the answer.
    return values, (ended - answered, started - asked)


def _ask_docker(host: Host) -> tuple[DockerSeen, bool]:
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
    )
    return seen, any(layout.HOST_LABEL in found for found in labels.values())

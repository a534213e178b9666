"""Puts RKE's files and containers on one host."""

import json
from collections.abc import Mapping

from kdeploy.lab.host import Host
from kdeploy.lab.machine import run, tail, wait_for
from kdeploy.lab.rke import model
from kdeploy.lab.rke.certificates import CA
from kdeploy.lab.rke.containers import Container
from kdeploy.support.errors import KdeployError
from kdeploy.support.templating import render


def write(host: Host, files: Mapping[str, str]) -> None:
    """Write files on a host, for root alone. `files` has each one's text by its path."""
    run(*host.command("mkdir", "-p", model.SSL, "/var/lib/kubelet"))
    for path, text in files.items():
        run(*host.command("sh", "-c", 'umask 077; cat > "$0"', path), stdin=text)


def create(host: Host, container: Container, *, start: bool = True) -> None:
    """Create a container in a host's Docker, and start it unless told not to."""
    script = render(
        "lab/rke/create.sh.j2", name=container.name, image=container.request["Image"], start=start
    )
    run(*host.command("sh", "-c", script), stdin=json.dumps(container.request))


def start(host: Host, *containers: Container) -> None:
    """Create and start containers, and wait until each answers its health check."""
    for container in containers:
        create(host, container)
    for container in containers:
        if container.health:
            _wait_until_healthy(host, container)


def _wait_until_healthy(host: Host, container: Container) -> None:
    probe = host.command(
        *("curl", "--silent", "--max-time", "5", "--output", "/dev/null", "--write-out", "%{http_code}"),
        *("--cacert", model.certificate_path(CA)),
        *("--cert", model.certificate_path("kube-node"), "--key", model.key_path("kube-node")),
        container.health,
    )
    try:
        wait_for(lambda: run(*probe, check=False) == "200", f"{container.name} to be healthy", 120, 0.5)
    except KdeployError as error:
        log = run(*host.command("sh", "-c", 'docker logs --tail 15 "$0" 2>&1', container.name), check=False)
        raise KdeployError(
            f"{error.message}. Its log ends:\n{tail(log)}",
            code=error.code,
            node=host.name,
            remedy=error.remedy,
        ) from error

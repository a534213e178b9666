"""Stops the pods in Docker as their kubelet would have: `preStop`, then SIGTERM, within the grace period."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from shlex import join, split

from kdeploy.desired import layout
from kdeploy.desired.inputs import images_for
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json
from kdeploy.steps.context import Context
from kdeploy.support.templating import render

_POD_UID_LABEL, _CONTAINER_NAME_LABEL = "io.kubernetes.pod.uid", "io.kubernetes.container.name"


@dataclass(frozen=True)
class Stop:
    """A container to stop, with its grace period in seconds and its `preStop` hook."""

    container: str
    grace: int
    hook: str
    """A command for the host's shell."""


def stop_pods(context: Context, node: str, pods: Sequence[Json]) -> None:
    """Stop these pods' containers in a node's Docker, gracefully.

    It runs as the SSH user, because it may take minutes and the root shell has to renew the lock.
    """
    host = context.host(node)
    listed = host.docker.call(lambda client: client.containers(filters={"label": _POD_UID_LABEL}))
    running = {
        (entry["Labels"][_POD_UID_LABEL], entry["Labels"].get(_CONTAINER_NAME_LABEL)): entry["Id"]
        for entry in listed
    }
    helper = images_for(context.config, context.version)["helper"]
    for stops in rounds(pods, running, split(host.docker_cli), helper):
        script = render("host/rke-stop-pods.sh.j2", stops=stops, docker=host.docker_cli, layout=layout)
        seconds = max(stop.grace for stop in stops) + context.config.timeouts.component
        host.ssh.run("sh", stdin=script.encode(), timeout=seconds)


def rounds(
    pods: Sequence[Json], running: Mapping[tuple[str, str], str], docker: Sequence[str], helper: str
) -> list[list[Stop]]:
    """Group the running containers into the rounds in which they are stopped.

    Sidecars outlast their pods' other containers, and the host's network, with the plugin's pods, goes last.
    """
    by_order: dict[tuple[bool, bool], list[Stop]] = defaultdict(list)
    for pod in pods:
        spec = pod["spec"]
        for container in placement.containers(spec):
            if container_id := running.get((pod["metadata"]["uid"], container["name"])):
                hook = join(_pre_stop_command(pod, container, container_id, docker, helper))
                order = bool(spec.get("hostNetwork")), container.get("restartPolicy") == "Always"
                by_order[order].append(
                    Stop(container_id, spec.get("terminationGracePeriodSeconds", 30), hook)
                )
    return [by_order[order] for order in sorted(by_order)]


def _pre_stop_command(
    pod: Json, container: Json, container_id: str, docker: Sequence[str], helper: str
) -> Iterator[str]:
    """Yield the words of the host command that does a container's `preStop` hook."""
    hook = container.get("lifecycle", {}).get("preStop", {})
    if "exec" in hook:
        yield from (*docker, "exec", container_id, *hook["exec"].get("command", ()))
    elif "sleep" in hook:
        yield from ("sleep", str(hook["sleep"]["seconds"]))
    elif request := hook.get("httpGet"):
        ports = {port.get("name"): port["containerPort"] for port in container.get("ports", ())}
        address = request.get("host") or pod["status"].get("podIP", "")
        endpoint = (
            f"{f'[{address}]' if ':' in address else address}:{ports.get(request['port'], request['port'])}"
        )
        yield from (*docker, "run", "--rm", "--pull=never", "--network=host", "--entrypoint=wget", helper)
        yield from ("-q", "-O/dev/null", "-Yoff", "--no-check-certificate")
        yield from (f"--header={h['name']}: {h['value']}" for h in request.get("httpHeaders", ()))
        yield f"{request.get('scheme', 'HTTP').lower()}://{endpoint}/{request.get('path', '').removeprefix('/')}"

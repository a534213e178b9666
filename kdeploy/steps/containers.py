"""Creates, starts, stops and reads Docker containers."""

import re
from collections.abc import Mapping
from contextlib import suppress
from shlex import quote
from typing import Any

from kdeploy.clients.docker_errors import DockerNotFoundError
from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.desired.model import Container
from kdeploy.model.observed import Facts
from kdeploy.steps.context import Context
from kdeploy.steps.files import replace_script
from kdeploy.support import remedies
from kdeploy.support.errors import KdeployError

STOP_SECONDS = 20
_POD_SHARES_PER_CORE = 1024
_MAX_CPU_SHARES = 262144
# The best that a pod gets is -997; the kubelet and the runtime have -999.
_OOM_SCORE = -998
_LOG_CONFIG = {"Type": "json-file", "Config": {"max-size": "20m", "max-file": "3"}}
_FATAL = re.compile(
    r"^(Error:|error:|F\d{4} |panic:|flag provided|invalid value|nsenter:|exec |\[ALERT\])"
    r'|command failed|"(fatal|panic)"'
)
_ERROR = re.compile(r'^E\d{4} |"error"')


def inspect(host: Host, name: str) -> dict[str, Any] | None:
    """Return Docker's record of a container, or None if there is none of that name."""
    try:
        details: dict[str, Any] = host.docker.call(lambda client: client.inspect_container(name))
    except DockerNotFoundError:
        return None
    # Docker also takes a name for the start of an ID.
    return details if details["Name"] == f"/{name}" else None


def is_running(details: dict[str, Any] | None) -> bool:
    """Return whether a result of `inspect` shows a running container."""
    return bool(details and details["State"]["Status"] == "running")


def launch(context: Context, node: str, spec: Container, *, restart: str = "always") -> None:
    """Write a container's files, then create and start it. No container of its name may exist."""
    host = context.host(node)
    script = replace_script(spec.name, spec.all_files)
    for directory in map(quote, spec.data_directories):
        script += f"mkdir -p {directory}; chmod 700 {directory}; chown -R {spec.user} {directory}/\n"
    host.root.run(script)
    host_config: dict[str, Any] = {
        "NetworkMode": "host",
        "UsernsMode": "host",
        "Binds": list(spec.binds),
        "Privileged": spec.privileged,
        "CapAdd": list(spec.capabilities) or None,
        "RestartPolicy": {"Name": restart},
        "LogConfig": _LOG_CONFIG,
        # Relabelling would change users' own directories.
        "SecurityOpt": ["label=disable"],
    }
    if spec.host_namespaces:
        host_config |= dict.fromkeys(("PidMode", "UTSMode", "IpcMode", "CgroupnsMode"), "host")
    if spec.outranks_pods:
        host_config |= priority(host.docker.last_info(), context.facts[node])
    config = {
        "Image": spec.image,
        "Entrypoint": list(spec.command[:1]),
        "Cmd": [*spec.command[1:], *_without_duplicates(spec.first_start_args, spec.command)],
        "Env": list(spec.env),
        "User": spec.user,
        # Leader election names the holder by this.
        "Hostname": "" if spec.host_namespaces else short_name(node),
        "Labels": {
            layout.SPEC_LABEL: spec.digest,
            layout.REVISION_LABEL: str(spec.revision),
            layout.CLUSTER_LABEL: context.state.cluster_id,
            layout.HOST_LABEL: context.host_ids[node],
        },
        "HostConfig": host_config,
    }
    try:
        _create_and_start(host, spec.name, config)
    except KdeployError as error:
        if not re.search(remedies.STALE_ENDPOINT, error.message):
            raise
        # Docker gives up such an endpoint only while no container has its name.
        force_remove(host, spec.name)
        host.docker.call(
            lambda client: client.disconnect_container_from_network(spec.name, "host", force=True)
        )
        _create_and_start(host, spec.name, config)


def _create_and_start(host: Host, name: str, config: dict[str, Any]) -> None:
    host.docker.call(lambda client: client.create_container_from_config(config, name))  # type: ignore[no-untyped-call]
    start(host, name)


def priority(docker: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    """Return the Docker settings that rank a container above pods for the processor and for memory.

    A weight counts only among a cgroup's siblings, so the container goes to the top, beside that of all pods.
    """
    return {
        "CgroupParent": "-.slice" if docker.get("CgroupDriver") == "systemd" else "/",
        "CpuShares": min(2 * _POD_SHARES_PER_CORE * facts.cores, _MAX_CPU_SHARES),
        "OomScoreAdj": _OOM_SCORE if facts.may_raise_limits else 0,
    }


def short_name(node: str) -> str:
    """Return the host name that a node's containers get."""
    return node[:63]


def start(host: Host, name: str) -> None:
    """Start an existing container."""
    host.docker.call(lambda client: client.start(name))


def stop(host: Host, name: str, seconds: int = STOP_SECONDS) -> None:
    """Stop a container, if it exists. It is killed after `seconds`."""
    with suppress(DockerNotFoundError):
        host.docker.call(lambda client: client.stop(name, timeout=seconds))


def remove(host: Host, name: str, seconds: int = STOP_SECONDS) -> None:
    """Stop a container gently, and delete it."""
    stop(host, name, seconds)
    force_remove(host, name)


def force_remove(host: Host, name: str) -> None:
    """Stop a container at once, and delete it."""
    with suppress(DockerNotFoundError):
        host.docker.call(lambda client: client.remove_container(name, v=True, force=True))


def remove_with_previous(host: Host, name: str, seconds: int = STOP_SECONDS) -> None:
    """Remove a container and its rollback copy."""
    remove(host, name, seconds)
    remove(host, layout.previous(name), seconds)


def rename(host: Host, name: str, new_name: str, restart: str) -> None:
    """Rename a container, and set its restart policy."""
    host.docker.call(lambda client: client.rename(name, new_name))
    set_restart(host, new_name, restart)


def set_restart(host: Host, name: str, policy: Any) -> None:
    """Set a container's restart policy."""
    host.docker.call(lambda client: client.update_container(name, restart_policy={"Name": policy}))


def log_excerpt(host: Host, name: str) -> tuple[str, str]:
    """Return the line most likely to say why a container fails, and the end of its log."""
    log: bytes = host.docker.call(lambda client: client.logs(name, tail=600))
    lines = [line[:400] for line in log.decode(errors="replace").splitlines() if line.strip()]
    matches = (line for pattern in (_FATAL, _ERROR) for line in reversed(lines) if pattern.search(line))
    tail = list(dict.fromkeys(lines[-5:]))
    return next(matches, tail[-1] if tail else "its log is empty"), "\n".join(f"  {line}" for line in tail)


def _without_duplicates(arguments: tuple[str, ...], command: tuple[str, ...]) -> list[str]:
    """Return the `arguments` whose flags the command does not set already."""
    present_flags = {argument.partition("=")[0] for argument in command}
    return [argument for argument in arguments if argument.partition("=")[0] not in present_flags]

"""Whether the workloads of RKE's cluster will still run once they have left Docker."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from kdeploy.clients.host import Host
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.setups import runtime
from kdeploy.engine.session import Session
from kdeploy.features.takeover import docker_settings, mount_helpers, stranded, workloads
from kdeploy.features.takeover.blockers import Blocker
from kdeploy.features.takeover.docker_settings import DockerSettings
from kdeploy.model.findings import DOCKER_SETTINGS, MOUNT_HELPERS
from kdeploy.model.reports import WorkloadMove
from kdeploy.state.model import State, names_with
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError
from kdeploy.support.script_output import ScriptOutput

_NODE_AGENT = "/apis/apps/v1/namespaces/cattle-system/daemonsets/cattle-node-agent"
_RANCHER_BLOCKER = Blocker(
    "Rancher provisioned this cluster, and its node agent would start RKE's containers again",
    "Disconnect the cluster from Rancher, but do not delete it in Rancher, which would destroy it. Then run "
    "`kubectl -n cattle-system delete daemonset/cattle-node-agent deployment/cattle-cluster-agent`.",
)


@dataclass(frozen=True)
class RkeHostOutput(ScriptOutput):
    """A host's mount helpers, and the facts for `DockerSettings`."""

    TEMPLATE = "host/rke-readiness.sh.j2"

    programs: tuple[str, ...]
    """The mount helpers that the host has."""
    loses_its_disk: bool
    has_default_runtime: bool
    certificates: tuple[str, ...]


@dataclass(frozen=True)
class Readiness:
    """What the takeover does to each workload, and what would break one."""

    moves: tuple[WorkloadMove, ...]
    blockers: list[Blocker]


def assess(
    session: Session, state: State, api: KubernetesClient, hosts: Mapping[str, Host], skip: Collection[str]
) -> Readiness:
    """Check that no workload would lose data, a Docker setting or a mount helper, and that Rancher's agent is
    gone.
    """
    retry, workers = session.control.retry, names_with(Role.WORKER, state.nodes)
    running = retry(lambda: workloads.read(api))
    needs, pods_images = mount_helpers.needed(running, workers), session.pool.paths.runtime

    def host_blockers(node: str) -> Iterator[Blocker]:
        written = stranded.written_in(hosts[node], layout.KUBELET)
        yield from (stranded.blocker(node, folder) for folder in stranded.folders(written, running))
        if {DOCKER_SETTINGS, MOUNT_HELPERS} <= set(skip):
            return
        docker, programs = _read_host(hosts[node], pods_images)
        if DOCKER_SETTINGS not in skip:
            for message, remedy in docker_settings.lost(session.config, docker, pods_images):
                yield Blocker(f"[{DOCKER_SETTINGS}] {message}", remedy, node)
        for program, workload in needs.get(node, {}).items():
            if program not in programs and MOUNT_HELPERS not in skip:
                message = f"[{MOUNT_HELPERS}] this host lacks {program}, which a volume of {workload} needs"
                yield Blocker(message, f"Install {mount_helpers.PACKAGES[program]}.", node)

    blockers = [_RANCHER_BLOCKER] if retry(lambda: api.get(_NODE_AGENT)) else []
    for more in parallel.each(
        lambda node: retry(lambda: list(host_blockers(node))), hosts, session.config.concurrency
    ):
        blockers += more
    return Readiness(workloads.moves(running, workers), blockers)


def _read_host(host: Host, pods_images: str) -> tuple[DockerSettings, tuple[str, ...]]:
    """Read a host's Docker settings, and which mount helpers it has."""
    info = host.docker.call(lambda client: client.info())
    script = RkeHostOutput.script(
        layout=layout,
        programs=mount_helpers.PACKAGES,
        pods_images=pods_images,
        docker_root=info["DockerRootDir"],
        docker=host.docker_cli,
        authorities=runtime.DOCKER_AUTHORITIES,
    )
    result = host.ssh.run("sh", stdin=script.encode(), timeout=host.timeout)
    if result.status:
        raise KdeployError(
            f"Docker's settings could not be read: {result.stderr.strip()[-300:]}",
            code="host_command",
            node=host.name,
            remedy="RKE's kubelet container must be running. See `docker logs kubelet` on the host.",
        )
    output = RkeHostOutput.parse(result.stdout.decode(errors="replace"), host.name)
    settings = DockerSettings(info, output.certificates, output.has_default_runtime, output.loses_its_disk)
    return settings, output.programs

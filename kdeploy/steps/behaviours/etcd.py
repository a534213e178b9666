"""etcd's behaviour."""

import re
from contextlib import suppress

from kdeploy.catalogue import Version, version_in
from kdeploy.clients.docker_errors import DockerNotFoundError
from kdeploy.clients.host import Host
from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.observe.etcd import read_etcd
from kdeploy.observe.etcd_damage import read_damage
from kdeploy.plan import versions
from kdeploy.steps import containers, flag_trial
from kdeploy.steps.behaviour import Behaviour
from kdeploy.steps.context import Context
from kdeploy.steps.hosts import set_etcd_data_aside
from kdeploy.support.errors import KdeployError

_VERSION_RAISED = re.compile(r'"updated cluster version".*"to":"(\d+)\.(\d+)')


class Etcd(Behaviour):
    def check_trial_output(self, context: Context, output: str) -> None:
        """Check the step to the version that the image really has. The plan could judge only its tag."""
        if target := version_in(output):
            versions.check_etcd_step(context.clients.etcd_versions(), target)

    def nodes_with_copies(self, context: Context) -> list[str]:
        return [r.name for r in context.state.nodes if Role.ETCD in r.roles and r.joined]

    def hand_over(self, context: Context, node: str) -> None:
        """Move the leadership away. A leader that stalls holds up every write until the others elect a new one."""
        with suppress(KdeployError):
            if not context.clients.etcd(node).is_healthy():
                return
            view = read_etcd(context.clients, context.state.etcd_cluster_id)
            successor = next((member for member in view.nodes if member != view.leader), None)
            if successor and view.nodes.get(view.leader) == node:
                context.clients.etcd(node).hand_over_leadership(successor)

    def explain_crash(self, context: Context, node: str, message: str) -> KdeployError | None:
        if not (damage := read_damage(context.host(node))):
            return None
        return KdeployError(
            f"{message}, because its data is damaged: {damage}",
            code="etcd_damaged",
            node=node,
            remedy="If the other members have a quorum, `kdeploy up` replaces this one. Otherwise run "
            "`kdeploy etcd recover --from NAME` with the name of an undamaged etcd node, or run "
            "`kdeploy etcd snapshot-restore`.",
        )

    def why_no_rollback(self, context: Context, node: str) -> str | None:
        """etcd raises its cluster version once every member runs a new minor. An older etcd cannot follow."""
        host = context.host(node)
        details = containers.inspect(host, layout.previous(layout.ETCD))
        old = version_of(host, details["Image"]) if details else None
        reached = [version[:2] for version in context.clients.etcd_versions(key="etcdcluster")]
        with suppress(DockerNotFoundError):
            # A sole member that crashes cannot be asked.
            log = host.docker.call(lambda client: client.logs(layout.ETCD)).decode(errors="replace")
            reached += [(int(major), int(minor)) for major, minor in _VERSION_RAISED.findall(log)]
        has_risen = old is not None and any(version > old[:2] for version in reached)
        return "the etcd cluster has already moved to a newer minor version" if has_risen else None

    def after_removal(self, context: Context, node: str) -> None:
        set_etcd_data_aside(context, node)


def version_of(host: Host, image: str) -> Version | None:
    """Ask an image's etcd for its version."""
    return version_in(flag_trial.run_isolated(host, image, ("/usr/local/bin/etcd", "--version"))[1])

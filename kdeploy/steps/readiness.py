"""The conditions behind exit 0: the cluster is usable, now."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain

from kdeploy.clients.addons.records import LABEL
from kdeploy.clients.watch import of_object
from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Addon, NodeSpec
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json
from kdeploy.observe import rollout, serving
from kdeploy.observe.api import LEADER_LEASES, NODE_LEASES, NODES, is_held
from kdeploy.state.model import names_with
from kdeploy.steps import containers, health
from kdeploy.steps.context import Context
from kdeploy.steps.control import Check
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError

# No pod is admitted without its namespace's account. Users' first pods go into one, and test pods into the other.
_SERVICE_ACCOUNTS = tuple(f"/api/v1/namespaces/{name}/serviceaccounts" for name in ("default", "kube-system"))
_NODE_SAMPLE_SIZE = 64

Placed = tuple[str, str]
"""A component's node, and its name."""


@dataclass(frozen=True)
class JustSeen:
    """What a run that had no step found when it observed the cluster."""

    healthy: Collection[Placed]
    nodes: Mapping[str, Json]


def wait_components(
    context: Context, specs: Collection[NodeSpec], names: Collection[str], seen: JustSeen | None = None
) -> None:
    """Wait until the named components work on every node.

    All are probed at once, except those that have just been `seen`. For any that fail it waits in dependency
    order, so that the error is a cause and not a symptom.
    """
    doubtful = _not_yet_working(context, specs, names, seen or JustSeen((), {}))
    for name in (name for name in COMPONENTS if name in names):

        def wait(spec: NodeSpec, name: str = name) -> None:
            health.wait_working(context, spec.record.name, spec.containers[name])

        parallel.each(
            wait, [s for s in specs if (s.record.name, name) in doubtful], context.config.concurrency
        )


def _not_yet_working(
    context: Context, specs: Collection[NodeSpec], names: Collection[str], seen: JustSeen
) -> set[Placed]:
    """Probe the components once, and return those that are not working yet."""
    limit, needs_network = context.config.concurrency, context.config.network.is_installed

    def unhealthy(spec: NodeSpec) -> list[Placed]:
        node = spec.record.name
        own = [
            found
            for name, found in spec.containers.items()
            if name in names and (node, name) not in seen.healthy
        ]
        answers = parallel.attempt_each(partial(health.probe, context, node), own)
        return [(node, container.name) for container, answer in zip(own, answers, strict=True) if answer]

    def unready() -> list[Placed]:
        nodes = {spec.record.name for spec in specs if layout.KUBELET in names}
        try:
            live = seen.nodes or context.api.named(NODES, nodes, len(context.host_ids))
            leases = context.api.named(NODE_LEASES, nodes, len(context.host_ids))
        except KdeployError:
            return [(node, layout.KUBELET) for node in nodes]

        def problem(node: str) -> str | None:
            unfit = health.node_problem(live.get(node), needs_network=needs_network)
            return unfit or health.lease_problem(context, node, leases.get(node))

        return [(node, layout.KUBELET) for node, answer in parallel.outcomes(problem, nodes, limit) if answer]

    if len(specs) > limit:  # together they would work on too many hosts
        return {*chain(*parallel.each(unhealthy, specs, limit)), *unready()}
    return set(chain(*parallel.together(unready, *(partial(unhealthy, spec) for spec in specs))))


def wait_controllers(context: Context, specs: Collection[NodeSpec]) -> None:
    """Wait until the controller manager and the scheduler have leaders, and the default ServiceAccounts exist."""
    nodes = [spec.record.name for spec in specs if Role.CONTROLPLANE in spec.record.roles]

    def wait(condition: str, check: Check, container: str, changes: str) -> None:
        health.wait_watching(
            context, condition, check, [(n, container) for n in nodes], None, changes=[changes]
        )

    def wait_leader(name: str) -> None:
        if "--leader-elect=true" in next(s for s in specs if name in s.containers).containers[name].command:
            check = partial(_leader_problem, context, name, nodes)
            wait(f"{name} to have a leader", check, name, of_object(LEADER_LEASES, name))

    def wait_account(collection: str) -> None:
        def check() -> str | None:
            return None if context.api.get(f"{collection}/default") else "it does not exist"

        wait("the default ServiceAccount", check, layout.CONTROLLER_MANAGER, of_object(collection, "default"))

    parallel.each(wait_leader, (layout.CONTROLLER_MANAGER, layout.SCHEDULER))
    parallel.each(wait_account, _SERVICE_ACCOUNTS)


def wait_addons(
    context: Context, specs: Collection[NodeSpec], addons: Collection[Addon], whole: bool
) -> list[str]:
    """Wait until the add-ons have rolled out. Return those that cannot be expected to run yet.

    `whole` is false while a node is unreachable.
    """
    api, names = context.api, {addon.name for addon in addons}
    kinds = tuple(
        k for k in placement.WORKLOADS if any(a.kept or placement.of_kind(a.objects, k) for a in addons)
    )
    if not kinds:
        return []
    nodes = context.control.obtain("the API to list Nodes", partial(_sample_nodes, context))
    usable = rollout.usable_nodes(nodes)
    waiting: list[tuple[Json, str]] = []
    watches: dict[str, rollout.PodWatch] = defaultdict(lambda: rollout.PodWatch(api))

    def refresh() -> None:
        ours = [live for live in rollout.live_workloads(api, kinds) if rollout.addon_of(live) in names]
        problems = [rollout.not_rolled_out(live, usable) for live in ours]
        if not any(problems):
            problems = parallel.each(partial(rollout.unsteady, api), ours)
        waiting[:] = [(live, problem) for live, problem in zip(ours, problems, strict=True) if problem]

    def check() -> str | None:
        refresh()
        causes = [watches[rollout.label(live)].look(live) for live, _ in waiting]
        return "; ".join(filter(None, (waiting[0][1], causes[0]))) if waiting else None

    if obstacle := rollout.obstacle(context.config.network.plugin, nodes, whole):
        context.control.retry(refresh)
        if pending := list(dict.fromkeys(rollout.addon_of(live) for live, _ in waiting)):
            context.control.warn(f"{', '.join(pending)}: applied, but pending, because {obstacle}")
        return pending
    watched = [
        (spec.record.name, name) for spec in specs for name in layout.CONTROL_PLANE if name in spec.containers
    ]
    try:
        changes = [f"/apis/apps/v1/{kind.lower()}s?labelSelector={LABEL}" for kind in kinds]
        condition = "the add-ons to roll out"
        health.wait_watching(context, condition, check, watched, None, limit="addons", changes=changes)
    except KdeployError as error:
        if error.code == "timeout" and waiting:
            # In place of the API server's log, which says nothing about a pod.
            error.message = error.message.partition("\n")[0]
            error.message += "".join(rollout.explain(api, live) for live, _ in waiting[:3])
        raise
    served = [body for addon in addons for body in placement.of_kind(addon.objects, "APIService")]
    own = [
        body for addon in addons if not addon.is_users for body in placement.of_kind(addon.objects, "Service")
    ]
    parallel.together(
        *(partial(_wait_served, context, specs, body) for body in served),
        *(
            partial(_wait_address, context, body)
            for body in own
            if body["spec"].get("type") == "LoadBalancer"
        ),
    )
    return []


def _sample_nodes(context: Context) -> list[Json]:
    """List enough Nodes to tell whether add-ons can run.

    Of a large cluster with a pod network, a sample that takes pods will do.
    """
    first = context.api.slim_items(f"{NODES}?limit={_NODE_SAMPLE_SIZE}")
    is_enough = (
        context.config.network.plugin != "none" and 2 * rollout.usable_nodes(first) >= _NODE_SAMPLE_SIZE
    )
    return first if len(first) < _NODE_SAMPLE_SIZE or is_enough else context.api.slim_items(NODES)


def _wait_address(context: Context, service: Json) -> None:
    """Wait until a LoadBalancer Service has an address."""
    condition = f"the Service {service['metadata']['name']} to get an address"
    context.control.wait(condition, partial(serving.without_address, context.api, service), limit="addons")


def _wait_served(context: Context, specs: Collection[NodeSpec], service: Json) -> None:
    """Wait until every API server serves an APIService, and for the metrics API also each node's metrics."""
    monitoring, nodes = context.config.monitoring, [spec.record.name for spec in specs]
    is_metrics = service["spec"].get("group") == serving.METRICS and monitoring.provider != "none"

    def wait(node: str) -> None:
        check = partial(serving.not_served, context.clients.api_on(node), service)
        context.control.wait(
            f"the node's API server to serve {service['metadata']['name']}", check, node, limit="addons"
        )

    def wait_for_metrics() -> None:
        check = partial(serving.missing_metrics, context.api, monitoring, nodes)
        context.control.wait("the first metrics", check, limit="addons")

    servers = [spec.record.name for spec in specs if layout.API_SERVER in spec.containers]
    parallel.together(*(partial(wait, node) for node in servers), *([wait_for_metrics] if is_metrics else []))


def _leader_problem(context: Context, name: str, nodes: list[str]) -> str | None:
    """Say why an elected component has no current leader, or return None."""
    lease = context.api.get(f"{LEADER_LEASES}/{name}")
    if not lease or not is_held(lease, context.api):
        return "no instance holds the leader lease"
    holder = lease["spec"].get("holderIdentity", "").rpartition("_")[0]
    if node := next((node for node in nodes if containers.short_name(node) == holder), None):
        if health.renewed_since_start(context, node, name, lease):
            return None
        return f"an earlier {name} on {node} still holds the leader lease"
    # The leader may be on a node that only SSH cannot reach.
    known = holder in map(containers.short_name, names_with(Role.CONTROLPLANE, context.state.nodes))
    return None if known else f"the leader lease is still held by {holder or 'nobody'}"

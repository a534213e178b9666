"""Plans how images reach the hosts: from a bundle where it has them, and otherwise from their registries."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from kdeploy.desired import layout
from kdeploy.model.bundle import Bundle, architecture_of, runtime_name
from kdeploy.model.observed import HostSeen
from kdeploy.plan import actions
from kdeploy.plan.graph import Graph, Step
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.stages import Stages
from kdeploy.support.image_reference import is_listed


def plan_images(graph: Graph, given: PlanInput, stages: Stages) -> None:
    """Call it last. Nothing starts before the images are there, or in a new cluster, each of them on one host."""
    hosts, bundle, pulled = given.observed.hosts, given.desired.bundle, stages.pulled
    needed: dict[str, list[str]] = defaultdict(list)
    for step in graph.steps:
        if step.node and step.action and step.action.images:
            needed[step.node] += step.action.images
    proven: set[str] = set()
    for node, references in needed.items():
        loaded = load(graph, node, hosts[node], references, bundle) if bundle else None
        wanted = _missing(
            hosts[node], (reference for reference in references if reference not in (bundle or ()))
        )
        claim = _new_workers_claim(given, stages, node) if proven.issuperset(wanted) else None
        (claim or pulled).after(pull(graph, node, hosts[node], wanted, loaded, isolated=bool(claim)))
        pulled.after(loaded)
        proven.update(wanted)
    if bundle and not given.scope.membership_only:
        paths = layout.DataPaths(given.state.fixed["prefix_path"])
        for node, spec in given.specs.items():
            through_docker = spec.setups[layout.POD_IMAGES].images
            pulled.after(load_for_pods(graph, node, hosts[node], through_docker, bundle, paths))


def _new_workers_claim(given: PlanInput, stages: Stages, node: str) -> Step | None:
    """A new cluster's control plane has no need of a worker's images, and starts while they come."""
    is_new = not (given.state.etcd_cluster_id or any(record.joined for record in given.state.nodes))
    claim = stages.claimed.get(node) if is_new else None
    is_worker = claim and not given.specs[node].record.is_critical
    return claim if claim and is_worker and isinstance(claim.action, actions.ClaimHost) else None


def pull(
    graph: Graph,
    node: str,
    host: HostSeen,
    references: Iterable[str],
    after: Step | None = None,
    *,
    isolated: bool = False,
) -> Step | None:
    if not (missing := _missing(host, references)):
        return None
    return graph.add(node, actions.PullImages(missing), _short_names(missing), after, isolated=isolated)


def load(
    graph: Graph,
    node: str,
    host: HostSeen,
    references: Iterable[str],
    bundle: Bundle,
    *,
    isolated: bool = False,
) -> Step | None:
    if not (missing := [reference for reference in _missing(host, references) if reference in bundle]):
        return None
    action = actions.LoadImages(bundle.for_docker(missing, architecture_of(host.facts.architecture)))
    return graph.add(node, action, _short_names(missing), isolated=isolated)


def load_for_pods(
    graph: Graph,
    node: str,
    host: HostSeen,
    through_docker: Collection[str],
    bundle: Bundle,
    paths: layout.DataPaths,
    *,
    isolated: bool = False,
) -> Step | None:
    missing = tuple(
        r for r in bundle.pod_images if r not in through_docker and runtime_name(r) not in host.pod_images
    )
    if not missing:
        return None
    archive = bundle.for_containerd(missing, architecture_of(host.facts.architecture))
    action = actions.LoadPodImages(archive, missing, paths, import_now=bool(host.setups.get(layout.RUNTIME)))
    return graph.add(node, action, _short_names(missing), isolated=isolated)


def _missing(host: HostSeen, references: Iterable[str]) -> tuple[str, ...]:
    return tuple(
        reference for reference in dict.fromkeys(references) if not is_listed(reference, host.images)
    )


def _short_names(references: Iterable[str]) -> str:
    return ", ".join(reference.partition("@")[0].rpartition("/")[2] for reference in references)

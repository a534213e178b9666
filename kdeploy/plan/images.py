"""Plans how images reach the hosts: from a bundle where it has them, and otherwise from their registries."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kdeploy.desired import layout
from kdeploy.model.bundle import Bundle, architecture_of, runtime_name
from kdeploy.model.observed import HostSeen
from kdeploy.plan import actions
from kdeploy.plan.graph import ByNode, Graph, Step
from kdeploy.plan.inputs import PlanInput
from kdeploy.support.image_reference import is_listed


@dataclass(frozen=True)
class Pulled:
    """The steps after which the hosts have their images."""

    done: Step
    by_late_worker: ByNode = field(default_factory=dict)
    """The pulls that `done` does not wait for."""


def pull_images(graph: Graph, plan_input: PlanInput, needed: Mapping[str, Sequence[str]]) -> Pulled:
    """Bring each node the images that it needs and lacks.

    Nothing starts before they are there. In a new cluster one host's copy of each is proof enough, and the other
    workers pull while the control plane starts.
    """
    hosts, bundle = plan_input.observed.hosts, plan_input.desired.bundle
    is_new = not plan_input.state.has_started
    awaited: list[Step | None] = []
    late: dict[str, Step] = {}
    proven: set[str] = set()
    demand = Counter(image for references in needed.values() for image in set(references))
    for node, unordered in needed.items():
        # The images that most hosts need go first, so that they spread while the others are still downloading.
        references = sorted(unordered, key=lambda image: -demand[image])
        loaded = load(graph, node, hosts[node], references, bundle) if bundle else None
        wanted = _missing(hosts[node], (image for image in references if image not in (bundle or ())))
        is_late = is_new and not plan_input.specs[node].record.is_critical and proven.issuperset(wanted)
        pulled = pull(graph, node, hosts[node], wanted, loaded, isolated=is_late)
        if pulled and is_late:
            late[node] = pulled
        awaited += [loaded, None if is_late else pulled]
        proven.update(wanted)
    if bundle:
        paths = layout.DataPaths(plan_input.state.fixed["prefix_path"])
        for node, spec in plan_input.specs.items():
            if plan_input.scope.only_follows(node):
                continue
            through_docker = spec.setups[layout.POD_IMAGES].images
            awaited.append(load_for_pods(graph, node, hosts[node], through_docker, bundle, paths))
    return Pulled(graph.milestone("images pulled", *awaited), late)


def pull(
    graph: Graph,
    node: str,
    host: HostSeen,
    references: Iterable[str],
    after: Step | None = None,
    *,
    isolated: bool = False,
) -> Step | None:
    """Add a step that pulls those of the images that the host lacks, if it lacks any."""
    if not (missing := _missing(host, references)):
        return None
    return graph.add(node, actions.PullImages(missing), short_names(missing), after, isolated=isolated)


def load(
    graph: Graph,
    node: str,
    host: HostSeen,
    references: Iterable[str],
    bundle: Bundle,
    *,
    isolated: bool = False,
) -> Step | None:
    """Add a step that sends the host's Docker the bundle's images that it lacks, if it lacks any."""
    if not (missing := [reference for reference in _missing(host, references) if reference in bundle]):
        return None
    bundle.verify(missing, architecture_of(host.facts.architecture))
    return graph.add(node, actions.LoadImages(tuple(missing)), short_names(missing), isolated=isolated)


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
    """Add a step that sends the pod runtime the bundle's images that it lacks, and will not get from Docker."""
    missing = tuple(
        r for r in bundle.pod_images if r not in through_docker and runtime_name(r) not in host.pod_images
    )
    if not missing:
        return None
    archives = {r: bundle.for_containerd([r], architecture_of(host.facts.architecture)) for r in missing}
    action = actions.LoadPodImages(archives, paths, import_now=bool(host.setups.get(layout.RUNTIME)))
    return graph.add(node, action, short_names(missing), isolated=isolated)


def _missing(host: HostSeen, references: Iterable[str]) -> tuple[str, ...]:
    return tuple(
        reference for reference in dict.fromkeys(references) if not is_listed(reference, host.images)
    )


def short_names(references: Iterable[str]) -> str:
    """List images by their last names and tags, for a step's reason."""
    return ", ".join(reference.partition("@")[0].rpartition("/")[2] for reference in references)

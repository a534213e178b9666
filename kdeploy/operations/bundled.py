"""Makes a plan take its images from a bundle."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from kdeploy import parallel
from kdeploy.clients.host import Host
from kdeploy.clients.root_shell import NoHelperImageError
from kdeploy.desired import layout
from kdeploy.observed import HostSeen
from kdeploy.operations.assessment import Assessment
from kdeploy.operations.session import Session
from kdeploy.plan import actions
from kdeploy.plan.graph import Graph, Plan
from kdeploy.registry.bundle import Bundle, architecture_of
from kdeploy.steps.bundles import LoadImages, LoadPodImages, lacking_pod_images


def from_bundle(session: Session, assessment: Assessment, made: Plan, bundle: Bundle) -> Plan:
    """Loads take the place of pulls. What the bundle lacks is still pulled."""
    survey, specs, graph = assessment.survey, assessment.situation.specs, Graph()
    graph.steps, graph.held = list(made.graph), list(made.held)
    pulled = next(step for step in made.graph if not step.action and step.reason == "images pulled")
    absent: set[str] = set()
    for step in made.steps:
        if step.node and isinstance(step.action, actions.PullImages):
            held = [reference for reference in step.action.references if reference in bundle]
            rest = tuple(reference for reference in step.action.references if reference not in bundle)
            absent.update(rest)
            if held:
                action = docker_load(bundle, survey.seen[step.node], held)
                step.after(graph.add(step.node, action, short_names(held), *step.needs))
                step.action, step.reason = actions.PullImages(rest) if rest else None, short_names(rest)
    if absent:
        session.control.warn(f"not in {bundle.path}, so to be pulled: {', '.join(sorted(absent))}")

    wiped = {step.node for step in made.steps if isinstance(step.action, actions.CleanHost)}

    def for_pods(name: str) -> LoadPodImages | None:
        seen = replace(survey.seen[name], setups={}) if name in wiped else survey.seen[name]
        through_docker = specs[name].setups[layout.POD_IMAGES].images
        return pod_load(session, bundle, survey.hosts[name], seen, through_docker, ask=name not in wiped)

    for name, load in zip(specs, parallel.each(for_pods, specs, session.config.concurrency), strict=True):
        if load:
            pulled.after(graph.add(name, load, short_names(load.references)))
    return graph.finish()


def docker_load(bundle: Bundle, seen: HostSeen, references: Sequence[str]) -> LoadImages:
    return LoadImages(bundle.for_docker(references, architecture_of(seen.facts.architecture)))


def pod_load(
    session: Session,
    bundle: Bundle,
    host: Host,
    seen: HostSeen,
    through_docker: Collection[str],
    *,
    ask: bool = True,
) -> LoadPodImages | None:
    paths = session.fleet.paths
    lacking = tuple(reference for reference in bundle.pod_images if reference not in through_docker)
    try:
        if ask and lacking:
            lacking = session.control.retry(lambda: lacking_pod_images(host, lacking, paths))
    except NoHelperImageError:
        pass  # `plan` brings no helper, and a host without one has had nothing from kdeploy
    if not lacking:
        return None
    archive = bundle.for_containerd(lacking, architecture_of(seen.facts.architecture))
    return LoadPodImages(archive, lacking, paths, import_now=bool(seen.setups.get(layout.RUNTIME)))


def short_names(references: Sequence[str]) -> str:
    return ", ".join(reference.partition("@")[0].rpartition("/")[2] for reference in references)

"""Plans how the built-in add-ons' images reach the pod runtimes, ahead of the pods that need them.

Left to themselves, the kubelets would each pull every image, one at a time, and only once a pod is waiting.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json
from kdeploy.plan import actions
from kdeploy.plan.graph import Step
from kdeploy.plan.images import short_names
from kdeploy.plan.run import Run


class PodPulls:
    """Adds each node's steps, the control plane's first, and remembers which add-ons have to wait for them.

    A new node gets the images of every add-on that can run there, and any other node only those that are new.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._plan_input = run, run.plan_input
        self.by_addon: dict[str, list[Step]] = defaultdict(list)
        """The steps after which an add-on may be applied."""
        self._sources_ready: list[Step | None] = []
        self._urgent = {addon.name for addon in run.plan_input.desired.addons if addon.is_urgent}

    def before_kubelet(self, node: str, *runtime_ready: Step | None) -> Step | None:
        """Add the pulls that need only a node's pod runtime. Return the one that its kubelet has to wait for."""
        if Role.CONTROLPLANE in self._plan_input.specs[node].record.roles:
            self._sources_ready += runtime_ready
        else:
            runtime_ready += tuple(self._sources_ready)
        if self._addons_wait_for(node):
            self._add_for_each(node, (a for a in self._addons if a in self._urgent), *runtime_ready)
            return None
        return self._add(
            node, [i for addon in self._addons for i in self._images(node, addon)], *runtime_ready
        )

    def after_kubelet(self, node: str, *started: Step | None) -> None:
        """Add the pulls that would only have held up the urgent ones."""
        if self._addons_wait_for(node):
            urgent = (step for addon in self._urgent for step in self.by_addon[addon] if step.node == node)
            self._add_for_each(node, (a for a in self._addons if a not in self._urgent), *started, *urgent)

    @property
    def _addons(self) -> Iterable[str]:
        return self._plan_input.desired.addon_workloads

    def _addons_wait_for(self, node: str) -> bool:
        """Whether add-ons wait for a node's images. If not, its pods may be there as soon as its kubelet is."""
        record = self._plan_input.specs[node].record
        return record.joined or (record.is_critical and not self._plan_input.state.has_started)

    def _add_for_each(self, node: str, addons: Iterable[str], *needs: Step | None) -> None:
        for addon in addons:
            if step := self._add(node, self._images(node, addon), *needs):
                self.by_addon[addon].append(step)
                needs = (step,)

    def _add(self, node: str, images: Sequence[str], *needs: Step | None) -> Step | None:
        if not (references := tuple(dict.fromkeys(images))) or not self._run.graph.covers(node):
            return None
        action, is_isolated = actions.PullPodImages(references), self._run.nodes[node].is_isolated
        return self._run.graph.add(node, action, short_names(references), *needs, isolated=is_isolated)

    def _images(self, node: str, addon: str) -> list[str]:
        """Return the images of an add-on that a node lacks, and does not get from Docker or from the bundle."""
        spec, desired, api = (
            self._plan_input.specs[node],
            self._plan_input.desired,
            self._plan_input.observed.api,
        )
        change = api.addon_changes.get(addon) if api and self._plan_input.scope.only is None else None
        if spec.record.joined and not change:
            return []
        workloads: Iterable[Json] = desired.addon_workloads[addon]
        fitting = (workload for workload in workloads if placement.can_run_on(workload, spec.node_object))
        images = (image for workload in fitting for image in placement.images_of(workload))
        if spec.record.joined and change:
            images = (image for image in images if image in change.new_images)
        through_docker = spec.setups[layout.POD_IMAGES].images
        return [
            image for image in images if image not in through_docker and image not in (desired.bundle or ())
        ]

"""The milestones that the planner's parts share."""

from kdeploy.plan.graph import Graph, Step


class Stages:
    """The order that keeps a cluster serving: add and repair, move pods, restart, and only then take away."""

    def __init__(self, graph: Graph, start: Step | None = None) -> None:
        self.pulled = graph.milestone("images pulled", start)
        self.checked = graph.milestone("charts checked", self.pulled)
        self.saved = graph.milestone("state saved", self.checked)
        self.etcd_repaired = graph.milestone("etcd repaired", self.saved)
        self.etcd_grown = graph.milestone("etcd grown", self.saved)
        self.apis_started = graph.milestone("API servers started", self.etcd_grown)
        self.drained = graph.milestone("leaving nodes drained", self.apis_started)
        self.proxies_updated = graph.milestone("proxies updated", self.drained)
        self.apis_restarted = graph.milestone("API servers restarted", self.proxies_updated)
        self.controllers_restarted = graph.milestone("controllers restarted", self.apis_restarted)
        self.apis_stopped = graph.milestone("old API servers stopped", self.apis_restarted)
        self.etcd_shrunk = graph.milestone("etcd shrunk", self.apis_stopped)
        self.upgraded: Step | None = None
        """In an upgrade, the step after which components other than the API servers may run the new version."""
        self.writable: Step | None = None
        """While etcd has an alarm, the step after which it takes writes again."""
        self.network_tried: Step | None = None
        """The step that gives one node the static network's new settings."""
        self.claimed: dict[str, Step] = {}
        """For each staying node that answers: it may now be changed."""
        self.local_api: dict[str, Step] = {}
        """The step, if any, that starts what a node reaches the API through."""
        self.newcomers: list[Step] = []
        """Steps after which new nodes can take pods."""

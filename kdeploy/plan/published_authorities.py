"""The phase that tells extension servers, such as metrics-server, which CAs to stop trusting."""

from kdeploy.plan.actions import Action
from kdeploy.plan.run import Run


class PublishAuthorities(Action):
    """Replaces the CAs in the ConfigMap that extension servers read. API servers only ever add to it."""

    verb = "publish CAs"


def withdraw_roots(run: Run) -> None:
    """Take an intermediate CA's root out of that ConfigMap, once no API server would put it back."""
    graph, api = run.graph, run.plan_input.observed.api
    if api and api.publishes_outside_issuer and not (graph.held or graph.left or run.plan_input.scope.down):
        graph.add(
            None,
            PublishAuthorities(),
            "make extension API servers trust only the intermediate CA, not its root",
            graph.everything_so_far(),
        )

"""The kubelet's behaviour."""

import re

from kdeploy.config import ClusterConfig
from kdeploy.desired.components import kubelet
from kdeploy.desired.model import Container
from kdeploy.steps import flag_trial, health, reservations
from kdeploy.steps.behaviour import Behaviour
from kdeploy.steps.context import Context
from kdeploy.support.errors import InputError

_BAD_SETTINGS = re.compile(
    r"(?:strict decoding error|failed to decode|failed to validate kubelet configuration|setting defaults)"
    r"[:,] (?:error: )?(.*?)(?:, path: |\"?$)",
    re.M,
)


class Kubelet(Behaviour):
    def settings_group(self, config: ClusterConfig, node: str) -> str | None:
        return next((entry.pool for entry in config.nodes if entry.name == node), None)

    def check_settings(self, context: Context, node: str, container: Container) -> None:
        """Have the program read the user's `config`. A running kubelet only logs a field that it does not know."""
        config, host, trial = context.config, context.host(node), kubelet.COMPONENT.flag_trial
        has_own = config.services.kubelet.config or any(pool.kubelet.config for pool in config.pools.values())
        if not (has_own and trial):
            return
        context.images.fetch_if_missing(host, container.image)
        settings = next(file.content for file in container.files if file.path.endswith(kubelet.CONFIG_FILE))
        words = flag_trial.command_without_files(container, trial)
        command = (*(word for word in words if not word.startswith("--config-dir")), "--config=/dev/stdin")
        # It goes on until it misses its certificates.
        _, output = flag_trial.run_isolated(host, container.image, command, settings)
        if complaint := _BAD_SETTINGS.search(output):
            raise InputError(
                "the kubelet does not accept its `config`: " + complaint[1].replace('\\"', "'")[:600],
                code="bad_config",
                node=node,
                remedy="Correct `config` under `services.kubelet`, or in the node's pool. Nothing was stopped.",
            )

    def adjusted(self, context: Context, node: str, container: Container) -> Container:
        return reservations.fitted_to_pods(context, node, container)

    def wait_working(self, context: Context, node: str, *, insist: bool, after_charts: bool = True) -> None:
        health.wait_node_ready(context, node, insist=insist, after_charts=after_charts)

    def wait_resumed(self, context: Context, node: str, *, insist: bool) -> None:
        health.wait_pods_adopted(context, node, insist=insist)

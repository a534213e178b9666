"""Changes how Secrets are encrypted, in stages: no API server writes with a key until all can read it."""

from collections.abc import Iterator, Mapping

from kdeploy.config import ClusterConfig
from kdeploy.desired import layout
from kdeploy.desired.encryption import configuration, providers_by_resource, united
from kdeploy.desired.model import NodeSpec
from kdeploy.model.observed import Json
from kdeploy.plan import actions, guards, transactions
from kdeploy.plan.drift import Drift
from kdeploy.plan.graph import Step
from kdeploy.plan.part_changes import api_server_replacement
from kdeploy.plan.rollout import roll_out
from kdeploy.plan.run import Run
from kdeploy.state.model import ENCRYPTION, MOVING, EncryptionKey, State

_REASONS = {
    "reading": "read encrypted Secrets, but write them unencrypted",
    "writing": "encrypt Secrets with the new key",
    "on": "remove the old encryption key",
    "off": "turn Secrets encryption off",
    MOVING: "read Secrets with both the old and the new encryption settings",
    "custom": "encrypt Secrets as set in `custom_config`",
}


class RewriteSecrets(actions.Action):
    """Has the API server store every Secret again, with the current key."""

    verb = "rewrite secrets"
    resources: tuple[str, ...] = ("secrets",)
    """As an EncryptionConfiguration names them."""


class RecordEncryption(actions.RecordsStage):
    """Saves the next stage of encryption in the state."""

    verb = "record encryption"
    mode: str
    keys: tuple[EncryptionKey, ...]
    document: Json | None = None

    def applied_to(self, state: State) -> State:
        """Return the state at this stage."""
        return state.moving(self.document) if self.document else state.encrypting(self.mode, self.keys)


def stages_to(config: ClusterConfig, state: State) -> Iterator[State]:
    """Yield the states between the recorded one and the file's. Each may follow once every API server has the last."""
    wanted = guards.fixed_settings(config)[ENCRYPTION]
    if state.encryption != wanted and {"custom", MOVING} & {state.encryption, wanted}:
        yield from _custom_config_stages(config, state, state.encrypting(wanted, state.encryption_keys[:1]))
        return
    while (mode := state.encryption) != wanted:
        keys = state.encryption_keys
        if wanted == "off":
            state = (
                state.encrypting("off", keys[:1]) if mode == "reading" else state.encrypting("reading", keys)
            )
        elif mode == "off":
            state = state.encrypting("reading", keys)
        elif mode == "reading":
            state = state.encrypting("writing", keys)
        elif mode == "adding":
            state = state.encrypting("writing", (keys[-1], *keys[:-1]))
        else:
            state = state.encrypting("on", keys[:1])
        yield state


def _custom_config_stages(config: ClusterConfig, state: State, end: State) -> Iterator[State]:
    """Yield the stages to or from a `custom_config`. An interrupted or reversed move starts from where it is."""
    now, then = configuration(config, state), configuration(config, end)
    for document in (united(now, then), united(then, now)):
        if document != state.encryption_config:
            yield (state := state.moving(document))
    yield end


def change_encryption(run: Run) -> None:
    """Take the API servers through the remaining stages, once the other phases have brought them to the present."""
    graph, plan_input = run.graph, run.plan_input
    if not plan_input.desired.encryption_stages:
        return
    if plan_input.scope.down or graph.held:
        graph.held.append(f"changing {ENCRYPTION}")
        return
    last = graph.everything_so_far()
    running, before = plan_input.specs, plan_input.state
    for state, specs in plan_input.desired.encryption_stages:
        reason = _REASONS[state.encryption]
        if not state.encryption_stage:
            form = "unencrypted" if state.encryption == "off" else "with the new key"
            rewrite = RewriteSecrets(tuple(providers_by_resource(before.encryption_config)) or ("secrets",))
            last = graph.add(None, rewrite, f"store every Secret {form}", last)
        changed = {
            node: spec
            for node, spec in specs.items()
            if spec.containers[layout.API_SERVER] != running[node].containers[layout.API_SERVER]
        }
        record = RecordEncryption(state.encryption, state.encryption_keys, state.encryption_config)
        last = graph.add(None, record, reason if changed else "every Secret is encrypted", last)
        last = _restart_api_servers(run, changed, Drift(reason, exists=True, running=True), last)
        running, before = specs, state


def _restart_api_servers(run: Run, specs: Mapping[str, NodeSpec], change: Drift, after: Step) -> Step:
    """Add a transaction for each API server that restarts with a stage's settings."""
    graph, plan_input = run.graph, run.plan_input

    def turn(node: str, last: Step | None) -> Step:
        part = api_server_replacement(plan_input, node, specs[node].containers[layout.API_SERVER], change)
        if plan_input.scope.spares_control_plane:
            return graph.leave(node, part.action, part.reason, last)
        return transactions.change_node(graph, plan_input, specs[node], [part], last)

    return roll_out(graph, [spec.record for spec in specs.values()], turn, after)

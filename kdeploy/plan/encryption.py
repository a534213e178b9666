"""Changes how Secrets are encrypted, in stages: no API server writes with a key until all can read it."""

from collections.abc import Iterator
from dataclasses import replace

from kdeploy.config import ClusterConfig, Role
from kdeploy.desired import layout
from kdeploy.desired.encryption import configuration, providers_by_resource, united
from kdeploy.model.observed import Json
from kdeploy.plan import actions, guards, rolling
from kdeploy.plan.drift import Drift
from kdeploy.plan.graph import Graph
from kdeploy.plan.inputs import PlanInput
from kdeploy.state.model import ENCRYPTION, MOVING, EncryptionKey, State

_REASONS = {
    "reading": "read encrypted Secrets, and write plain ones",
    "writing": "encrypt Secrets with the new key",
    "on": "drop the old encryption key",
    "off": "encryption is off",
    MOVING: "read with the old and the new encryption settings",
    "custom": "encrypt as `custom_config` says",
}


class RewriteSecrets(actions.Action):
    verb = "rewrite secrets"
    resources: tuple[str, ...] = ("secrets",)
    """As an EncryptionConfiguration names them."""


class RecordEncryption(actions.Action):
    verb = "record encryption"
    mode: str
    keys: tuple[EncryptionKey, ...]
    document: Json | None = None

    def applied_to(self, state: State) -> State:
        return state.moving(self.document) if self.document else state.encrypting(self.mode, self.keys)


def stages_to(config: ClusterConfig, state: State) -> Iterator[State]:
    """The states between the recorded one and the file's. Each may follow once every API server has the last."""
    wanted = guards.fixed_settings(config)[ENCRYPTION]
    if state.encryption != wanted and {"custom", MOVING} & {state.encryption, wanted}:
        yield from _moves(config, state, state.encrypting(wanted, state.encryption_keys[:1]))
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


def _moves(config: ClusterConfig, state: State, end: State) -> Iterator[State]:
    """To or from a `custom_config`. A move that was interrupted, or is reversed, starts from where it is."""
    now, then = configuration(config, state), configuration(config, end)
    for document in (united(now, then), united(then, now)):
        if document != state.encryption_config:
            yield (state := state.moving(document))
    yield end


def plan_encryption(graph: Graph, given: PlanInput) -> None:
    """Comes last: the other steps bring every API server to the recorded stage."""
    if not given.desired.encryption_stages:
        return
    if given.scope.down or graph.held:
        graph.held.append(f"changing {ENCRYPTION}")
        return
    last = graph.milestone("ready for the next encryption stage", *graph.steps)
    nodes = [record.name for record in given.staying(Role.CONTROLPLANE)]
    running, before = given.specs, given.state
    for state, specs in given.desired.encryption_stages:
        reason = _REASONS[state.encryption]
        if not state.encryption_stage:
            form = "unencrypted" if state.encryption == "off" else "with the new key"
            rewrite = RewriteSecrets(tuple(providers_by_resource(before.encryption_config)) or ("secrets",))
            last = graph.add(None, rewrite, f"store them {form}", last)
        changed = {
            node: Drift(reason, exists=True, running=True)
            for node in nodes
            if specs[node].containers[layout.API_SERVER] != running[node].containers[layout.API_SERVER]
        }
        record = RecordEncryption(state.encryption, state.encryption_keys, state.encryption_config)
        last = graph.add(None, record, reason if changed else "every Secret is encrypted", last)
        staged = replace(given, desired=replace(given.desired, specs=specs))
        last = rolling.restart_in_turn(graph, staged, layout.API_SERVER, changed, nodes, last)
        running, before = specs, state

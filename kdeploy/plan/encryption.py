"""Changes how Secrets are encrypted, in stages: no API server writes with a key until all can read it."""

from collections.abc import Iterator
from dataclasses import replace

from kdeploy.config import Role
from kdeploy.desired import layout
from kdeploy.plan import actions, rolling
from kdeploy.plan.drift import Drift
from kdeploy.plan.graph import Graph
from kdeploy.plan.inputs import PlanInput
from kdeploy.state.model import ENCRYPTION, EncryptionKey, State

_REASONS = {
    "reading": "read encrypted Secrets, and write plain ones",
    "writing": "encrypt Secrets with the new key",
    "on": "drop the old encryption key",
    "off": "encryption is off",
}


class RewriteSecrets(actions.Action):
    verb = "rewrite secrets"


class RecordEncryption(actions.Action):
    verb = "record encryption"
    mode: str
    keys: tuple[EncryptionKey, ...]


def stages_to(state: State, wanted: str) -> Iterator[State]:
    """The states between the recorded one and `wanted`. Each may follow once every API server has the last."""
    while (mode := state.encryption) != wanted and "custom" not in (mode, wanted):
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


def plan_encryption(graph: Graph, given: PlanInput) -> None:
    """Comes last: the other steps bring every API server to the recorded stage."""
    if not given.desired.encryption_stages:
        return
    if given.scope.down or graph.held:
        graph.held.append(f"changing {ENCRYPTION}")
        return
    last = graph.milestone("ready for the next encryption stage", *graph.steps)
    nodes = [record.name for record in given.staying(Role.CONTROLPLANE)]
    running = given.specs
    for state, specs in given.desired.encryption_stages:
        reason = _REASONS[state.encryption]
        if not state.encryption_stage:
            form = "with the new key" if state.encryption == "on" else "unencrypted"
            last = graph.add(None, RewriteSecrets(), f"store them {form}", last)
        changed = {
            node: Drift(reason, exists=True, running=True)
            for node in nodes
            if specs[node].containers[layout.API_SERVER] != running[node].containers[layout.API_SERVER]
        }
        record = RecordEncryption(state.encryption, state.encryption_keys)
        last = graph.add(None, record, reason if changed else "every Secret is encrypted", last)
        staged = replace(given, desired=replace(given.desired, specs=specs))
        last = rolling.restart_in_turn(graph, staged, layout.API_SERVER, changed, nodes, last)
        running = specs

"""`cert rotate` and `encrypt rotate-key`: each stage records new keys, then is an ordinary rolling change."""

from collections.abc import Collection
from dataclasses import replace

from kdeploy.desired import issuing
from kdeploy.engine.execution import StepLog, context_for
from kdeploy.engine.host_observations import observe_recorded
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import changing
from kdeploy.features.rotation import new_keys, stages
from kdeploy.model.events import Notice
from kdeploy.model.results import Result
from kdeploy.state.model import ENCRYPTION
from kdeploy.support.errors import InputError


def rotate_certificates(options: RunOptions, services: Collection[str]) -> Result:
    """Give these services, or all of them, new keys and certificates, and restart them in turn."""
    names = new_keys.certificates_of(services)
    with changing(options, "cert rotate") as session:
        observations = stages.observe(session)
        state, intent = observations.state, stages.intent_of(session, certificates=" ".join(sorted(names)))
        issuing.check_authorities(state)
        if state.intent != intent:
            state = new_keys.with_new_certificates(stages.issuing_config(session), state, names).but(
                intent=intent
            )
        result, change = stages.roll(session, observations, state)
        change.end_intent()
        return result


def rotate_authorities(options: RunOptions) -> Result:
    """Replace the CAs and every certificate, in two stages, so that the cluster serves throughout."""
    with changing(options, "cert rotate --rotate-ca") as session, StepLog() as log:
        observations, intent = stages.observe(session), stages.intent_of(session)
        state = observations.state
        if not (state.intent or state.former_authorities):
            stages.require_up(observations, observations.absent)
            state = new_keys.with_new_authorities(stages.issuing_config(session), state, state.authorities)
        if state.former_authorities:
            session.control.emit(
                Notice("stage 1 of 2: new certificates, with both the old and the new CAs trusted")
            )
            log.add(stages.roll(session, observations, state.but(intent=intent))[0])
            observations = stages.observe(session)
            state = new_keys.without_former_authorities(observations.state)
        session.control.emit(Notice("stage 2 of 2: only the new CAs are trusted"))
        result, change = stages.roll(session, observations, state.but(intent=intent))
        log.add(result)
        published = log.add(stages.publish_authorities(change))
        change.end_intent()
        return replace(result, steps=published.steps)


def rotate_encryption_key(options: RunOptions) -> Result:
    """Encrypt every Secret with a new key, and drop the old one."""
    settings = options.config.services.kube_api.secrets_encryption_config
    if settings.custom_config or not settings.enabled:
        raise InputError(
            "kdeploy cannot rotate the encryption keys, because your `custom_config` sets them"
            if settings.enabled
            else "Secrets are not encrypted, so there is no key to rotate",
            code="no_encryption_key",
            remedy=f"Edit `{ENCRYPTION}` and run `kdeploy up`.",
        )
    with changing(options, "encrypt rotate-key") as session:
        observations = stages.observe(session)
        state = observations.state
        if not state.intent:
            if state.encryption != "on":
                raise stages.unsettled("a change to Secrets encryption")
            state = new_keys.with_new_encryption_key(state).but(intent=stages.intent_of(session))
        result, change = stages.roll(session, observations, state)
        change.end_intent()
        return result


def cancel(options: RunOptions, command: str) -> bool:
    """Give up an unfinished rotation whose command starts with `command`. Return whether there was one.

    The new keys are saved, and some nodes use them. So they stay, and the next `up` takes them to the others.
    """
    with changing(options, command) as session:
        intent = session.require_state().intent
        if not (intent and intent.command.startswith(command)):
            return False
        writer = context_for(session, observe_recorded(session, check_settings=False)).writer
        writer.update(lambda state: state.but(intent=None))
        return True

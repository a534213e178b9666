"""`state passphrase`."""

from dataclasses import replace

from kdeploy.engine import uploads
from kdeploy.engine.execution import context_for
from kdeploy.engine.host_observations import observe_recorded
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import changing
from kdeploy.model.reports import PassphraseChange
from kdeploy.state.store import Store
from kdeploy.support.errors import RefusedError


def change(options: RunOptions, new: str | None) -> PassphraseChange:
    """Encrypt the state, its history folder and the hosts' copies with `new`. None leaves them in plain text."""
    with changing(replace(options, passphrase=_in_force(options, new)), "state passphrase") as session:
        store = session.store
        session.require_state()
        applied = session.applied.newest_config if session.applied else session.config
        remedy = "Keep the passphrase, or first change cluster.yml and run `kdeploy up`."
        uploads.require_encryption(uploads.scheduled_target(applied), new, remedy)
        observations = observe_recorded(session, check_settings=False)
        for name in (r.name for r in observations.staying if r.is_critical and r.name in observations.absent):
            raise RefusedError(
                "this host is down, so its copy of the state would keep the old passphrase: "
                f"{observations.absent[name].message}",
                code="host_down",
                node=name,
                remedy=f"Bring the host back up, or run `kdeploy remove-node {name}`.",
            )
        store.passphrase = new
        context_for(session, observations).writer.note_change()
        if unopened := store.reseal_history(options.passphrase):
            session.control.warn(
                "these older state files were not changed, because neither passphrase decrypts them: "
                f"{', '.join(map(str, unopened))}"
            )
        return PassphraseChange(store.path.absolute(), new is not None, tuple(observations.state_holders))


def _in_force(options: RunOptions, new: str | None) -> str | None:
    """Return the passphrase that opens the local file, which a killed run may have rewritten already."""
    try:
        Store(options.files.state, options.passphrase).load()
    except RefusedError as error:
        if error.code == "state_passphrase" and new:
            return new
        raise
    return options.passphrase

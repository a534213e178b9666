"""Works out the state that goes with a snapshot's data. What is current stays; the snapshot adds the keys it needs."""

from collections.abc import Collection
from contextlib import suppress

from kdeploy import catalogue
from kdeploy.config import ClusterConfig
from kdeploy.features.backups.origin import Origin
from kdeploy.pki.tokens import key_id
from kdeploy.plan import guards, next_state, versions
from kdeploy.state.model import ENCRYPTION, MOVING, State, Takeover
from kdeploy.support.errors import InputError, RefusedError


def is_foreign(state: State, origin: Origin) -> bool:
    """Whether the snapshot is of another cluster than the state."""
    if origin.state:
        return origin.state.cluster_id != state.cluster_id
    return _unknown_token_key(state, origin) is not None


def new_state(config: ClusterConfig, origin: Origin) -> State:
    """Make a new cluster's state for RKE's snapshot. Unless the file names a version, it gets the snapshot's."""
    if not config.kubernetes_version:
        with suppress(InputError):  # `fitted` names the versions that can take such a snapshot
            version = str(catalogue.resolve(origin.kubernetes))
            config = config.model_copy(update={"kubernetes_version": version})
    return next_state.with_settings(config, None)


def fitted(config: ClusterConfig, state: State, origin: Origin, key_names: Collection[str]) -> State:
    """Return the state that suits the snapshot's data. `key_names` are the encryption keys that the data mentions."""
    _check_settings(config, origin)
    signer = _unknown_token_key(state, origin) if is_foreign(state, origin) else None
    return _able_to_read(state, origin, key_names).but(
        kubernetes_version=str(_version(config, state, origin)),
        # Everything is stopped, so every node starts with that version.
        upgrade=None,
        # An older etcd cannot read a newer one's snapshot.
        etcd_series=max(state.etcd_series, (origin.state or state).etcd_series),
        # The tokens in the data were signed with it.
        service_account_key=signer or state.service_account_key,
        rke=_takeover(state, origin),
    )


def _unknown_token_key(state: State, origin: Origin) -> str | None:
    """Return the snapshot's token key, unless the cluster has it now or has replaced it."""
    key, known = origin.service_account_key, (key_id(state.service_account_key), *state.retired_token_keys)
    return key if key and key_id(key) not in known else None


def _takeover(state: State, origin: Origin) -> Takeover | None:
    """Return the takeover's record. Data from RKE's time brings back its accounts and add-ons, to be closed again."""
    if origin.state:
        then = origin.state.rke
        return then.but(stage="closing", converted=()) if then and then.stage != "done" else then
    if origin.service_account_key is None:
        return state.rke
    now = state.rke or Takeover(stage="closing")
    return now.but(stage="closing", kept_addons=dict.fromkeys(origin.rke_addons, "") | now.kept_addons)


def _able_to_read(state: State, origin: Origin, key_names: Collection[str]) -> State:
    """Add the snapshot's encryption keys, at a stage from which the plan rewrites every Secret and drops them again."""
    now, then = state.encryption, origin.encryption
    held = {key.name for key in state.encryption_keys}
    if origin.service_account_key is None:
        if now == "on" and key_names and held.isdisjoint(key_names):
            raise RefusedError(
                f"the snapshot's Secrets are encrypted with the key {min(key_names)}, which the state "
                "file does not have",
                code="snapshot_keys",
                remedy="Run the command without --use-local-state, or add the key to "
                "`secrets_encryption_config.custom_config`.",
            )
        then = "off" if held.isdisjoint(key_names) else "on"
    if {"custom", MOVING} & {now, then}:
        # Plain data is read under any setting, and RKE's keys are the user's to put in a custom_config.
        if origin.state and then not in (now, "off"):
            raise RefusedError(
                f"{ENCRYPTION} is {then} in the snapshot and {now} in this cluster, so the cluster could not read "
                "the restored Secrets",
                code="snapshot_keys",
                remedy="Restore the snapshot onto new hosts, with the cluster.yml from when it was taken.",
            )
        return state
    added = {key.name: key for key in origin.encryption_keys if key.name not in held}
    # The first key writes, and the last may be one that a rotation is adding.
    keys = (*state.encryption_keys[:1], *added.values(), *state.encryption_keys[1:])
    if now == "off":
        return state if then == "off" else state.encrypting("reading", keys)
    if now == "on":
        return state if then == "on" and not added else state.encrypting("writing", keys)
    return state.but(encryption_keys=keys)


def _version(config: ClusterConfig, state: State, origin: Origin) -> catalogue.Version:
    """Return the version to start. The cluster file may go back to the snapshot's, which undoes an upgrade."""
    known = [*([state.upgrade.api_servers] if state.upgrade else []), state.kubernetes_version]
    known += [origin.state.kubernetes_version] if origin.state else []
    known += [origin.state.upgrade.oldest] if origin.state and origin.state.upgrade else []
    wanted = versions.wanted(config.kubernetes_version, *map(catalogue.resolve, known))
    if origin.minor is not None and wanted.minor not in (origin.minor, origin.minor + 1):
        raise RefusedError(
            f"the snapshot was taken on Kubernetes 1.{origin.minor}, and cannot be restored on {wanted}",
            code="snapshot_version",
            remedy=f"Set `kubernetes_version` to 1.{origin.minor} or 1.{origin.minor + 1}, and upgrade afterwards.",
        )
    return wanted


def _check_settings(config: ClusterConfig, origin: Origin) -> None:
    """Refuse a snapshot whose network, ranges or domain differ from the cluster's."""
    then = origin.state.fixed if origin.state else {}
    for key, value in guards.fixed_settings(config).items():
        if key not in ("prefix_path", ENCRYPTION) and then.get(key, value) != value:
            raise RefusedError(
                f"{key} is {then[key]} in the snapshot and {value} in cluster.yml",
                code="immutable",
                remedy="This setting cannot change. Restore the snapshot into a cluster that has the same value.",
            )

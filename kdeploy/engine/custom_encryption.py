"""The `custom_config` that the API servers still run with, once the cluster file has dropped it."""

import json
from collections.abc import Mapping
from functools import reduce

from kdeploy.clients.host import Host
from kdeploy.config import ClusterConfig
from kdeploy.desired import encryption, layout
from kdeploy.model.observed import HostSeen
from kdeploy.observe.installed import read_files
from kdeploy.plan import guards
from kdeploy.state.model import ENCRYPTION, State
from kdeploy.support.errors import RefusedError

_PATH = f"{layout.directory(layout.API_SERVER)}/{encryption.FILE}"


def with_dropped_config(
    config: ClusterConfig, state: State, hosts: Mapping[str, Host], seen: Mapping[str, HostSeen]
) -> State:
    """Return the state with a dropped `custom_config`, read from the hosts. It stays until no data needs its keys."""
    if state.encryption != "custom" or guards.fixed_settings(config)[ENCRYPTION] == "custom":
        return state
    holders = [hosts[name] for name in seen if _PATH in seen[name].files]
    try:
        texts = dict.fromkeys(read_files(host, [_PATH])[_PATH] for host in holders)
        document = reduce(encryption.united, map(json.loads, texts))
    except (ValueError, TypeError):
        raise RefusedError(
            "`custom_config` was removed from cluster.yml, but the cluster's data still needs its keys, and the "
            f"hosts have no intact {_PATH}",
            code="encryption_unknown",
            remedy=f"Restore `{ENCRYPTION}.custom_config` and run `kdeploy up`. Then remove it again.",
        ) from None
    return state.moving(document)

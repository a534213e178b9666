"""The public entry point."""

from kdeploy.api.access import Access
from kdeploy.api.diagnostics import Diagnostics
from kdeploy.api.history import History
from kdeploy.api.hosts import Hosts
from kdeploy.api.keys import Keys
from kdeploy.api.lifecycle import Lifecycle
from kdeploy.api.maintenance import Maintenance
from kdeploy.api.nodes import Nodes
from kdeploy.api.recovery import Recovery


class Cluster(Lifecycle, Nodes, Maintenance, Recovery, Hosts, Keys, Access, Diagnostics, History):
    """The cluster that a cluster.yml describes. Methods read the file afresh, print nothing and raise KdeployError.

    Only `up` and `plan` read edits. The methods that work on a running cluster use its applied configuration,
    and take from the file only how to log in and how to run.

    `config`, a ClusterConfig or a mapping with the file's keys, takes the file's place; `path` then only says
    where the state and the kubeconfig go. `state` puts the state file elsewhere. The path `-`, for standard
    input, needs it.

    `on_event` receives progress, from any thread but one call at a time. `confirm` is asked before nodes or
    data are removed; without it, the method behaves as the command does in a script. `passphrase` encrypts the
    state, and defaults to KDEPLOY_STATE_PASSPHRASE or KDEPLOY_STATE_PASSPHRASE_FILE.
    """

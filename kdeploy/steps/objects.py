"""Steps that change Nodes and add-ons through the API."""

from contextlib import suppress

from kdeploy.clients.addons.dry_run import RejectedError
from kdeploy.clients.addons.engine import Application
from kdeploy.clients.https import TlsIdentity
from kdeploy.clients.kubernetes import KubernetesClient, reason
from kdeploy.desired import access, layout, node_object
from kdeploy.desired.components.declaration import Tier
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Addon
from kdeploy.desired.objects import manifests
from kdeploy.observe.api import NODE_LEASES, NODES, PUBLISHED_AUTHORITIES
from kdeploy.observe.rollout import pod_path
from kdeploy.plan.actions import ApplyAddon, ForgetNode, RetireNode, RunContainer, SyncNode
from kdeploy.plan.graph import Plan
from kdeploy.plan.published_authorities import PublishAuthorities
from kdeploy.state.model import NodeRecord
from kdeploy.steps import network_trial
from kdeploy.steps.context import Context
from kdeploy.steps.drain import pods_on
from kdeploy.support.errors import InputError, TransientError


def sync_node(context: Context, node: str, action: SyncNode) -> None:
    """Create a Node object, or bring its labels, taints and cordon up to date."""

    def sync() -> None:
        if not (live := context.api.get(f"{NODES}/{node}")):
            context.api.create(NODES, node_object.new_node(action.wanted))
        elif patch := node_object.patch(live, action.wanted):
            # Taints are one list, so a concurrent change must be a conflict and not be overwritten.
            patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
            context.api.patch(f"{NODES}/{node}", patch)

    context.control.obtain("the API to accept the Node", sync, node)


def apply_addon(context: Context, _: str, action: ApplyAddon) -> None:
    """Apply an add-on's objects, and prune those that it no longer has.

    A change of the network plugin is tried on one node first.
    """

    def apply(addon: Addon) -> None:
        application = Application(context.api, addon, action.portion)
        try:
            kept = context.control.obtain(f"the API to accept {addon.name}", application.run, limit="addons")
        except RejectedError as error:
            error.message = _message_with_location(context, error)
            raise
        if kept:
            names = ", ".join(map(str, kept))
            context.control.warn(f"no longer in {addon.name}, and left for you to delete: {names}")

    addon = action.addon
    if addon.lists_retired_hosts:
        with context.applying:
            # Other steps of this run may have retired more hosts since the plan was made.
            apply(access.retired_hosts(context.state.retired_hosts, context.version))
    elif addon.is_network:
        network_trial.change_network(context, addon, apply)
    else:
        apply(addon)


def rehearse_addons(context: Context, plan: Plan) -> None:
    """Dry-run the user's manifests before the first step, and refuse what the API would.

    That is skipped if an API server starts or restarts, as it may take what the present ones would not.
    """
    planned = [step.action for step in plan.steps]
    started = (COMPONENTS[action.container.name] for action in planned if isinstance(action, RunContainer))
    if any(component.tier is Tier.API for component in started):
        return
    for action in planned:
        if isinstance(action, ApplyAddon) and action.addon.is_users:
            try:
                with suppress(TransientError):
                    Application(context.api, action.addon, action.portion).rehearse()
            except RejectedError as error:
                remedy = f"{error.remedy} Nothing was changed."
                raise InputError(
                    _message_with_location(context, error), code=error.code, remedy=remedy
                ) from None


def _message_with_location(context: Context, error: RejectedError) -> str:
    """Return a rejection's message, preceded by where the user's manifests have the object."""
    place = manifests.place_of(context.config, error.ref, context.state.addon_namespace)
    return ": ".join(filter(None, (place, error.message)))


def retire_node(context: Context, node: str, action: RetireNode) -> None:
    """Delete a Node and its pods, after shutting its kubelet out so that it stays deleted."""
    record, api = action.record, context.api
    context.writer.update(lambda state: state.retiring([record.host_id]))
    apply_addon(context, node, ApplyAddon(access.retired_hosts(context.state.retired_hosts, context.version)))
    context.control.wait(
        "the API servers to reject the removed node's kubelet", lambda: _still_admitted(context, record), node
    )

    def delete() -> None:
        api.delete(f"{NODES}/{node}")
        api.delete(f"{NODE_LEASES}/{node}")
        # No kubelet will confirm that these have stopped, and their controllers are waiting to replace them.
        for pod in pods_on(api, node):
            api.delete(pod_path(pod), {"gracePeriodSeconds": 0})

    context.control.obtain("the API to delete the Node", delete, node)


def forget_node(context: Context, _: str, action: ForgetNode) -> None:
    """Take a node out of the state. A host that was not cleaned is remembered as a leftover."""
    context.writer.update(lambda state: state.forgetting(action.record, cleaned=action.cleaned))


def _still_admitted(context: Context, record: NodeRecord) -> str | None:
    """Name an API server on which the retired kubelet's certificate could still register, by a dry run."""
    pair = record.certificates["kubelet"]
    identity = TlsIdentity(context.state.authorities["cluster"].cert, pair.cert, pair.key)
    body = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": record.name}}
    for server in context.clients.api_nodes:
        client = KubernetesClient({server: context.host(server).http(layout.API_PORT, identity)})
        try:
            response = client.request("POST", f"{NODES}?dryRun=All", body)
        except TransientError:
            continue  # a server that starts later loads the policy before it admits anything
        if response.status != 401 and access.RETIRED_POLICY not in reason(response):
            return f"the API server on {server} still accepts it"
    return None


def publish_authorities(context: Context, _: str, __: PublishAuthorities) -> None:
    """Have extension servers trust the cluster's present CAs, and no others."""
    data = {
        "client-ca-file": context.state.trusted("cluster"),
        "requestheader-client-ca-file": context.state.trusted("front-proxy"),
    }

    def publish() -> None:
        if context.api.get(PUBLISHED_AUTHORITIES):
            context.api.patch(PUBLISHED_AUTHORITIES, {"data": data})

    context.control.obtain("the API to publish the CAs", publish)

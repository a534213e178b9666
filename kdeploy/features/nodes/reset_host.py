"""`reset-host`: cleans a host that kdeploy once set up, and that is no node of a live cluster."""

from kdeploy.config import Node
from kdeploy.config.starter import parse_login
from kdeploy.desired.components import api_server
from kdeploy.engine.execution import context_for, run_plan
from kdeploy.engine.host_observations import observe_recorded
from kdeploy.engine.node_names import Named, Names
from kdeploy.engine.run_options import Confirm, RunOptions
from kdeploy.engine.session import Session, changing
from kdeploy.features.nodes.leftovers import clean_leftovers, examine
from kdeploy.features.nodes.planner import plan_one
from kdeploy.model.events import Notice
from kdeploy.model.observed import Identity
from kdeploy.model.results import Result
from kdeploy.observe import stray_host
from kdeploy.plan import actions
from kdeploy.state.model import Leftover, place_of
from kdeploy.steps import hosts
from kdeploy.steps.context import HostContext
from kdeploy.support.errors import InputError, RefusedError

COMMAND = "reset-host"


def reset_host(options: RunOptions, word: str, *, forget: bool, yes: bool, confirm: Confirm | None) -> Result:
    """Clean the host that `word` names. With `forget`, give it up without contacting it."""
    with changing(options, COMMAND, damaged_ok=True) as session:
        names = Names(session, for_removal=True)
        named = names.find_place(word.rpartition("@")[2])
        if forget:
            return _forget(session, word, named, names)
        if named and named.leftover:
            return _clean(session, named.leftover)
        return _reset_stranger(session, _contact(session, word, named), yes=yes, confirm=confirm)


def _forget(session: Session, word: str, named: Named | None, names: Names) -> Result:
    if not named and names.is_gone(word):
        return Result()
    if not (named and named.leftover):
        raise InputError(
            f"{word} is not a removed host that still needs cleaning, so there is nothing to forget",
            code="unknown_node",
            remedy="`kdeploy status` lists the hosts that still need cleaning. To remove a node, run "
            "`kdeploy remove-node`.",
        )
    plan = plan_one(
        named.place, actions.ForgetLeftover(named.leftover, clean=False), "the host is permanently lost"
    )
    return run_plan(context_for(session, observe_recorded(session, check_settings=False)), plan).require()


def _clean(session: Session, leftover: Leftover) -> Result:
    observations = observe_recorded(session, check_settings=False)
    return clean_leftovers(session, observations, [leftover], dry_run=False, must_answer=True)


def _contact(session: Session, word: str, named: Named | None) -> Node:
    """Return how to log in: as the host's entry or record says, or else as to the file's first node."""
    state, listed = session.store.state, (*session.cluster_file.nodes, *session.config.nodes)
    recorded = map(session.pool.entry_for, state.nodes if state else ())
    for entry in (*listed, *recorded):
        if named and place_of(entry.address, entry.port) == named.place:
            return entry
    login = {"port": None} | parse_login(word)
    name = place_of(str(login["address"]), login["port"])
    return listed[0].model_copy(update=login | {"hostname_override": name, "host_key": None})


def _reset_stranger(session: Session, contact: Node, *, yes: bool, confirm: Confirm | None) -> Result:
    """Clean a host that the state does not list as a leftover, unless it is part of a live cluster."""
    pool, state, place = session.pool, session.store.state, place_of(contact.address, contact.port)
    found = examine(session, contact, may_pull=True)
    if not (identity := found.known_as):
        session.control.emit(Notice(f"kdeploy has installed nothing on {place}"))
        return Result()
    for leftover in state.leftovers if state else ():
        if leftover.host_id == identity.host_id:  # it has another address now
            return _clean(
                session, leftover.but(login=leftover.login.but(address=contact.address, port=contact.port))
            )
    if not (state and identity.host_id in state.retired_hosts):
        if sign := _own_clusters_sign_of_life(session, identity) or stray_host.sign_of_life(
            pool.host(contact), found
        ):
            raise RefusedError(
                f"the host at {place} is a node of a live cluster: {sign}",
                code="host_in_use",
                remedy=f"With that cluster's cluster.yml, run `kdeploy remove-node {place}`, or `kdeploy remove` "
                "to delete the whole cluster. If you do not have its state file, first run "
                "`kdeploy state recover`.",
            )
        if state and state.cluster_id == identity.cluster_id:
            session.check_intent()  # a restore, say, stops the cluster for a while and still needs this host
        question = (
            f"Stop all pods on {place}, and remove Kubernetes from it? Snapshots and etcd's data are kept."
        )
        if not (yes or (confirm and confirm(question))):
            raise RefusedError(
                f"{place} was not reset", code="not_confirmed", remedy="Pass --yes to confirm."
            )

    def wipe(context: HostContext, node: str, action: actions.CleanHost) -> None:
        hosts.wipe(context, node, action, pool.paths, pool.version)

    context = HostContext(session.config, session.control, {place: pool.host(contact)}, (), pool.images)
    plan = plan_one(place, actions.CleanHost(identity.host_id), "the host is not part of a running cluster")
    return run_plan(context, plan, {actions.CleanHost: wipe}).require()


def _own_clusters_sign_of_life(session: Session, identity: Identity) -> str | None:
    """If a host belongs to the state's cluster, say what shows that this cluster lives, whatever the host can see."""
    if not (session.store.state and session.store.state.cluster_id == identity.cluster_id):
        return None
    observations = observe_recorded(session, check_settings=False)
    clients = observations.clients
    if server := next(
        (node for node in clients.api_nodes if clients.is_healthy(node, api_server.PROBE)), None
    ):
        return f"the API server on {server} answers"
    # Such a cluster can be brought back with `up` or `etcd recover`.
    survivors = [
        n for n, seen in observations.own.items() if seen.has_etcd_data and seen.facts.identity != identity
    ]
    return f"{survivors[0]} still has etcd's data" if survivors else None

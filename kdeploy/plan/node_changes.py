"""Decides when each of a node's changes is made: at once, or in one of the node's transactions."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import cached_property

from kdeploy.desired import layout
from kdeploy.desired.components.declaration import API, Tier
from kdeploy.desired.model import NodeSpec
from kdeploy.model.observed import HostSeen
from kdeploy.plan import drift
from kdeploy.plan.etcd_changes import EtcdChanges
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.part_changes import PartChange, changed_parts, files_change
from kdeploy.support.errors import RefusedError


class Round(IntEnum):
    """A rollout over the nodes. A node normally has all of its changes in one of them."""

    ETCD = auto()
    """etcd alone, where the API cannot work until it has restarted."""
    CONTROL_PLANE = auto()
    """etcd and control-plane nodes. In an upgrade, only etcd and the API servers."""
    CONTROLLERS = auto()
    """In an upgrade: the elected components, which may not be newer than an API server."""
    NODES = auto()
    """Workers, and what other nodes could not change earlier."""
    FILES = auto()
    """The user's files on nodes where nothing reads them, once their readers elsewhere have proven them."""


@dataclass(frozen=True)
class NodeChanges:
    """All that a run changes of one node's containers, set-ups and files."""

    spec: NodeSpec
    host: HostSeen
    early_files: PartChange | None
    """The user's files, where they are written before anything starts."""
    starts: tuple[PartChange, ...]
    """What is new or has stopped."""
    waiting_starts: tuple[PartChange, ...]
    """The same, but it has to wait for the upgraded API servers, or for the node's own to give up its port."""
    transactions: Mapping[Round, tuple[PartChange, ...]]
    kubelets_round: Round
    """The round for its pod runtime, kubelet and proxies."""
    held: tuple[str, ...]
    """What is not safe to change while a host is down."""
    spared: tuple[PartChange, ...]
    """What `--update-only` leaves."""

    @property
    def name(self) -> str:
        return self.spec.record.name

    @property
    def parts(self) -> list[PartChange]:
        """Every change that the run makes."""
        in_turn = (part for parts in self.transactions.values() for part in parts)
        return [*filter(None, [self.early_files]), *self.starts, *self.waiting_starts, *in_turn]

    @property
    def is_new(self) -> bool:
        return _is_new(self.host)

    @property
    def is_isolated(self) -> bool:
        """A failure to start this node stops no other."""
        return not self.spec.record.is_critical

    @cached_property
    def is_unfinished(self) -> bool:
        """An earlier run left a transaction open here."""
        return drift.has_open_transaction(self.host)

    @property
    def starts_in_transaction(self) -> bool:
        """A transaction is open while `starts` are made. They join it, and its commit comes in the node's turn."""
        changes_files = self.early_files is not None and self.early_files.in_turn and not self.is_new
        return changes_files or self.is_unfinished

    def round_of_commit(self, part: PartChange) -> Round:
        """Return the round that commits a part which has joined the open transaction before the node's turn."""
        return self.kubelets_round if part.tier is Tier.NODE else Round.CONTROL_PLANE

    def starts_of(self, tier: Tier) -> list[PartChange]:
        return [part for part in self.starts if part.tier is tier]


def node_changes(plan_input: PlanInput, spec: NodeSpec, etcd: EtcdChanges) -> NodeChanges:
    """Work out what changes on a node, and when."""
    name, scope = spec.record.name, plan_input.scope
    host = plan_input.observed.hosts[name]
    wanted = changed_parts(plan_input, spec, etcd)
    held = [part for part in wanted if scope.covers(name) and scope.down and _needs_every_host(part)]
    spared = [
        part
        for part in wanted
        if scope.spares_control_plane and part.tier is not Tier.NODE and part.restarts and part not in held
    ]
    parts = _with_dependents_in_turn([part for part in wanted if part not in (*held, *spared)])

    kubelets_round = _kubelets_round(plan_input, spec)
    transactions: dict[Round, list[PartChange]] = defaultdict(list)
    for part in parts:
        if part.in_turn:
            transactions[_round_of(part, plan_input, etcd, kubelets_round)].append(part)
    starts = [part for part in parts if not part.in_turn]
    waiting = [part for part in starts if _waits_to_start(part, plan_input, spec)]

    notes, early_files = [f"restarting {part.name} on {name}" for part in held], None
    if files := _files_in_scope(plan_input, spec, parts):
        removes = drift.drops_files(spec.setups.get(layout.FILES), host)
        if spec.record in etcd.joiners or _are_needed_early(files, starts, host):
            early_files = files
        elif scope.down and scope.covers(name):
            notes.append(f"changing your files on {name}")
        elif any(_may_read(part, removes) for part in spared):
            spared.append(files)
        else:
            transactions[_round_of_files(transactions, name, host, removes)].insert(0, files)
    return NodeChanges(
        spec,
        host,
        early_files,
        starts=tuple(part for part in starts if part not in waiting),
        waiting_starts=tuple(waiting),
        transactions={key: tuple(in_turn) for key, in_turn in transactions.items()},
        kubelets_round=kubelets_round,
        held=tuple(notes),
        spared=tuple(spared),
    )


def gives_up_api_server(spec: NodeSpec, host: HostSeen) -> bool:
    """Whether a staying node still has an API server, whose port its api-proxy is to take."""
    return layout.API_SERVER not in spec.containers and drift.installed(layout.API_SERVER, host)


def _is_new(host: HostSeen) -> bool:
    return host.containers.keys().isdisjoint((layout.KUBELET, layout.previous(layout.KUBELET)))


def _needs_every_host(part: PartChange) -> bool:
    """While a host is down, only repairs may stop something that works; for etcd, not even those."""
    return part.in_turn and part.restarts and (part.tier is Tier.DATASTORE or not part.drift.damaged)


def _with_dependents_in_turn(parts: list[PartChange]) -> list[PartChange]:
    """Move a start into the node's turn if something that it needs restarts then, and may not work before."""
    restarting: set[str] = set()
    result = []
    for part in parts:
        result.append(replace(part, in_turn=True) if restarting.intersection(part.needs) else part)
        if part.in_turn and part.restarts and part.tier is Tier.NODE:
            restarting.add(API if part.serves_api else part.name)
    return result


def _round_of(part: PartChange, plan_input: PlanInput, etcd: EtcdChanges, kubelets_round: Round) -> Round:
    if part.tier is Tier.DATASTORE and etcd.restarts_first:
        return Round.ETCD
    if part.tier in (Tier.DATASTORE, Tier.API):
        return Round.CONTROL_PLANE
    if part.tier is Tier.CONTROLLER:
        return Round.CONTROLLERS if plan_input.upgrading else Round.CONTROL_PLANE
    return kubelets_round


def _kubelets_round(plan_input: PlanInput, spec: NodeSpec) -> Round:
    name = spec.record.name
    host = plan_input.observed.hosts[name]
    # A node that is not Ready may need this run's add-ons, which wait for the control plane's round.
    # If it has an open transaction, that is the likelier cause, and it must not be split.
    may_need_addons = not (_was_ready(plan_input, name) or drift.has_open_transaction(host))
    must_wait = plan_input.upgrading or gives_up_api_server(spec, host) or may_need_addons
    return Round.CONTROL_PLANE if spec.record.is_critical and not must_wait else Round.NODES


def _was_ready(plan_input: PlanInput, node: str) -> bool:
    api = plan_input.observed.api
    if not (api and node in api.nodes):
        return False
    conditions = api.nodes[node].get("status", {}).get("conditions", ())
    return all(entry["status"] == "True" for entry in conditions if entry["type"] == "Ready")


def _waits_to_start(part: PartChange, plan_input: PlanInput, spec: NodeSpec) -> bool:
    """No controller, kubelet or kube-proxy may be newer than an API server."""
    if part.tier is not Tier.NODE:
        return part.tier is Tier.CONTROLLER and plan_input.upgrading
    if gives_up_api_server(spec, plan_input.observed.hosts[spec.record.name]):
        return part.serves_api or API in part.needs
    return API in part.needs and plan_input.upgrading


def _files_in_scope(plan_input: PlanInput, spec: NodeSpec, parts: list[PartChange]) -> PartChange | None:
    name = spec.record.name
    if name in plan_input.desired.unlisted or (plan_input.scope.only_follows(name) and not parts):
        return None
    return files_change(spec, plan_input.observed.hosts[name])


def _are_needed_early(files: PartChange, starts: list[PartChange], host: HostSeen) -> bool:
    is_first = not files.drift.exists and any(part.is_container for part in starts)
    return not files.in_turn or _is_new(host) or is_first or any(part.reads_files for part in starts)


def _may_read(part: PartChange, removes_files: bool) -> bool:
    """Nothing says who reads a file that is no longer listed, so any container may."""
    return part.reads_files or (removes_files and part.is_container)


def _round_of_files(
    transactions: Mapping[Round, list[PartChange]], node: str, host: HostSeen, removes_files: bool
) -> Round:
    """Return the round of the files' readers. They need one transaction, or a bad file could not be rolled back."""
    readers = {
        key: names
        for key, parts in sorted(transactions.items())
        if (names := [part.name for part in parts if _may_read(part, removes_files)])
    }
    # Once the files have changed, putting them back would be refused too.
    if len(readers) > 1 and not drift.has_rollback(layout.FILES, host):
        first, second, *_ = readers.values()
        raise RefusedError(
            f"`files` changes on this node, but this run cannot restart {first[0]} and {second[0]} "
            "together, so a file that breaks one of them could not be rolled back",
            code="mixed_change",
            node=node,
            remedy="Undo your change to `files` and run `kdeploy up`. Then change `files` in a separate run.",
        )
    # The pod runtime may be given a handler whose program is one of the files.
    with_runtime = (key for key, parts in transactions.items() if any(_restarts_setup(p) for p in parts))
    return min((*readers, *with_runtime, Round.FILES))


def _restarts_setup(part: PartChange) -> bool:
    return part.restarts and not part.is_container

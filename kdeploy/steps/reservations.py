"""Checks a larger reservation again just before the kubelet restarts, as pods may have come since the plan."""

import json
from contextlib import suppress
from math import floor

from kdeploy.desired import layout, reservations
from kdeploy.desired.components import kubelet
from kdeploy.desired.inputs import kubelet_of
from kdeploy.desired.model import Container
from kdeploy.observe.node_room import read_room
from kdeploy.plan.reservations import NOTHING, describe_shortfall
from kdeploy.state.model import Reservation, Resources, State
from kdeploy.steps.context import Context
from kdeploy.support.errors import KdeployError
from kdeploy.support.quantity import MIB, parse_quantity

# Long enough for an API server or a kubelet that has just restarted.
_API_WAIT_SECONDS = 30


def fitted_to_pods(context: Context, node: str, spec: Container) -> Container:
    """Return the kubelet's container with a reservation that the node's pods fit beside, and record any cut.

    Call it once the node is cordoned. Only `up` raises a reservation, also one that an interrupted run recorded.
    """
    host_id = context.host_ids[node]
    record = next(record for record in context.state.nodes if record.host_id == host_id)
    # A node whose address has changed keeps its name, so its entry may have another.
    login = (record.login.address, record.login.port)
    entry = next((e for e in context.config.nodes if e.name == node or (e.address, e.port) == login), None)
    recorded, settings = record.reservation, kubelet_of(context.config, entry)
    if not recorded or reservations.is_set_by_user(settings):
        return spec
    # A retry of this step finds the record already cut, so the spec always follows the record.
    granted, present = recorded.granted, _reserved_on_host(context, node)
    if present is None or granted.capped_at(present) == granted:
        return kubelet.with_reservation(spec, granted)

    rooms: list[Resources] = []
    if context.writer.command == "up":
        try:
            context.control.wait(
                "the API to report the CPU and memory that the node's pods need",
                lambda: rooms.append(read_room(context.api, node, settings)),
                node,
                seconds=_API_WAIT_SECONDS,
            )
        except KdeployError as error:
            context.control.warn(
                f"the node's CPU and memory reservation is not raised until a later `kdeploy up`: {error.message}",
                node,
            )
    fitting = granted.capped_at(present.raised_to(rooms[0] if rooms else NOTHING))
    if fitting != granted:
        # Where the room is not known, the next `up` still has to offer the node what is free.
        cut = Reservation(full=recorded.full if rooms else fitting, granted=fitting)
        context.writer.update(lambda state: _with_reservation(state, host_id, cut))
        if rooms:
            context.control.warn(describe_shortfall(node, cut), node)
    return kubelet.with_reservation(spec, fitting)


def _reserved_on_host(context: Context, node: str) -> Resources | None:
    """Return what the kubelet that last worked reserves, or None if its configuration is damaged or missing."""
    previous, current = (
        f"{layout.directory(name)}/{kubelet.CONFIG_FILE}"
        for name in (layout.previous(layout.KUBELET), layout.KUBELET)
    )
    text = context.host(node).root.run(f"cat {previous} 2>/dev/null || cat {current} 2>/dev/null || true")
    with suppress(ValueError, AttributeError):
        amounts = json.loads(text).get(reservations.FIELD) or {}
        cpu, memory = (parse_quantity(amounts.get(name, 0)) for name in ("cpu", "memory"))
        return Resources(millicores=floor(cpu * 1000), memory_mib=floor(memory / MIB))
    return None


def _with_reservation(state: State, host_id: str, reservation: Reservation) -> State:
    return state.but(
        nodes=tuple(r.but(reservation=reservation) if r.host_id == host_id else r for r in state.nodes)
    )

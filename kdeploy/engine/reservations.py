"""Settles what each live node reserves. Only `up` and `plan` do this; other commands keep what the state records."""

from kdeploy.desired import layout, reservations
from kdeploy.desired.inputs import kubelet_of
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.session import Session
from kdeploy.observe.node_room import read_room
from kdeploy.plan.reservations import describe_shortfall, needs_room, next_reservation
from kdeploy.plan.scope import Scope
from kdeploy.state.model import Resources
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, some


def with_reservations(session: Session, observations: HostObservations, scope: Scope) -> HostObservations:
    """Return the observations with the reservations that this run will record.

    The API is asked only about nodes that reserve less than their full amount.
    """
    config, seen = session.config, observations.seen
    if any(record.is_critical and record.name not in seen for record in observations.staying):
        return observations  # no kubelet restarts while such a host is down
    records = {
        record.name: record
        for record in observations.staying
        if record.name in seen and record.name in observations.entries and scope.covers(record.name)
    }
    kubelets = {name: kubelet_of(config, observations.entries[name]) for name in records}
    full = {
        name: reservations.full_amount(record.roles, seen[name].facts, record.reservation)
        for name, record in records.items()
        if not reservations.is_set_by_user(kubelets[name])
    }

    def room_of(name: str) -> Resources:
        if not observations.running(layout.API_SERVER):
            raise KdeployError("no API server runs")
        return read_room(observations.clients.api, name, kubelets[name])

    short = [name for name in full if needs_room(records[name].reservation, full[name])]
    answers = dict(parallel.outcomes(room_of, short, config.concurrency))
    rooms = {name: answer for name, answer in answers.items() if isinstance(answer, Resources)}
    settled = {
        name: next_reservation(record.reservation, full[name], rooms.get(name)) if name in full else None
        for name, record in records.items()
    }
    for name in rooms:
        if (reservation := settled[name]) and reservation.granted != reservation.full:
            session.control.warn(describe_shortfall(name, reservation), name)
    if unknown := {name: answer for name, answer in answers.items() if isinstance(answer, KdeployError)}:
        session.control.warn(
            f"the CPU and memory reservations on {some(list(unknown))} are not raised until a later `kdeploy up` "
            f"can read what the pods request: {next(iter(unknown.values())).message}"
        )
    by_host_id = {records[name].host_id: value for name, value in settled.items()}
    return observations.with_records(lambda r: r.but(reservation=by_host_id.get(r.host_id, r.reservation)))

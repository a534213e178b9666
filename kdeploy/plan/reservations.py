"""Decides how much of its full reservation a node gets, so that none of its running pods has to go."""

from kdeploy.state.model import Reservation, Resources

NOTHING = Resources(millicores=0, memory_mib=0)
# Left unbooked, so that an add-on's rolling update can still start its new pod.
_HEADROOM = Resources(millicores=250, memory_mib=256)
# A partial amount is a multiple of this, so that a saved plan outlasts small changes in the pods' memory use.
_GRANULARITY = Resources(millicores=50, memory_mib=128)


def needs_room(recorded: Reservation | None, full: Resources) -> bool:
    """Whether the node reserves less than `full`, so that its pods have to be looked at."""
    return (recorded.granted if recorded else NOTHING).capped_at(full) != full


def next_reservation(
    recorded: Reservation | None, full: Resources, room: Resources | None
) -> Reservation | None:
    """Return a live node's reservation. `room` is the most that its pods allow, or None if that is not known.

    A node that falls short of a new full amount gets what is free, once. After that, CPU and memory each stay
    as they are until all of the rest fits. So pods that come and go do not restart the kubelet again and again.
    """
    before = recorded or Reservation(full=NOTHING, granted=NOTHING)
    offered, granted = before.full.capped_at(full), before.granted.capped_at(full)
    if room is None:
        return Reservation(full=offered, granted=granted) if recorded else None

    def amount(resource: str) -> int:
        wanted: int = getattr(full, resource)
        kept: int = getattr(granted, resource)
        step: int = getattr(_GRANULARITY, resource)
        free: int = getattr(room, resource) - getattr(_HEADROOM, resource)
        if free >= wanted:
            return wanted
        return kept if getattr(offered, resource) == wanted else max(kept, free // step * step)

    return Reservation(
        full=full, granted=Resources(millicores=amount("millicores"), memory_mib=amount("memory_mib"))
    )


def describe_shortfall(node: str, reservation: Reservation) -> str:
    """Say what a node reserves of its full amount, and how it gets the rest."""
    full, granted = reservation.full, reservation.granted
    return (
        f"its pods leave room to reserve only {granted.millicores}m of {full.millicores}m CPU and "
        f"{granted.memory_mib}Mi of {full.memory_mib}Mi memory for the system and Kubernetes; to reserve "
        f"the full amount, run `kdeploy drain {node}`, `kdeploy up` and `kdeploy uncordon {node}`"
    )

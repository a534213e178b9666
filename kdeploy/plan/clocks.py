"""Refuses to issue or save anything by a clock that is wrong."""

import statistics
from collections.abc import Collection, Mapping

from kdeploy.model.observed import HostSeen
from kdeploy.pki.certificates import BACKDATE
from kdeploy.state.model import State
from kdeploy.support.errors import RefusedError

# A certificate is valid from BACKDATE before it is made, so two clocks that each err by half of that still agree.
_TOLERANCE = BACKDATE.total_seconds() / 2
_SET_IT = (
    "Correct the clock that is wrong, and turn on time synchronization with `timedatectl set-ntp true`. "
    "Nothing was changed."
)


def common_offset(offsets: Collection[float]) -> float:
    """Return the median of the hosts' offsets from this machine's clock. In a tie, the nearer hosts are right."""
    return min(statistics.median_low(offsets), statistics.median_high(offsets), key=abs)


def check_own_clock(hosts: Collection[HostSeen]) -> None:
    """Refuse to go on if this machine's clock is far from those of most hosts."""
    if not (offsets := [host.clock_ahead for host in hosts]):
        return
    offset = common_offset(offsets)
    if abs(offset) > _TOLERANCE:
        message = f"this machine's clock is {_span(offset)} {'behind' if offset > 0 else 'ahead of'} the hosts' clocks"
        raise RefusedError(message, code="clock", remedy=_SET_IT)


def check_new_certificates(saved: State | None, planned: State, hosts: Mapping[str, HostSeen]) -> None:
    """Refuse new certificates if one of `hosts` would have to accept them, and would find them not yet valid."""
    late = [name for name, host in hosts.items() if host.clock_ahead < -_TOLERANCE and host.facts.identity]
    if not (late and saved):
        return
    known = {pair.cert for _, _, pair in saved.leaves()}
    owners = {owner for owner, _, pair in planned.leaves() if pair.cert not in known}
    critical = {record.name for record in planned.nodes if record.is_critical}
    # Workers verify only the control plane's certificates.
    for name in (name for name in late if owners & critical or (owners and name in critical)):
        raise RefusedError(
            f"its clock is {_span(hosts[name].clock_ahead)} behind, so it could reject the new certificates",
            code="clock",
            node=name,
            remedy=_SET_IT,
        )


def _span(seconds: float) -> str:
    hours = abs(seconds) / 3600
    return f"{hours / 24:.0f} days" if hours >= 48 else f"{hours:.1f} hours"

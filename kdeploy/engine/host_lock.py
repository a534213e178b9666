"""The lock on the etcd and control-plane hosts: a lease that its holder keeps renewing."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from shlex import quote

from kdeploy.clients.host import Host
from kdeploy.desired.layout import HOST_PATH, RUN_DIR
from kdeploy.model.events import Notice
from kdeploy.state.lock import Holder, locked
from kdeploy.steps.control import Control, StoppedError
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, RefusedError

EXPIRY = 45
_MARGIN = 5
_RENEW_EVERY = 10
_LOCK = f"{RUN_DIR}/lock"
# flock on the directory makes reading and writing the lease one step.
_GUARD = f"mkdir -p {RUN_DIR}; exec 9<{RUN_DIR}; flock 9\n"


@contextmanager
def host_lock(
    hosts: Sequence[Host], holder: Holder, timeout: float, control: Control, as_user: Collection[Host] = ()
) -> Iterator[None]:
    """Hosts are taken in one order, so that of two runs that start together, one gets them all."""
    lease = Lease(holder, control)
    control.check_lease, control.without_lock_on = lease.check, lease.without
    threading.Thread(target=lease.keep, daemon=True).start()
    try:
        deadline = time.monotonic() + timeout
        ordered = sorted(hosts, key=lambda host: host.ssh.host_key)
        owners = parallel.each(
            lambda host: None if host in as_user else control.retry(lambda: _user_id(host)), ordered
        )
        claims = list(zip(ordered, owners, strict=True))
        # Once the first is ours, the others are nearly always free.
        for group in (claims[:1], claims[1:]):
            has_all = len(group) > 1 and _acquire_together(group, holder, control)
            for host, owner in group:
                if not has_all:
                    _acquire(host, holder, owner, deadline, control)
                lease.add(host)
        yield
    finally:
        lease.released.set()
        parallel.attempt_each(lambda host: _release(host, holder), hosts)


class Lease:
    """Another run needs every host that answers, so the lock holds while any one has been renewed in time."""

    def __init__(self, holder: Holder, control: Control, clock: Callable[[], float] = time.time) -> None:
        """The wall clock, unlike the monotonic one, goes on while the machine sleeps."""
        self._holder, self._control, self._clock = holder, control, clock
        self._hosts: list[Host] = []
        self._renewed = 0.0
        self.released = threading.Event()

    def add(self, host: Host) -> None:
        self._renewed = self._clock()
        self._hosts.append(host)

    @contextmanager
    def without(self, host: Host) -> Iterator[None]:
        if host not in self._hosts:
            yield
            return
        self._hosts.remove(host)
        yield
        try:
            owner = self._control.retry(lambda: _user_id(host))
            _acquire(host, self._holder, owner, 0, self._control)
        except RefusedError as error:
            self._lose(f"{error.message} since the host came back", "Let that run finish.", host.name)
            raise StoppedError from error
        self.add(host)

    def check(self) -> None:
        if self._hosts and (silence := self._clock() - self._renewed) > EXPIRY - _MARGIN:
            message = (
                f"the lock lapsed after {silence:.0f} s in which this run was suspended, or reached no host"
            )
            self._lose(message, "Run the command again.")

    def keep(self) -> None:
        while not self.released.wait(_RENEW_EVERY):
            # One thread each: a host that has gone silent must not let the others' leases run out.
            for host in list(self._hosts):
                threading.Thread(target=self.renew, args=(host,), daemon=True).start()

    def renew(self, host: Host) -> None:
        """As the SSH user, who owns the file: the root shell may be busy for longer than the lease lasts."""
        self.check()
        if self._control.aborted.is_set():
            return
        # A file that is gone went with a reboot or a clean-up. An empty one has been released.
        script = (
            f"if grep -qsF {self._holder.run} {_LOCK}; then touch -c {_LOCK}; "
            f"elif [ -e {_LOCK} ]; then echo; cat {_LOCK}; fi"
        )
        asked = self._clock()
        with suppress(KdeployError):
            if not (reply := host.ssh.run("sh", stdin=script.encode(), timeout=EXPIRY).stdout.decode()):
                self._renewed = max(self._renewed, asked)
            elif other := _parse(reply.strip()):
                self._lose(f"{other} took the lock over", "Let that run finish.", host.name)
            else:
                self._lose("the lock was taken away", "Run the command again.", host.name)

    def _lose(self, cause: str, remedy: str, node: str | None = None) -> None:
        if not self.released.is_set():
            message = f"{cause}, so this run stopped"
            self._control.abort(KdeployError(message, code="lock_lost", node=node, remedy=remedy))


def clear(host: Host) -> Holder | str | None:
    """Takes the lock away from whoever has it, and says who that was."""
    return _parse(host.root.run(f"{_GUARD}cat {_LOCK} 2>/dev/null || true; : >{_LOCK}"))


def ssh_user_owns_lock(host: Host) -> bool:
    """An earlier run has left the lock's file to this SSH user, who then needs no root to take it."""
    return not host.ssh.run(f"test -r {RUN_DIR} -a -O {_LOCK}", timeout=host.timeout).status


def _user_id(host: Host) -> int:
    return int(host.ssh.run("id -u", timeout=host.timeout).stdout)


def _try(host: Host, holder: Holder, displaced: str, owner: int | None) -> str:
    """Returns the lock's content if another run has it. Without an `owner`, it first tries as the SSH user."""
    unless_held = (
        f"{_GUARD}if [ -s {_LOCK} ] && [ $(($(date +%s) - $(stat -c %Y {_LOCK}))) -lt {EXPIRY} ] "
        f"&& ! grep -qF -e {holder.run} -e {quote(displaced)} {_LOCK}; then cat {_LOCK}; exit; fi\n"
    )
    write = f"printf %s {quote(holder.model_dump_json())} >{_LOCK}"
    if owner is None:
        script = f"set -eu; PATH={HOST_PATH}\n{unless_held}{write}\n"
        if not (result := host.ssh.run("sh", stdin=script.encode(), timeout=host.timeout)).status:
            return result.stdout.decode(errors="replace")
        owner = _user_id(host)
    return host.root.run(f"{unless_held}chmod 755 {RUN_DIR}; rm -f {_LOCK}; {write}; chown {owner} {_LOCK}")


def _acquire_together(claims: Sequence[tuple[Host, int | None]], holder: Holder, control: Control) -> bool:
    """All or none: to wait for one while holding a later one could leave two runs waiting for each other."""

    def attempt(claim: tuple[Host, int | None]) -> str:
        return control.retry(partial(_try, claim[0], holder, holder.run, claim[1]))

    if is_refused := any(parallel.attempt_each(attempt, claims)):
        parallel.attempt_each(lambda claim: _release(claim[0], holder), claims)
    return not is_refused


def _acquire(host: Host, holder: Holder, owner: int | None, deadline: float, control: Control) -> None:
    displaced, announced = holder.run, False
    while True:
        if not (other := _parse(control.retry(partial(_try, host, holder, displaced, owner)))):
            return
        if isinstance(other, Holder) and displaced != other.run and holder.has_outlived(other):
            displaced = other.run
        elif time.monotonic() >= deadline:
            raise locked(other, host.name)
        else:
            if not announced:
                control.emit(Notice(f"waiting for the lock held by {other}"))
                announced = True
            time.sleep(0.5)


def _parse(text: str) -> Holder | str | None:
    try:
        return Holder.model_validate_json(text) if text else None
    except ValueError:
        return "another release of kdeploy"


def _release(host: Host, holder: Holder) -> None:
    script = f"if grep -qsF {holder.run} {_LOCK}; then : >{_LOCK}; fi"
    host.ssh.run("sh", stdin=script.encode(), timeout=5)

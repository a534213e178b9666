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
"""Seconds without a renewal after which another run may take the lock."""
_MARGIN = 5
_RENEW_EVERY = 10
_LOCK = f"{RUN_DIR}/lock"
# flock on the directory makes reading and writing the lease one step.
_FLOCK = f"mkdir -p {RUN_DIR}; exec 9<{RUN_DIR}; flock 9\n"


@contextmanager
def host_lock(
    hosts: Sequence[Host], holder: Holder, timeout: float, control: Control, as_user: Collection[Host] = ()
) -> Iterator[None]:
    """Hold the lock on every host, waiting up to `timeout` seconds for another run to release it.

    Hosts are locked in a fixed order, so that of two runs that start together, one gets them all. On the
    hosts in `as_user`, the SSH user owns the lock file, and no root shell is needed.
    """
    lease = Lease(holder, control)
    control.check_lease, control.without_lock_on = lease.check, lease.without
    threading.Thread(target=lease.keep_renewing, daemon=True).start()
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
    """Renews the lock in the background, and aborts the run once the lock is lost.

    Another run needs every host that answers, so the lock holds while any one host has been renewed in time.
    """

    def __init__(self, holder: Holder, control: Control, clock: Callable[[], float] = time.time) -> None:
        # The wall clock, unlike the monotonic one, goes on while the machine sleeps.
        self._holder, self._control, self._clock = holder, control, clock
        self._hosts: list[Host] = []
        self._renewed = 0.0
        self.released = threading.Event()

    def add(self, host: Host) -> None:
        """Start renewing the lock that was just taken on a host."""
        self._renewed = self._clock()
        self._hosts.append(host)

    @contextmanager
    def without(self, host: Host) -> Iterator[None]:
        """Stop renewing on a host while it reboots, which deletes the lock file. Then lock it again."""
        if host not in self._hosts:
            yield
            return
        self._hosts.remove(host)
        yield
        try:
            owner = self._control.retry(lambda: _user_id(host))
            _acquire(host, self._holder, owner, 0, self._control)
        except RefusedError as error:
            self._abort_run(f"{error.message} since the host came back", "Let that run finish.", host.name)
            raise StoppedError from error
        self.add(host)

    def check(self) -> None:
        """Abort the run if no renewal has succeeded for so long that the lock is about to expire."""
        if self._hosts and (silence := abs(self._clock() - self._renewed)) > EXPIRY - _MARGIN:
            message = (
                f"the cluster lock expired after {silence:.0f} s in which this run was suspended or "
                "could not reach any host"
            )
            self._abort_run(message, "Run the command again.")

    def keep_renewing(self) -> None:
        """Renew the lock on every host at intervals, until it is released."""
        while not self.released.wait(_RENEW_EVERY):
            # One thread each: a host that has gone silent must not let the others' leases run out.
            for host in list(self._hosts):
                threading.Thread(target=self.renew, args=(host,), daemon=True).start()

    def renew(self, host: Host) -> None:
        """Renew the lock on one host, or abort the run if the lock there is no longer ours.

        This runs as the SSH user, who owns the file: the root shell may be busy for longer than the lease
        lasts.
        """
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
            elif other := _parse_holder(reply.strip()):
                self._abort_run(f"{other} took over the cluster lock", "Let that run finish.", host.name)
            else:
                self._abort_run(
                    "the cluster lock was released by someone else", "Run the command again.", host.name
                )

    def _abort_run(self, cause: str, remedy: str, node: str | None = None) -> None:
        if not self.released.is_set():
            message = f"{cause}, so this run stopped"
            self._control.abort(KdeployError(message, code="lock_lost", node=node, remedy=remedy))


def clear(host: Host) -> Holder | str | None:
    """Release a host's lock, whoever holds it, and return who that was."""
    return _parse_holder(host.root.run(f"{_FLOCK}cat {_LOCK} 2>/dev/null || true; : >{_LOCK}"))


def ssh_user_owns_lock(host: Host) -> bool:
    """Whether an earlier run left the lock file to this SSH user, who can then lock without root."""
    return not host.ssh.run(f"test -r {RUN_DIR} -a -O {_LOCK}", timeout=host.timeout).status


def _user_id(host: Host) -> int:
    return int(host.ssh.run("id -u", timeout=host.timeout).stdout)


def _try_lock(host: Host, holder: Holder, displaced: str, owner: int | None) -> str:
    """Take the lock if it is free, expired or held by the run `displaced`. Otherwise return its content.

    `owner` is the SSH user's ID, who is given the file. If it is None, the user probably owns the file
    already, so the first attempt is made without root.
    """
    # The age's sign is dropped, or a lock would outlast its holder by as much as the clock was set back.
    unless_held = (
        f"{_FLOCK}if [ -s {_LOCK} ] && age=$(($(date +%s) - $(stat -c %Y {_LOCK}))) && [ ${{age#-}} -lt {EXPIRY} ] "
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
    """Lock all the hosts in parallel, or none, and return whether that worked.

    Waiting for one host while holding a later one could leave two runs waiting for each other.
    """

    def attempt(claim: tuple[Host, int | None]) -> str:
        return control.retry(partial(_try_lock, claim[0], holder, holder.run, claim[1]))

    if is_refused := any(parallel.attempt_each(attempt, claims)):
        parallel.attempt_each(lambda claim: _release(claim[0], holder), claims)
    return not is_refused


def _acquire(host: Host, holder: Holder, owner: int | None, deadline: float, control: Control) -> None:
    """Lock one host, waiting until the deadline. Take over at once from a local run that has ended."""
    displaced, announced = holder.run, False
    while True:
        if not (other := _parse_holder(control.retry(partial(_try_lock, host, holder, displaced, owner)))):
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


def _parse_holder(text: str) -> Holder | str | None:
    """Return the holder that a lock file names, or None if the lock is free."""
    try:
        return Holder.model_validate_json(text) if text else None
    except ValueError:
        return "another version of kdeploy"


def _release(host: Host, holder: Holder) -> None:
    script = f"if grep -qsF {holder.run} {_LOCK}; then : >{_LOCK}; fi"
    host.ssh.run("sh", stdin=script.encode(), timeout=5)

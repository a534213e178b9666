"""The lock on the etcd and control-plane hosts: a lease that its holder keeps renewing."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from shlex import quote

from kdeploy import parallel
from kdeploy.clients.host import Host
from kdeploy.desired.layout import RUN_DIR
from kdeploy.errors import KdeployError
from kdeploy.events import Notice
from kdeploy.runner.control import Control
from kdeploy.state.lock import Holder, locked

EXPIRY = 45
_RENEW_EVERY = 10
_LOCK = f"{RUN_DIR}/lock"
# flock on the directory makes reading and writing the lease one step.
_GUARD = f"mkdir -p {RUN_DIR}; exec 9<{RUN_DIR}; flock 9\n"


@contextmanager
def host_lock(hosts: Sequence[Host], holder: Holder, timeout: float, control: Control) -> Iterator[None]:
    """Hosts are taken in one order, so that of two runs that start together, one gets them all."""
    held: list[Host] = []
    released = threading.Event()
    threading.Thread(target=_renew, args=(held, holder, released, control), daemon=True).start()
    try:
        deadline = time.monotonic() + timeout
        ordered = sorted(hosts, key=lambda host: host.ssh.host_key)
        owners = parallel.each(lambda host: control.retry(lambda: _user_id(host)), ordered)
        for host, owner in zip(ordered, owners, strict=True):
            _acquire(host, holder, owner, deadline, control)
            held.append(host)
        yield
    finally:
        released.set()
        parallel.attempt_each(lambda host: _release(host, holder), hosts)


def clear(host: Host) -> Holder | str | None:
    """Takes the lock away from whoever has it, and says who that was."""
    return _parse(host.root.run(f"{_GUARD}cat {_LOCK} 2>/dev/null || true; rm -f {_LOCK}"))


def _user_id(host: Host) -> int:
    return int(host.ssh.run("id -u", timeout=host.timeout).stdout)


def _acquire(host: Host, holder: Holder, owner: int, deadline: float, control: Control) -> None:
    displaced, announced = holder.run, False
    while True:
        script = (
            f"{_GUARD}if [ -s {_LOCK} ] && [ $(($(date +%s) - $(stat -c %Y {_LOCK}))) -lt {EXPIRY} ] "
            f"&& ! grep -qF -e {holder.run} -e {quote(displaced)} {_LOCK}; then cat {_LOCK}; exit; fi\n"
            f"rm -f {_LOCK}; printf %s {quote(holder.model_dump_json())} >{_LOCK}; chown {owner} {_LOCK}"
        )
        if not (other := _parse(control.retry(partial(host.root.run, script)))):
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


def _renew(held: list[Host], holder: Holder, released: threading.Event, control: Control) -> None:
    """As the SSH user, who owns the file: the root shell may be busy for longer than the lease lasts."""
    script = f"if grep -qsF {holder.run} {_LOCK}; then touch -c {_LOCK}; else cat {_LOCK} 2>/dev/null; fi"

    def renew(host: Host) -> None:
        with suppress(KdeployError):
            other = _parse(host.ssh.run("sh", stdin=script.encode(), timeout=_RENEW_EVERY).stdout.decode())
            if other and not released.is_set():
                message = f"{other} took the lock over, so this run stopped"
                control.abort(
                    KdeployError(message, code="lock_lost", node=host.name, remedy="Let that run finish.")
                )

    while not released.wait(_RENEW_EVERY):
        # One thread each: a host that has gone silent must not let the others' leases run out.
        for host in list(held):
            threading.Thread(target=renew, args=(host,), daemon=True).start()


def _release(host: Host, holder: Holder) -> None:
    script = f"if grep -qsF {holder.run} {_LOCK}; then : >{_LOCK}; fi"
    host.ssh.run("sh", stdin=script.encode(), timeout=5)

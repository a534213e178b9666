"""Takes hosts in as they come: waits for them, and prepares them. Start at `make_ready`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, replace

from kdeploy.config import Node
from kdeploy.engine.execution import StepLog
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.session import Session, reading
from kdeploy.features.hosts.arrivals import Arrivals
from kdeploy.features.hosts.repair_run import RepairRun
from kdeploy.features.hosts.repairs import Choices, Repair, firewall_repairs, repairs, repairs_before_up
from kdeploy.model.results import Result
from kdeploy.observe.preflight.subject import Subject
from kdeploy.state.lock import local_lock
from kdeploy.support.errors import KdeployError, combine

Guard = Callable[[Session, Collection[Subject]], None]
"""Is called with the hosts that were read, before anything is installed on them. It may refuse the command."""


@dataclass(frozen=True)
class Readiness:
    """What a command does about hosts that are not ready. By default it does nothing."""

    wait: float = 0
    """The seconds that all hosts together have to finish starting."""
    prepare: Choices | None = None

    @property
    def is_wanted(self) -> bool:
        return bool(self.wait or self.prepare)


def make_ready(
    options: RunOptions, names: Collection[str], readiness: Readiness, command: str
) -> tuple[RunOptions, Result]:
    """Wait for all of the named entries' hosts and prepare them, or raise the error of each that fails.

    Return the steps, and the options to go on with, which hold those hosts to the SSH keys that they showed.
    Call it before taking the locks. It runs no preflight check: the change that follows does.
    """
    if not (readiness.is_wanted and names):
        return options, Result()
    entries = [entry for entry in options.config.nodes if entry.name in names]
    with StepLog() as log, reading(options, command) as session:
        session.check_intent()
        others = [e for e in options.config.nodes if e.name not in names and session.pool.record_of(e)]
        with taking_in(options, session, entries, readiness, log) as intake:
            intake.neighbours = others
            intake.admit(required=names, all_or_none=True)
            intake.require_all()
            return intake.options, log.add(Result())


@contextmanager
def taking_in(
    options: RunOptions, session: Session, entries: Sequence[Node], readiness: Readiness, log: StepLog
) -> Iterator["Intake"]:
    """Start to wait for the entries' hosts. The steps that prepare them go to `log`."""
    with Arrivals(session, entries, readiness.wait) as arrivals:
        yield Intake(options, session, arrivals, readiness.prepare, log)


class Intake:
    """Which hosts of a command are ready, which are still to come, and which have failed."""

    def __init__(
        self, options: RunOptions, session: Session, arrivals: Arrivals, choices: Choices | None, log: StepLog
    ) -> None:
        self.ready: dict[str, Node] = {}
        self.failures: dict[str, KdeployError] = {}
        self.commands: dict[str, list[str]] = {}
        """What has run as root on each host."""
        self.neighbours: Sequence[Node] = ()
        """Further nodes, whose firewalls have to admit new hosts."""
        self.guard: Guard = lambda *_: None
        self.dry_run = False
        self._options, self._session, self._arrivals = options, session, arrivals
        self._choices, self._log = choices, log
        self._host_keys: dict[str, str] = {}

    @property
    def expects_more(self) -> bool:
        return bool(self._arrivals.pending)

    @property
    def options(self) -> RunOptions:
        """The options for work on the hosts that are ready. It leaves out the others."""
        absent = self._arrivals.pending | {name: copy(error) for name, error in self.failures.items()}
        host_keys = {**self._options.host_keys, **self._host_keys, **self._arrivals.host_keys}
        return replace(self._options, absent=absent, host_keys=host_keys)

    def admit(self, required: Collection[str] = (), *, all_or_none: bool = False) -> list[Node]:
        """Wait for more hosts, prepare them, and return them. The list is empty only if no more will come.

        It returns once each of `required` is ready or has failed. With `all_or_none`, such a failure is raised.
        """
        admitted: list[Node] = []
        while (pending := self._arrivals.pending) and (not admitted or pending.keys() & required):
            arrived, failed = self._arrivals.take(required)
            self.failures |= failed
            self._require(required if all_or_none else ())
            if arrived and self._choices:
                arrived = self._prepare(arrived, self._choices, required if all_or_none else ())
                self._require(required if all_or_none else ())
            admitted += arrived
            self.ready |= {entry.name: entry for entry in arrived}
        return admitted

    def wait_again_if_rebooted(self, name: str) -> bool:
        """Take back a host that was ready, if it has rebooted and there is time left. Return whether it was."""
        if rebooted := bool(self._arrivals.watch_again_if_rebooted([name])):
            del self.ready[name]
        return rebooted

    def give_up(self, name: str, error: KdeployError) -> None:
        """Leave a host that was ready out of all further work."""
        del self.ready[name]
        self.failures[name] = error

    def require_all(self, result: Result | None = None) -> None:
        """Raise one error that names every host that has failed, if any has."""
        if self.failures:
            raise replace(result or Result(), failed_nodes=tuple(sorted(self.failures))).failing(
                combine([copy(error) for error in self.failures.values()])
            )

    def _require(self, names: Collection[str]) -> None:
        if first := {name: error for name, error in self.failures.items() if name in names}:
            self.failures = first | self.failures
            self.require_all()

    def _prepare(self, arrived: Sequence[Node], choices: Choices, required: Collection[str]) -> list[Node]:
        """Prepare the hosts, and return those that are then ready. None is touched if one of `required` is silent."""
        names = {entry.name for entry in arrived}
        # A session of its own logs in anew, and the next one again: a new group counts from the next login.
        with reading(
            self.options, self._session.command, damaged_ok=not self._session.store.state
        ) as session:
            run = self._plan_repairs(session, arrived, choices)
            if self.dry_run:
                self._log.add(Result(run.plan().reports))
            elif run.repairs and not run.errors.keys() & required:
                self._run_repairs(run)
            self._host_keys |= {n: key for n, s in run.subjects.items() if (key := _key_shown(session, s))}
        self.commands |= run.commands
        rebooted = self._arrivals.watch_again_if_rebooted(names & {*run.repairs, *run.errors})
        for name in [name for name in run.errors if name not in rebooted]:
            self.ready.pop(name, None)
            self.failures[name] = run.errors[name]
        return [entry for entry in arrived if entry.name not in (*rebooted, *run.errors)]

    def _plan_repairs(self, session: Session, arrived: Sequence[Node], choices: Choices) -> RepairRun:
        names = {entry.name for entry in arrived}
        earlier = [*self.ready.values(), *self.neighbours] if choices.open_firewall else []
        to_read = {entry.name: entry for entry in (*arrived, *earlier)}
        peers = [e for e in session.config.nodes if choices.open_firewall and e.name not in to_read]
        run = RepairRun(session)
        run.read(list(to_read.values()), peers)
        # A node that is down has no firewall to open, and is not this command's business.
        run.errors = {name: error for name, error in run.errors.items() if name in names}
        has_newcomers = not all(_is_node(session, s) for name, s in run.subjects.items() if name in names)

        def repairs_of(subject: Subject) -> list[Repair]:
            opening = firewall_repairs(subject, choices) if has_newcomers else []
            if subject.node.name not in names:
                return opening
            if session.command != "prepare" and _is_node(session, subject):
                return repairs_before_up(subject, choices) + opening
            return repairs(subject, choices)

        run.choose(repairs_of)
        return run

    def _run_repairs(self, run: RepairRun) -> None:
        session = run.session
        lock = local_lock(session.files.state, session.command, session.lock_timeout)
        # `prepare` may run beside any command. The others would be refused after they had installed Docker.
        with nullcontext() if session.command == "prepare" else lock:
            self.guard(session, run.subjects.values())
            self._log.add(Result(run.run()))


def _is_node(session: Session, subject: Subject) -> bool:
    """Whether the host runs a node, be it one of RKE's that has yet to convert."""
    state = session.store.state
    return subject.host.is_ours or bool(
        state and state.is_converting and session.pool.record_of(subject.node)
    )


def _key_shown(session: Session, subject: Subject) -> str | None:
    return session.pool.host(subject.node).ssh.key_to_pin

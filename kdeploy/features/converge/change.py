"""An ordinary plan, from observing to a usable cluster. Every feature that changes a cluster ends in one."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from kdeploy.catalogue import resolve
from kdeploy.config import ClusterConfig
from kdeploy.desired import revocations
from kdeploy.desired.components import api_server
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.model import Container
from kdeploy.engine import missing_values, revisions
from kdeploy.engine.chart_rendering import with_renderings
from kdeploy.engine.execution import context_for, run_plan
from kdeploy.engine.graph_run import Outcome
from kdeploy.engine.host_observations import HostObservations
from kdeploy.engine.plan_input import gather_plan_input
from kdeploy.engine.session import Session
from kdeploy.features.converge import typo_guard, usable, volumes
from kdeploy.features.converge.kubeconfig import ClusterAccess, refresh_kubeconfig
from kdeploy.features.takeover import takeover
from kdeploy.model.events import Notice
from kdeploy.model.results import Result, Status, StepReport
from kdeploy.plan import actions, planner
from kdeploy.plan.chart_values import lost_in_takeover
from kdeploy.plan.charts import InstallChart
from kdeploy.plan.graph import Plan
from kdeploy.plan.inputs import PlanInput
from kdeploy.plan.scope import EVERYTHING, Scope
from kdeploy.state import history
from kdeploy.state.model import Intent, State
from kdeploy.steps import flag_trial
from kdeploy.steps.context import Context, DrainOptions
from kdeploy.steps.control import StoppedError
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, combine, counted, some
from kdeploy.support.redaction import Redactor


@dataclass(frozen=True)
class Change:
    """A plan, with what it was made from."""

    session: Session
    observations: HostObservations
    plan_input: PlanInput
    plan: Plan

    @classmethod
    def of(
        cls,
        session: Session,
        observations: HostObservations,
        plan_input: PlanInput,
        *,
        with_helm: bool = True,
    ) -> "Change":
        """Make the plan. Without Helm, it cannot say what an upgrade does to a release's objects."""
        if with_helm:
            plan_input = with_renderings(session, observations, plan_input)
        if plan_input.state.rke:
            return cls(session, observations, plan_input, takeover.plan(session, observations, plan_input))
        return cls(
            session,
            observations,
            plan_input,
            planner.plan(plan_input.desired, plan_input.observed, plan_input.scope),
        )

    @property
    def held_back(self) -> str:
        return f"held back: {some(self.plan.held)}"

    @property
    def absent(self) -> dict[str, KdeployError]:
        """The nodes within the scope that did not answer."""
        return {
            name: error
            for name, error in self.observations.absent.items()
            if self.plan_input.scope.covers(name)
        }

    @cached_property
    def stranded_volumes(self) -> list[str]:
        """The claims that lose their volumes. Raises an error if the API answered before, and now does not."""
        if not self.plan_input.observed.api:
            return []
        return self.session.control.retry(
            partial(volumes.stranded, self.observations, self.observations.membership.leaving)
        )

    @property
    def lost_values(self) -> dict[str, list[str]]:
        """The keys that each release loses which the run takes over, by namespace and name."""
        installs = (step.action.change for step in self.plan.steps if isinstance(step.action, InstallChart))
        return {"/".join(i.place): keys for i in installs if (keys := lost_in_takeover(i.release, i.seen))}

    @property
    def _left(self) -> tuple[StepReport, ...]:
        return tuple(step.report() for step in self.plan.left)

    def preview(self) -> Result:
        """Return the steps without running them, and give the warnings that a run would."""
        self._warn()
        if not self.plan_input.observed.api and any(record.joined for record in self.plan_input.state.nodes):
            self.session.control.warn(
                "the API is down, so this plan shows Nodes, add-ons and Helm releases as new, even if they exist"
            )
        return Result(self.plan.reports, tuple(self.absent), left=self._left)

    def refuse_unintended(self) -> None:
        """Refuse a deletion that a typo explains, or a restart that needs a value which this machine lacks."""
        if applied := self.observations.applied:
            missing_values.require_values(applied, missing_values.parts_written_by(self.plan))
        else:
            typo_guard.check(self.session.config, self.session.warnings, self.plan_input, self.plan)

    def apply(self, drain: DrainOptions | None = None) -> Result:
        """Run the steps, then wait until the cluster is usable."""
        self.refuse_unintended()
        if self.observations.revision:
            revisions.keep_secrets(self.session, self.observations.state)
        self._warn()
        context, absent = context_for(self.session, self.observations, drain), self.observations.absent
        flag_trial.try_restarts(context, self._replacements())
        outcome = run_plan(context, self.plan, takeover.PERFORMERS, before_change=context.writer.note_change)
        result, errors = Result(outcome.steps, left=self._left), list(outcome.errors)
        try:
            if not context.control.stopping.is_set():
                failed = {error.node for error in errors if error.node}
                recording = parallel.started(partial(self._end_work_on_hosts, context, outcome))
                try:
                    result = replace(
                        result, pending=usable.wait(context, self.plan_input, self.plan, failed, absent)
                    )
                except KdeployError:
                    recording.result()
                    raise
                recording.result()
        except KdeployError as error:
            errors.insert(0, error)
        except StoppedError:
            errors += filter(None, [context.control.abort_cause])
        if context.control.aborted.is_set():
            raise result.failing(combine(errors))
        failed_nodes = tuple(sorted({*self.absent, *(error.node for error in errors if error.node)}))
        result = replace(result, failed_nodes=failed_nodes, kubeconfig=self._write_kubeconfig(bool(errors)))
        if errors:
            raise result.failing(combine(errors))
        return result

    def with_progress(self, state: State, outcome: Outcome) -> State:
        """Return the state with the nodes that have joined, and with those that now run all of the revision."""
        reports = zip(self.plan.steps, outcome.steps, strict=True)
        done = {step for step, report in reports if report.status is Status.DONE}
        started = {step.node for step in done if _joins_node(step.action)}
        state = state.but(nodes=tuple(r.but(joined=True) if r.name in started else r for r in state.nodes))
        if not self.observations.revision or self.plan.held:
            return state
        undone = [step for step in (*self.plan.steps, *self.plan.left) if step not in done]
        covered = set(filter(self.plan_input.scope.covers, self.plan_input.specs)) - {
            step.node for step in undone
        }
        finished = not (undone or self.observations.outside)
        return history.with_progress(state, self.observations.revision, covered, finished=finished)

    def end_intent(self, then: Callable[[Intent | None], Intent | None] = lambda _: None) -> None:
        """Record that the operation has finished. `then` gives the one that is unfinished afterwards."""
        writer = context_for(self.session, self.observations).writer
        writer.update(lambda state: state.but(intent=then(state.intent)))

    def _end_work_on_hosts(self, context: Context, outcome: Outcome) -> None:
        """Record how far the run has come, while the wait for a usable cluster goes on."""
        if self.with_progress(context.state, outcome) != context.state:
            context.writer.update(lambda state: self.with_progress(state, outcome))
        if self.session.command == "up":  # no other plan follows
            self.session.pool.dismiss_helpers()

    def _replacements(self) -> Iterator[tuple[str, Container]]:
        for step in self.plan.steps:
            if step.node and step.action:
                yield from ((step.node, container) for container in step.action.replacements)

    def _write_kubeconfig(self, has_failed: bool) -> Path | None:
        """Write the kubeconfig, unless the run has failed and no API server has ever worked."""
        session, clients, state = self.session, self.observations.clients, self.session.store.state

        just_checked = () if has_failed or self.plan.left else self.plan_input.specs

        def is_healthy(node: str) -> bool:
            return node in just_checked or (
                node in clients.hosts and clients.is_healthy(node, api_server.PROBE)
            )

        if state and (
            not has_failed or any(r.joined for r in state.nodes) or any(map(is_healthy, clients.api_nodes))
        ):
            return refresh_kubeconfig(session, ClusterAccess.of(session.config, state, is_healthy))
        return None

    def _warn(self) -> None:
        """Warn of all that the plan leaves undone, and of what it will cost."""
        observations, warn, bundle = (
            self.observations,
            self.session.control.warn,
            self.plan_input.desired.bundle,
        )
        for name, error in observations.absent.items():
            warn(f"left as it is: {error.message}", name)
        if observations.unlisted and not self.plan_input.scope.membership_only:
            names = ", ".join(observations.unlisted)
            warn(
                f"{names}: not removed yet, because a new node in cluster.yml does not answer and may be the same host"
            )
        if outside := observations.outside:
            count = counted(len(outside), "worker")
            self.session.control.emit(
                Notice(f"skipped {count} outside the limit; run `up` without --limit to check every node")
            )
        if self.stranded_volumes:
            warn(
                "these PersistentVolumeClaims lose their volumes (the files stay on the host): "
                f"{', '.join(self.stranded_volumes)}"
            )
        if self.plan.held:
            warn(self.held_back)
        for name, keys in self.lost_values.items():
            warn(
                f"taking over the Helm release {name} drops these values, which cluster.yml does not "
                f"set: {', '.join(keys)}"
            )
        for message in _lasting_edits(self.plan_input):
            warn(message)
        left: dict[tuple[str, str], list[str]] = defaultdict(list)
        for step in self._left:
            left[step.action, step.reason] += filter(None, [step.node])
        for (action, reason), nodes in left.items():
            warn(f"left for a full `up`: {action}{f' on {some(nodes)}' if nodes else ''} ({reason})")
        pulls = (step.action for step in self.plan.steps if isinstance(step.action, actions.PullImages))
        if bundle and (pulled := sorted({reference for pull in pulls for reference in pull.references})):
            warn(f"these images are not in {bundle.path} and will be pulled: {', '.join(pulled)}")
        for leftover in observations.state.leftovers:
            warn(leftover.advice)
        if namesakes := _namesakes_that_can_read(self.session.config, self.plan_input):
            warn(
                f"the old host of {some(namesakes)} was never cleaned, and would run the new node's pods if it "
                "boots: keep it powered off until it is reinstalled, or see docs/reference/security.md"
            )


def change_for(
    session: Session,
    observations: HostObservations,
    scope: Scope = EVERYTHING,
    *,
    with_addons: bool = True,
    with_helm: bool = True,
) -> Change:
    """Plan an ordinary change for these observations."""
    plan_input = gather_plan_input(session, observations, scope, with_addons=with_addons)
    return Change.of(session, observations, plan_input, with_helm=with_helm)


def warn_of_left_addons(session: Session, observations: HostObservations, *, with_charts: bool) -> None:
    """Say so if a command leaves the add-ons alone, because it cannot tell what was applied."""
    if observations.applied and not observations.applied.sources(with_charts=with_charts):
        session.control.warn(
            f"add-ons{' and charts' if with_charts else ''} are left as they are, because a manifest, a chart or "
            "one of their secrets is missing or has changed since it was applied; run `kdeploy up` afterwards"
        )


def _namesakes_that_can_read(config: ClusterConfig, plan_input: PlanInput) -> list[str]:
    """Name the nodes that join under an unclean host's name, in a cluster whose API cannot shut that host out."""
    state = plan_input.state
    if revocations.can_deny_reads(resolve(state.kubernetes_version), config):
        return []
    return sorted(
        {r.name for r in plan_input.membership.staying if not r.joined} & set(state.shut_out_hosts.values())
    )


def _lasting_edits(plan_input: PlanInput) -> Iterator[str]:
    """Describe each edit of a release's object that cannot be undone."""
    live = plan_input.observed.api.releases if plan_input.observed.api else {}
    for release in plan_input.desired.charts or ():
        for ref, drift in live[release.place].drift.items() if release.place in live else ():
            if drift.obstacle:
                cause = Redactor(release.secrets)(drift.obstacle)
                yield f"{ref} of the release {release.name} was edited, and cannot be restored: {cause}"


def _joins_node(action: actions.Action | None) -> bool:
    return isinstance(action, actions.StartsContainer) and COMPONENTS[action.container.name].runs_pods

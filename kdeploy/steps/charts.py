"""Steps that check, install and remove Helm releases."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from kdeploy.clients import helm, helm_records
from kdeploy.desired import layout
from kdeploy.desired.objects import kinds
from kdeploy.desired.objects.parsing import parse
from kdeploy.model.charts import LABEL, HelmRelease, Place
from kdeploy.model.observed import Json
from kdeploy.observe import serving
from kdeploy.pki.kubeconfig import kubeconfig, server_url
from kdeploy.plan.charts import CheckCharts, InstallChart, RemoveChart, RunsHelm
from kdeploy.steps import containers, readiness
from kdeploy.steps.context import Context
from kdeploy.support.errors import InputError, KdeployError
from kdeploy.support.redaction import Redactor

_POLL_SECONDS = 5.0
_HELM_FAILED = "host_command"
_WORKING_STATUSES = ("deployed", "superseded")


def check_charts(context: Context, node: str, action: CheckCharts) -> None:
    """Render each chart with Helm, and raise InputError for one that fails.

    A chart may ask what the API serves, so it is told what that will be when its turn comes.
    """
    host, served = context.host(node), [*action.api_versions, *_served_api_versions(context)]
    _wait_for_earlier_helm(context)
    for release in action.releases:
        words, files = helm.rendering(release, action.kubernetes_version, served), helm.files_for(release)
        try:
            rendered = helm.run(host, action.image, words, files, host.timeout, release.secrets)
        except KdeployError as error:
            if error.code != _HELM_FAILED:
                raise
            raise InputError(
                f"the chart of {release.name}: {_helm_error(error)}",
                code="bad_chart",
                remedy="Correct the chart or its values. Nothing was changed.",
            ) from None
        with suppress(InputError):  # Helm is the judge of its own output
            served += kinds.defined_by(parse(rendered, release.name, as_rendered=True))


def install_chart(context: Context, node: str, action: InstallChart) -> None:
    """Install or upgrade a release. If that fails, roll an upgrade back, or uninstall a first install."""
    release = action.release
    readiness.wait_addons(context, (), action.addons, whole=True)
    _wait_for_earlier_helm(context)
    has_worked = _recover_interrupted_release(context, node, action, release.place)
    words = ["upgrade", "--install", *helm.arguments_for(release), "--create-namespace", "--reset-values"]
    words += ["--wait", f"--timeout={release.timeout:.0f}s", f"--labels={LABEL}={release.package.digest}"]
    # On a first install, that flag would delete the volumes that an earlier release has left.
    words += ["--rollback-on-failure", "--force-conflicts"] if has_worked else []
    try:
        with _recording_unready_pods(context, release.place) as pod_problems:
            _run_helm(context, node, action, words, release)
    except KdeployError as error:
        if error.code != _HELM_FAILED:
            raise
        if not has_worked:
            _uninstall(context, node, action, release.place)
        evidence = Redactor(release.secrets)("".join(pod_problems))
        raise KdeployError(
            f"{_helm_error(error)}{evidence}\n{_describe_outcome(context, release.place, has_worked)}",
            code="chart_failed",
            remedy="Correct the chart or its values. If it is only slow, raise its `timeout`.",
        ) from None


def remove_chart(context: Context, node: str, action: RemoveChart) -> None:
    """Uninstall a release that is no longer listed."""
    _wait_for_earlier_helm(context)
    _uninstall(context, node, action, action.place)


@contextmanager
def _recording_unready_pods(context: Context, place: Place) -> Iterator[list[str]]:
    """Record why a release's pods are not ready while the block runs, as Helm's rollback deletes them."""
    last: list[str] = []
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_POLL_SECONDS):
            with suppress(KdeployError):
                if lines := serving.explain_release(context.api, place):
                    last[:] = [lines]

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield last
    finally:
        ended.set()


def _recover_interrupted_release(context: Context, node: str, action: RunsHelm, place: Place) -> bool:
    """Clean up a release whose host died while Helm ran. Return whether it has a revision that worked."""
    statuses = [revision["labels"] for revision in _history(context, place)]
    worked = [labels["version"] for labels in statuses if labels["status"] in _WORKING_STATUSES]
    if statuses and (not worked or statuses[-1]["status"].startswith("uninstall")):
        _uninstall(context, node, action, place)
        return False
    if statuses and statuses[-1]["status"].startswith("pending"):
        _run_helm(context, node, action, ["rollback", place[1], worked[-1], f"--namespace={place[0]}"])
    return bool(worked)


def _uninstall(context: Context, node: str, action: RunsHelm, place: Place) -> None:
    """Uninstall a release, if it exists, and keep its volumes and CRDs."""
    for revision in _history(context, place)[-1:]:
        context.control.retry(partial(helm_records.disown_data, context.api, revision))
        timeout = f"--timeout={context.config.timeouts.addons:.0f}s"
        _run_helm(
            context, node, action, ["uninstall", place[1], f"--namespace={place[0]}", "--wait", timeout]
        )


def _describe_outcome(context: Context, place: Place, has_worked: bool) -> str:
    """Return the sentence that says what became of a release after a failure."""
    if not has_worked:
        return "What it had made is removed, but for volumes and CRDs."
    status = next((revision["labels"]["status"] for revision in _history(context, place)[-1:]), "gone")
    return "The previous revision is in place." if status == "deployed" else f"The release is now {status}."


def _history(context: Context, place: Place) -> list[Json]:
    """Return a release's revisions, oldest first."""
    return context.control.obtain(
        "the API to list its revisions", partial(helm_records.history, context.api, place)
    )


def _run_helm(
    context: Context, node: str, action: RunsHelm, words: list[str], release: HelmRelease | None = None
) -> None:
    """Run a Helm command on a node, as the cluster's administrator."""
    state, servers = context.state, {"local": server_url("127.0.0.1", layout.API_PORT)}
    login = kubeconfig(servers, "local", state.trusted("cluster"), "admin", state.certificates["admin"])
    files = {"kubeconfig": login.encode(), **(helm.files_for(release) if release else {})}
    # Hooks, the release and its rollback each have the whole timeout.
    deadline_seconds = (
        4 * (release.timeout if release else context.config.timeouts.addons) + context.host(node).timeout
    )
    helm.run(
        context.host(node), action.image, words, files, deadline_seconds, release.secrets if release else ()
    )


def _wait_for_earlier_helm(context: Context) -> None:
    """Wait until no Helm container of an interrupted run is left."""

    def check() -> str | None:
        busy = (
            node
            for node in context.clients.api_nodes
            if containers.inspect(context.host(node), helm.CONTAINER)
        )
        return next((f"it still runs on {node}" for node in busy), None)

    context.control.wait("an earlier run's Helm to end", check, limit="addons")


def _served_api_versions(context: Context) -> list[str]:
    """List the API versions and kinds that are served. It is empty before the first API server has started."""
    served: list[str] = []
    with suppress(KdeployError):
        for group in (context.api.get("/apis") or {}).get("groups", ()):
            served += [version["groupVersion"] for version in group["versions"]]
        for version in [version for version in served if ".k8s.io/" not in version or "gateway" in version]:
            with suppress(KdeployError):
                resources = (context.api.get(f"/apis/{version}") or {}).get("resources", ())
                served += dict.fromkeys(f"{version}/{entry['kind']}" for entry in resources)
    return served


def _helm_error(error: KdeployError) -> str:
    """Return Helm's own error message, without the output before it."""
    lines = [line for line in error.message.splitlines() if line.strip() and "--debug flag" not in line]
    start = next((index for index, line in enumerate(lines) if line.startswith("Error: ")), 0)
    return "\n".join(lines[start:]).removeprefix("Error: ")

"""Runs Helm on a host, in a container that sees one chart, its values and a kubeconfig."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from shlex import join

from kdeploy.clients import transfer
from kdeploy.clients.host import Host
from kdeploy.desired import layout
from kdeploy.desired.objects import chart_files
from kdeploy.model.charts import LABEL, HelmRelease, Place, ReleaseSeen
from kdeploy.pki.kubeconfig import kubeconfig, server_url
from kdeploy.state.model import State
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.redaction import Redactor
from kdeploy.support.tar_stream import Archive, Member
from kdeploy.support.templating import render

CONTAINER = "kdeploy-helm"
"""Its name while it changes a release. One that only renders has a name of its own, as `plan` takes no lock."""
PROGRAM = "usr/bin/helm"
# Helm 3 applied on the client's side, and Helm 4 would go on doing so for such a release.
_APPLY_ON_SERVER = ("--server-side=true", "--force-conflicts")
_API_IS_AWAY = ("cluster unreachable", "connection refused", "etcdserver:", "TLS handshake timeout")


class HelmError(KdeployError):
    """Helm ran, and failed. The message is Helm's own."""

    default_code = "chart_failed"


@dataclass(frozen=True)
class Helm:
    """Helm on a control-plane host, as the cluster's administrator."""

    host: Host
    image: str
    state: State

    def render(self, release: HelmRelease, seen: ReleaseSeen | None) -> str:
        """Render a release against the cluster, as `apply` would, and return its objects and hooks as YAML."""
        words = [*arguments_for(release), "--dry-run=server", "--take-ownership", "--skip-crds"]
        files = files_for(release) | self._login()
        if seen and not seen.needs_install and seen.status in ("deployed", "failed") and not seen.unserved:
            words = ["upgrade", *words, "--reset-values", "--output=json"]
            record = json.loads(self._read(words, files, release))
            return "\n---\n".join(part.get("manifest", "") for part in (record, *record.get("hooks", ())))
        # Helm refuses even a dry run of an upgrade that starts from a pending revision, or from unknown kinds.
        return self._read(["template", *words, *_as_upgrade(seen)], files, release)

    def render_without_cluster(
        self, release: HelmRelease, seen: ReleaseSeen | None, api_versions: Sequence[str]
    ) -> str:
        """Render a release for a cluster that serves these APIs. Each `lookup` finds nothing."""
        words = [*template_words(release, self.state.kubernetes_version, api_versions), *_as_upgrade(seen)]
        return self._read(words, files_for(release), release)

    def render_crds(self, release: HelmRelease) -> str:
        """Return the `crds/` folders of a chart and of the subcharts that its values turn on."""
        if not chart_files.has_crds(release.package.files):
            return ""
        words = [*template_words(release, self.state.kubernetes_version), "--include-crds"]
        return self._read(words, chart_files.without_templates(files_for(release)), release)

    def apply(self, release: HelmRelease, seen: ReleaseSeen | None) -> None:
        """Install or upgrade a release, and wait until it is ready. A failure is left as it is."""
        verb = ["upgrade", "--reset-values"] if seen and not seen.needs_install else ["install", "--replace"]
        # Helm would overwrite the CRDs that others own, and only at a first install.
        words = [*verb, *arguments_for(release), *_APPLY_ON_SERVER, "--skip-crds"]
        words.append(f"--labels={LABEL}={release.package.digest}")
        self._change(words, release.timeout, files_for(release), release.secrets)

    def roll_back(self, release: HelmRelease, revision: int) -> None:
        """Put a release back to an earlier revision, and wait until it is ready."""
        words = ["rollback", release.name, str(revision), f"--namespace={release.namespace}"]
        self._change([*words, *_APPLY_ON_SERVER], release.timeout, {}, release.secrets)

    def uninstall(self, place: Place, timeout: float) -> None:
        """Delete what a release's latest revision lists, and its history."""
        self._change(["uninstall", place[1], f"--namespace={place[0]}"], timeout, {}, ())

    def _read(self, words: list[str], files: Mapping[str, bytes], release: HelmRelease) -> str:
        """Run a command that changes nothing. Raise TransientError if it could not reach the API."""
        container = f"{CONTAINER}-{secrets.token_hex(4)}"
        try:
            return self._run(container, words, files, self.host.timeout + release.timeout, release.secrets)
        except HelmError as error:
            if any(text in error.message for text in _API_IS_AWAY):
                raise TransientError(error.message, node=error.node) from None
            raise

    def _change(
        self, words: list[str], timeout: float, files: Mapping[str, bytes], hidden: Sequence[str]
    ) -> None:
        # The hooks before, the release and the hooks after each have the whole timeout.
        deadline = 3 * timeout + self.host.timeout
        words = [*words, "--wait", f"--timeout={timeout:.0f}s"]
        self._run(CONTAINER, words, {**files, **self._login()}, deadline, hidden)

    def _run(
        self,
        container: str,
        words: list[str],
        files: Mapping[str, bytes],
        timeout: float,
        hidden: Sequence[str],
    ) -> str:
        """Run Helm, and return its output. It finishes and cleans up even if kdeploy is killed."""
        # In memory, and for root alone: it holds the administrator's key while Helm runs.
        host, folder = self.host, f"{layout.RUN_DIR}/{container.removeprefix('kdeploy-')}"
        members = (Member.of(*file) for file in files.items())
        host.root.run(f"rm -rf {folder}; mkdir -p {layout.RUN_DIR}; mkdir -m 700 {folder}")
        transfer.unpack(host, folder, Archive(members).chunks(), host.timeout)
        script = render(
            "host/helm.sh.j2", folder=folder, container=container, image=self.image, words=join(words)
        )
        try:
            return host.root.run(script, timeout=timeout)
        except KdeployError as error:
            error.message = Redactor(hidden)(error.message)
            if (
                error.code == "host_command"
                and "Error: " in error.message
                and "docker: " not in error.message
            ):
                raise HelmError(_own_words(error.message), node=error.node) from None
            raise

    def _login(self) -> dict[str, bytes]:
        """Return the file with which Helm reaches the host's own API server."""
        state, servers = self.state, {"local": server_url("127.0.0.1", layout.API_PORT)}
        text = kubeconfig(servers, "local", state.trusted("cluster"), "admin", state.certificates["admin"])
        return {"kubeconfig": text.encode()}


def files_for(release: HelmRelease) -> dict[str, bytes]:
    """Return the files that Helm needs for a release, by name: the chart and its values."""
    chart = chart_files.without_remote_schemas(release.package.files)
    return {**chart, "values.json": json.dumps(release.values, ensure_ascii=False).encode()}


def arguments_for(release: HelmRelease) -> list[str]:
    """Return the Helm arguments that name a release, its chart, its namespace and its values."""
    return [
        release.name,
        f"./{release.package.entry}",
        f"--namespace={release.namespace}",
        "--values=values.json",
    ]


def template_words(
    release: HelmRelease, kubernetes_version: str, api_versions: Sequence[str] = ()
) -> list[str]:
    """Return the arguments that render a release without a cluster."""
    served = [f"--api-versions={','.join(api_versions)}"] if api_versions else []
    return ["template", *arguments_for(release), f"--kube-version={kubernetes_version}", *served]


def _as_upgrade(seen: ReleaseSeen | None) -> list[str]:
    return ["--is-upgrade"] if seen and not seen.needs_install else []


def _own_words(output: str) -> str:
    """Return Helm's error message, without the output before it."""
    lines = [line for line in output.splitlines() if line.strip() and "--debug flag" not in line]
    start = next((index for index, line in enumerate(lines) if line.startswith("Error: ")), 0)
    return "\n".join(lines[start:]).removeprefix("Error: ")

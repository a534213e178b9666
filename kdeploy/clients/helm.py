"""Runs Helm on a host, in a container that sees one chart, its values and a kubeconfig."""

import json
from collections.abc import Mapping, Sequence
from shlex import join

from kdeploy.clients import transfer
from kdeploy.clients.host import Host
from kdeploy.desired.layout import RUN_DIR
from kdeploy.model.charts import HelmRelease
from kdeploy.support.errors import KdeployError
from kdeploy.support.redaction import Redactor
from kdeploy.support.tar_stream import Archive, Member
from kdeploy.support.templating import render

CONTAINER = "kdeploy-helm"
PROGRAM = "usr/bin/helm"
# In memory, and for root alone: it holds the administrator's key while Helm runs.
_FOLDER = f"{RUN_DIR}/helm"


def files_for(release: HelmRelease) -> dict[str, bytes]:
    """Return the files that Helm needs for a release, by name: the chart and its values."""
    return {**release.package.files, "values.json": json.dumps(release.values, ensure_ascii=False).encode()}


def arguments_for(release: HelmRelease) -> list[str]:
    """Return the Helm arguments that name a release, its chart, its namespace and its values."""
    return [
        release.name,
        f"./{release.package.entry}",
        f"--namespace={release.namespace}",
        "--values=values.json",
    ]


def rendering(release: HelmRelease, kubernetes_version: str, api_versions: Sequence[str] = ()) -> list[str]:
    """Return the arguments of the `helm template` call that renders a release."""
    served = [f"--api-versions={','.join(api_versions)}"] if api_versions else []
    return [
        "template",
        *arguments_for(release),
        "--include-crds",
        f"--kube-version={kubernetes_version}",
        *served,
    ]


def run(
    host: Host,
    image: str,
    words: Sequence[str],
    files: Mapping[str, bytes],
    timeout: float,
    secrets: Sequence[str] = (),
) -> str:
    """Run Helm on a host with `words` as its arguments, and return its output.

    Helm finishes and cleans up even if kdeploy is killed. `secrets` are removed from the message of an error.
    """
    host.root.run(f"rm -rf {_FOLDER}; mkdir -p {RUN_DIR}; mkdir -m 700 {_FOLDER}")
    transfer.unpack(host, _FOLDER, Archive(Member.of(*file) for file in files.items()).chunks(), host.timeout)
    script = render("host/helm.sh.j2", folder=_FOLDER, container=CONTAINER, image=image, words=join(words))
    try:
        return host.root.run(script, timeout=timeout)
    except KdeployError as error:
        error.message = Redactor(secrets)(error.message)
        raise

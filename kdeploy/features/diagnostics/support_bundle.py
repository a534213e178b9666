"""`support-bundle`: logs, facts and settings in one archive. Whatever cannot be read is noted, and skipped."""

import io
import json
import re
import secrets
import tarfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.config import Node
from kdeploy.desired import layout
from kdeploy.desired.addons.builtin import USER_ADDONS
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.desired.objects import placement
from kdeploy.engine.run_options import RunOptions
from kdeploy.engine.secrets_in_use import PublicConfig, keys_of
from kdeploy.engine.session import Session, reading
from kdeploy.features.diagnostics.status import Examination
from kdeploy.observe import rollout
from kdeploy.observe.api import NODES
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError
from kdeploy.support.output_files import OutputKind
from kdeploy.support.redaction import Redactor
from kdeploy.support.templating import render

_LOG_LINES = 2000
_PODS_PER_WORKLOAD = 5
_INSPECT = "{{.Config.Image}} {{json .Args}} restarts={{.RestartCount}} {{json .State}}"
_FOLDER = "kdeploy-support"
# An earlier bundle is not replaced, as it records a moment that cannot be recorded again.
_BUNDLE_FILE = OutputKind("a support bundle")

Files = Iterator[tuple[str, str]]


def write(options: RunOptions, path: Path) -> Path:
    """Gather logs, facts and the applied settings into a new archive, without secrets."""
    _BUNDLE_FILE.check(path)
    config = PublicConfig(options.config)
    files = {"settings.json": _json(config.settings), "version.txt": f"kdeploy {version('kdeploy')}\n"}
    gaps: list[str] = []
    with reading(options, "support-bundle", damaged_ok=True) as session:

        def gather(subject: str, source: Callable[[], Files]) -> None:
            try:
                for name, text in source():
                    files[name] = text
            except KdeployError as error:
                gaps.append(f"{subject}: {error.message}")
                session.control.warn(f"left out of the bundle: {gaps[-1]}")

        gather("the cluster", lambda: _cluster_files(session))
        parallel.each(
            lambda entry: gather(entry.name, lambda: _host_files(session, entry)),
            session.config.nodes,
            session.config.concurrency,
        )
        state = session.store.state
    if gaps:
        files["left-out.txt"] = "\n".join(gaps) + "\n"
    pending = options.cluster_file.salvaged if options.applied else None
    known = [*config.secrets, *(PublicConfig(pending).secrets if pending else ())]
    redact = Redactor([*known, *(keys_of(state) if state else ()), options.passphrase or ""])
    _BUNDLE_FILE.write(path, _archive({name: redact(text) for name, text in sorted(files.items())}))
    return path


def _host_files(session: Session, entry: Node) -> Files:
    """Yield one host's facts and logs, by their names in the bundle."""
    host, mark = session.pool.host(entry), secrets.token_hex(8)
    names = [name for container in COMPONENTS for name in (container, layout.previous(container))]
    script = render(
        "addons/support-facts.sh.j2",
        path=layout.HOST_PATH,
        mark=mark,
        containers=names,
        lines=_LOG_LINES,
        inspect_format=_INSPECT,
    )
    host.ssh.open()
    try:
        output = host.root.run(script)
    except KdeployError:
        # Root comes through Docker, and a broken Docker is worth a bundle too.
        output = host.ssh.run("sh", stdin=script.encode(), timeout=host.timeout).stdout.decode(
            errors="replace"
        )
    parts = re.split(rf"\n{mark} (\S+)\n", output)[1:]
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        yield f"nodes/{entry.name}/{name}", text


def _cluster_files(session: Session) -> Files:
    """Yield an outline of the state, the status and what the API has, by their names in the bundle."""
    state, header = session.require_state(), session.store.header
    nodes = [
        record.model_dump(mode="json", include={"name", "ip", "roles", "pod_cidr", "joined"})
        for record in state.nodes
    ]
    summary = state.model_dump(
        mode="json", include={"kubernetes_version", "fixed", "etcd_cluster_id", "upgrade"}
    )
    yield "state.json", _json(summary | {"header": header.model_dump() if header else None, "nodes": nodes})
    examination = Examination(session)
    yield "status.json", _json(asdict(examination.status()))
    yield from _api_files(examination.clients.api)


def _api_files(api: KubernetesClient) -> Files:
    """Yield Nodes, warnings and add-ons' logs. Of the user's pods, which may hold anything, only names and states."""
    nodes = api.items(NODES)
    for node in nodes:
        node["metadata"].pop("managedFields", None)
    yield "api/nodes.json", _json(nodes)
    pods = [
        f"{pod['metadata']['namespace']}/{pod['metadata']['name']} {pod['status'].get('phase')} "
        f"{pod['status'].get('podIP', '-')} {rollout.pod_problem(pod) or pod['spec'].get('nodeName')}\n"
        for pod in api.items("/api/v1/pods?limit=2000")
    ]
    yield "api/pods.txt", "".join(pods)
    events = [
        f"{event.get('lastTimestamp') or event.get('eventTime')} {event['metadata']['namespace']}/"
        f"{event['involvedObject'].get('name')} {event.get('reason')}: {event.get('message')}\n"
        for event in api.items("/api/v1/events?limit=2000&fieldSelector=type=Warning")
    ]
    yield "api/warnings.txt", "".join(sorted(events))
    for workload in rollout.live_workloads(api):
        if (addon := rollout.addon_of(workload)) == USER_ADDONS:
            continue
        worst_first = sorted(rollout.pods_of(api, workload), key=lambda pod: not rollout.pod_problem(pod))
        for pod in worst_first[:_PODS_PER_WORKLOAD]:
            for container in placement.containers(pod["spec"]):
                path = f"{rollout.pod_path(pod)}/log?container={container['name']}&tailLines={_LOG_LINES}"
                try:
                    log = api.text(path) or ""
                except KdeployError as error:
                    log = error.message
                yield f"addons/{addon}/{pod['metadata']['name']}.{container['name']}.log", log


def _json(value: object) -> str:
    return json.dumps(value, indent=2, default=str) + "\n"


def _archive(files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=6) as archive:
        for name, text in files.items():
            content = text.encode(errors="replace")
            member = tarfile.TarInfo(f"{_FOLDER}/{name}")
            member.size, member.mtime, member.mode = len(content), int(time.time()), 0o600
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()

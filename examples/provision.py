"""From a list of bare hosts to a verified cluster. Run it again whenever the list changes, or after an interruption.

Each line of the list is `NAME USER@ADDRESS [ROLE...]`, and `#` starts a comment. A host without roles has all
three. A host that lacks Docker needs root or sudo. A node that has left the list is drained and removed.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from kdeploy import Cluster, Event, InputError, KdeployError, Notice, StepFinished


def read_hosts(path: Path) -> list[dict[str, Any]]:
    nodes: list[dict[str, Any]] = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), start=1):
        match line.partition("#")[0].split():
            case []:
                pass
            case [name, login, *roles] if "@" in login:
                user, _, address = login.rpartition("@")
                roles = roles or ["controlplane", "etcd", "worker"]
                nodes.append({"address": address, "hostname_override": name, "user": user, "role": roles})
            case _:
                raise InputError(f"{path}:{number}: write a host as NAME USER@ADDRESS [ROLE...]")
    return nodes


def read_settings(path: Path) -> dict[str, Any]:
    document = YAML().load(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold keys of a cluster file")
    return document


def write_cluster_file(config: Path, hosts: Path, settings: Path | None) -> None:
    """A node keeps what else its entry has gained, such as labels. A bad list changes no file."""
    present = read_settings(config) if config.exists() else {}
    entries = {entry.get("hostname_override"): dict(entry) for entry in present.get("nodes") or ()}
    document = read_settings(settings) if settings else present
    document["nodes"] = [entries.get(node["hostname_override"], {}) | node for node in read_hosts(hosts)]
    draft = config.with_name(f"{config.name}.new")
    draft.touch(mode=0o600)
    YAML().dump(document, draft)
    if errors := Cluster(draft).validate().errors:
        draft.unlink()
        raise InputError("\n".join(f"{problem.key}: {problem.message}" for problem in errors))
    draft.replace(config)


def show(event: Event) -> None:
    match event:
        case StepFinished(step):
            print(f"{step.node or 'cluster'}: {step.action}: {step.status}", file=sys.stderr)
        case Notice(message, node):
            print(f"{node or 'cluster'}: {message}", file=sys.stderr)


def provision(config: Path, hosts: Path, settings: Path | None, system_packages: bool) -> int:
    write_cluster_file(config, hosts, settings)
    cluster = Cluster(config, on_event=show)
    cluster.prepare(system_packages=system_packages)
    # Without `yes`, a list that has lost more than half of the nodes is refused.
    result = cluster.up()
    if problems := cluster.verify(timeout=60).problems:
        print(*problems, sep="\n", file=sys.stderr)
        return 1
    print(result.kubeconfig)
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", type=Path, help="the list of hosts")
    parser.add_argument("--settings", type=Path, help="a cluster file to take every key but `nodes` from")
    parser.add_argument("--config", type=Path, default="cluster.yml", help="the cluster file to write")
    parser.add_argument("--system-packages", action="store_true", help="do not add Docker's repository")
    arguments = parser.parse_args()
    try:
        sys.exit(provision(arguments.config, arguments.hosts, arguments.settings, arguments.system_packages))
    except (KdeployError, OSError, YAMLError) as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, KdeployError) else 2)

"""From a list of bare hosts to a verified cluster. If it is interrupted, run it again.

Each line of the list is `NAME USER@ADDRESS [ROLE...]`, and `#` starts a comment. A host without roles has all
three. A host that lacks Docker needs root or sudo.
"""

import argparse
import sys
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from kdeploy import Cluster, Event, InputError, KdeployError, Notice, StepFinished


def read_hosts(path: Path) -> list[dict[str, object]]:
    nodes: list[dict[str, object]] = []
    for number, line in enumerate(path.read_text().splitlines(), start=1):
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


def write_cluster_file(cluster: Cluster, hosts: Path, settings: Path | None) -> None:
    document = YAML().load(settings) if settings else {}
    if not isinstance(document, dict):
        raise InputError(f"{settings} must hold keys of a cluster file")
    document["nodes"] = read_hosts(hosts)
    cluster.files.config.touch(mode=0o600)
    YAML().dump(document, cluster.files.config)
    if errors := cluster.validate().errors:
        cluster.files.config.unlink()
        raise InputError("\n".join(f"{problem.key}: {problem.message}" for problem in errors))


def show(event: Event) -> None:
    match event:
        case StepFinished(step):
            print(f"{step.node or 'cluster'}: {step.action}: {step.status}", file=sys.stderr)
        case Notice(message, node):
            print(f"{node or 'cluster'}: {message}", file=sys.stderr)


def provision(config: Path, hosts: Path, settings: Path | None) -> int:
    cluster = Cluster(config, on_event=show)
    if config.exists():
        print(f"{config} exists, so it is used in place of the list.", file=sys.stderr)
    else:
        write_cluster_file(cluster, hosts, settings)
    cluster.prepare()
    result = cluster.up(remove=False)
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
    arguments = parser.parse_args()
    try:
        sys.exit(provision(arguments.config, arguments.hosts, arguments.settings))
    except (KdeployError, OSError, YAMLError) as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, KdeployError) else 2)

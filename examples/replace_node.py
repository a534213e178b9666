"""Replaces a node, live or dead, with a new host that has Docker. If it is interrupted, run it again.

The new node takes over the old one's entry: its roles, labels, taints and SSH settings.
"""

import argparse
import sys
from pathlib import Path

from ruamel.yaml import YAML

from kdeploy import Cluster, InputError, KdeployError


def replace_entry(cluster: Cluster, old: str, new: str, address: str) -> None:
    config = cluster.validate().require(cluster.files.config)
    names = [node.name for node in config.nodes]
    if new in names and old not in names:
        return  # an earlier run got this far
    if new in names or old not in names:
        raise InputError(f"name one node that is listed and one that is not; the file has {', '.join(names)}")
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.indent(mapping=2, sequence=4, offset=2)
    document = yaml.load(cluster.files.config)
    entry = document["nodes"][names.index(old)]
    for key in ("internal_address", "host_key"):
        entry.pop(key, None)
    entry.update(address=address, hostname_override=new)

    before = cluster.files.config.read_bytes()
    try:
        yaml.dump(document, cluster.files.config)
        cluster.check().require()
    except BaseException:
        cluster.files.config.write_bytes(before)
        raise


def replace_node(config: Path, old: str, new: str, address: str) -> None:
    cluster = Cluster(config)
    replace_entry(cluster, old.lower(), new.lower(), address)
    # Given both changes at once, `up` finds the order that keeps etcd's quorum and the pods running.
    for step in cluster.up().steps:
        print(f"{step.node or 'cluster'}: {step.action}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="the node's name")
    parser.add_argument("new", help="its successor's name")
    parser.add_argument("address", help="its successor's address")
    parser.add_argument("--config", type=Path, default="cluster.yml", help="the cluster file")
    arguments = parser.parse_args()
    try:
        replace_node(arguments.config, arguments.old, arguments.new, arguments.address)
    except KdeployError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)

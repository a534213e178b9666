"""Replaces a running or dead node with a new host, which needs no Docker yet. If interrupted, run it again.

Usage: python examples/replace_node.py cluster.yml NAME [USER@]ADDRESS
"""

import sys

from kdeploy import Cluster

path, name, address = sys.argv[1:]
for step in Cluster(path).replace_node(name, address, prepare=True, wait_for_hosts=600).steps:
    print(f"{step.node or 'cluster'}: {step.action}")

"""Waits for the hosts to boot, prepares them, builds the cluster and verifies it.

Run it again whenever a machine list changes.

Usage: python examples/provision.py cluster.yml [--yes]    (--yes removes nodes that are no longer listed)
"""

import sys

from kdeploy import Cluster

cluster = Cluster(sys.argv[1])
print(cluster.up(prepare=True, wait_for_hosts=600, yes="--yes" in sys.argv).kubeconfig)
sys.exit("\n".join(map(str, cluster.verify(timeout=60).problems)) or 0)

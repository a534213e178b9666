"""From machines that are still booting to a verified cluster. Run it again whenever a machine list changes.

Usage: python examples/provision.py cluster.yml [--yes]    (--yes removes the nodes that have left a list)
"""

import sys

from kdeploy import Cluster

cluster = Cluster(sys.argv[1])
print(cluster.up(prepare=True, wait_for_hosts=600, yes="--yes" in sys.argv).kubeconfig)
sys.exit("\n".join(cluster.verify(timeout=60).problems) or 0)

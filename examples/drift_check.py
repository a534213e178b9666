"""A drift check for CI: exits with code 4 if any cluster differs from its cluster.yml. It changes nothing.

Usage: python examples/drift_check.py dev/cluster.yml stage/cluster.yml prod/cluster.yml
"""

import sys

from kdeploy import Cluster

changes = [(path, step) for path in sys.argv[1:] or ["cluster.yml"] for step in Cluster(path).plan().steps]
for path, step in changes:
    print(f"{path}: {step.node or 'cluster'}: {step.action} ({step.reason})")
sys.exit(4 if changes else 0)

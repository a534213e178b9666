"""For a pipeline: exits 0 if the cluster matches its file, 4 if it has drifted, and changes nothing.

Usage: python examples/drift_check.py [cluster.yml]
"""

import sys

from kdeploy import Cluster, KdeployError

try:
    steps = Cluster(sys.argv[1] if sys.argv[1:] else "cluster.yml").plan().steps
except KdeployError as error:
    print(error, file=sys.stderr)
    sys.exit(error.exit_code)
for step in steps:
    print(f"{step.node or 'cluster'}: {step.action} ({step.reason})")
sys.exit(4 if steps else 0)

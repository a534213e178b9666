"""kdeploy works with the oldest release of each library that it allows."""

import os
import sys

from packaging.version import Version

from tests import CHECKOUT
from tests.lab import oldest_libraries
from tests.lab.harness import run
from tests.lab.workloads import ready_nodes, up

SHOW_VERSIONS = "import importlib.metadata as m, sys; print(*map(m.version, sys.argv[1:]))"


def test_a_cluster_comes_and_goes(boot):
    env, pins = {"PYTHONPATH": f"{oldest_libraries.folder()}{os.pathsep}{CHECKOUT}"}, oldest_libraries.pins()
    loaded = run([sys.executable, "-c", SHOW_VERSIONS, *pins], env=os.environ | env).stdout.split()
    assert list(map(Version, loaded)) == list(map(Version, pins.values()))

    lab = boot(nodes=1)
    for command in ([], ["up"], ["etcd", "snapshot-restore"]):
        assert "Usage" in lab.kdeploy(*command, "--help", env=env).stdout
    up(lab, env=env)
    assert ready_nodes(lab) == ["n1"]
    assert not up(lab, env=env).json["changed"]
    lab.kdeploy("verify", env=env)
    lab.kdeploy("remove", "--yes", env=env)
    assert "etcd" not in lab.containers("n1")

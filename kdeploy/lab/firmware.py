"""Boots a lab host again when it reboots itself. Linux only ends the first process of its namespaces."""

import sys
from pathlib import Path

from kdeploy.lab.host import Host

if __name__ == "__main__":
    workspace, number, image = sys.argv[1:]
    Host(Path(workspace), int(number), Path(image)).finish_reboot()

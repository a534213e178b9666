"""Trial hosts on one Linux machine, with real sshd, Docker and Kubernetes."""

from kdeploy.lab.lab import Lab
from kdeploy.lab.layout import Layout
from kdeploy.lab.machine import obstacle

__all__ = ["Lab", "Layout", "obstacle"]

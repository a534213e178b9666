"""What each suite of lab tests needs in the lab's cache. The tests themselves run without a network."""

import subprocess

from kdeploy import catalogue
from kdeploy.lab import conda, debian, machine
from tests.lab import fault_operations, installations, oldest_libraries, other_hosts
from tests.lab.harness import KDEPLOY
from tests.lab.hosts import first_boot


def build(*versions):
    """Build the lab's images for these versions of Kubernetes, or for its default."""
    for flags in [("--kubernetes", version) for version in versions] or [()]:
        subprocess.run([*KDEPLOY, "lab", "build", *flags], check=True)


def for_full():
    build()
    build("1.33", "1.32")  # to upgrade from, and to take over
    for program in (conda.actionlint, conda.seaweedfs, conda.traefik, conda.vault):
        program(print)
    conda.helm(print, conda.HELM_3_VERSION)  # to make releases that are then taken over
    for package in ("crun", "prometheus", "prometheus-node-exporter"):
        debian.tool(package, print)
    debian.modern_host_system(print)
    oldest_libraries.folder()
    machine.install_missing({"gpg-agent": "gpg-agent"}, print)  # to sign the mirror of Docker's repository


def for_long():
    for_full()
    build(*(version for release in catalogue.releases() for version in release.tested))
    other_hosts.build()
    conda.opentofu(print)
    first_boot.with_cloud_init()
    installations.fetch_all()


def for_faults():
    build()
    build(fault_operations.OLD)


def for_upstream():
    for_full()
    build("1.31")
    other_hosts.with_kernel()
    debian.tool("bird2", print)
    machine.install_missing({"tcpdump": "tcpdump"}, print)


NEEDS = {
    "short": build,
    "full": for_full,
    "long": for_long,
    "manual": for_full,
    "faults": for_faults,
    "upstream": for_upstream,
}


def fetch(suites):
    """Download and build whatever these suites need and the cache lacks."""
    for suite, download in NEEDS.items():
        if suite in suites:
            download()

"""A default cluster looks up no outside name. This also needs an archive of metrics-server."""

import time
from contextlib import ExitStack

from kdeploy.lab import archives, supplied
from tests.lab.harness import eventually
from tests.lab.upstream.dns_capture import capturing, outside_names
from tests.lab.workloads import up

# Calico would report five minutes after its start, and Traefik would look for an update after ten.
WATCHED_SECONDS = 600
DEFAULT_ADDONS = {"canal", "calico-kube-controllers", "coredns", "metrics-server", "traefik"}


def silenced_archives(folder):
    """The archives whose image turns Calico's report off by itself, as upstream's does not."""
    return {
        archive.name
        for archive in supplied.archives_in(folder)
        for blob in archives.unpack(archive, print).store.rglob("*")
        if blob.is_file() and blob.stat().st_size < 100_000 and b"FELIX_USAGEREPORTING" in blob.read_bytes()
    }


def running_containers(lab):
    """A restart changes this, and would set an add-on's timer back."""
    pods = lab.kubectl_json("get", "pods", "--all-namespaces", "--field-selector=status.phase=Running")
    return {c["containerID"] for pod in pods["items"] for c in pod["status"]["containerStatuses"]}


def test_a_default_cluster_looks_up_no_outside_name(boot_with_defaults, folder, tmp_path):
    assert silenced_archives(folder) == set(), "this test could not fail with these images"
    lab = boot_with_defaults(nodes=1, workers=1)
    captures = {node: tmp_path / f"{node}.dns" for node in lab.hosts}

    def seen():
        return {node: outside_names(path, lab.hosts) for node, path in captures.items()}

    with ExitStack() as stack:
        for node, path in captures.items():
            stack.enter_context(capturing(lab.host(node).network_namespace, path))
        assert not up(lab).json["pending"]
        workloads = lab.kubectl_json("get", "daemonsets,deployments", "--all-namespaces")["items"]
        assert {workload["metadata"]["name"] for workload in workloads} >= DEFAULT_ADDONS
        started = running_containers(lab)
        time.sleep(WATCHED_SECONDS)
        assert started <= running_containers(lab)

        # Only the lab's own name server is asked, and it does not answer.
        for node in lab.hosts:
            lab.sh(node, f"getent hosts host-{node}.example", check=False)
        pod = ("run", "planted", f"--image={lab.busybox}", "--restart=Never", "--command", "--")
        lab.kubectl(*pod, "nslookup", "pod.example.")
        planted = {"pod.example", *(f"host-{node}.example" for node in lab.hosts)}
        eventually(lambda: planted <= set().union(*seen().values()), "the planted look-ups")

    assert {node: names - planted for node, names in seen().items()} == {node: set() for node in lab.hosts}

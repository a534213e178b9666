"""The programs that mount volumes. RKE's kubelet image has them; kdeploy's kubelet uses the host's."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from kdeploy.features.takeover import workloads
from kdeploy.model.observed import Json

_BY_KIND = {
    "nfs": "mount.nfs",
    "azureFile": "mount.cifs",
    "cephfs": "mount.ceph",
    "rbd": "rbd",
    "iscsi": "iscsiadm",
}
PACKAGES = {
    "mount.nfs": "nfs-common, or nfs-utils on RHEL",
    "mount.cifs": "cifs-utils",
    "mount.ceph": "ceph-common",
    "rbd": "ceph-common",
    "iscsiadm": "open-iscsi, or iscsi-initiator-utils on RHEL",
}


def needed(found: workloads.Workloads, workers: Collection[str]) -> dict[str, dict[str, str]]:
    """Return, by node, the mount programs that it needs, each with one workload that needs it.

    Pods that may move to a node count as well as those that are there.
    """
    needs: dict[str, dict[str, str]] = defaultdict(dict)
    for pod in found.pods:
        nodes = {pod["spec"]["nodeName"], *(workers if workloads.may_move(pod) else ())}
        for program in (name for volume in found.volumes_of(pod) for name in _programs(volume)):
            for node in nodes:
                needs[node].setdefault(program, workloads.name_of(pod))
    return needs


def _programs(volume: Json) -> Iterator[str]:
    yield from (program for kind, program in _BY_KIND.items() if kind in volume)
    if volume.get("flexVolume", {}).get("driver", "").endswith("cifs"):
        yield "mount.cifs"

"""Finds volume data that exists only inside RKE's kubelet container.

That container sees few of the host's paths. For a hostPath volume anywhere else, it makes each `subPath` in its
own file system and mounts that into the pod.
"""

from collections.abc import Collection, Iterator
from pathlib import PurePosixPath
from shlex import quote

from kdeploy.clients.docker_errors import DockerNotFoundError
from kdeploy.clients.host import Host
from kdeploy.desired.objects import placement
from kdeploy.features.takeover.blockers import Blocker
from kdeploy.features.takeover.workloads import Workloads

_DELETED = 2


def written_in(host: Host, container: str) -> list[str]:
    """Return the paths that a container has added to its image, or changed. Its mounts are not among them."""
    try:
        changes = host.docker.call(lambda client: client.diff(container))
    except DockerNotFoundError:
        return []
    return [change["Path"] for change in changes or () if change["Kind"] != _DELETED]


def folders(written: Collection[str], found: Workloads) -> list[str]:
    """Return the folders that hold one of the `written` paths, and that a pod may mount by `subPath`."""
    named, volumes = set(), set()
    for volume, sub_path in _sub_paths(found):
        if sub_path:
            named.add(PurePosixPath(volume, sub_path))
        else:
            volumes.add(PurePosixPath(volume))
    filled = {PurePosixPath(path).parent for path in written}
    return sorted(str(folder) for folder in filled if folder in named or folder.parent in volumes)


def blocker(node: str, folder: str) -> Blocker:
    """Build the blocker for such a folder, with the commands that copy its data out."""
    path = PurePosixPath(folder)
    parent, name = quote(str(path.parent)), quote(f"./{path.name}")
    return Blocker(
        f"a volume's data in {folder} exists only inside RKE's kubelet container",
        "Stop the pods that use it until the takeover has ended. As root on the host, copy it out with "
        f"`mkdir -p {parent} && docker exec kubelet tar -C {parent} -cf - {name} | "
        f"tar -C {parent} --numeric-owner --keep-old-files -xf -`. "
        f"Check the copy, then run `docker exec kubelet rm -r {quote(folder)}`.",
        node,
    )


def _sub_paths(found: Workloads) -> Iterator[tuple[str, str]]:
    """Yield each hostPath volume's path with a `subPath` in it, which is empty where it could be any."""
    yield from ((spec["hostPath"]["path"], "") for spec in found.volumes.values() if "hostPath" in spec)
    for spec in (*found.templates, *(pod["spec"] for pod in found.pods)):
        paths = {v["name"]: v["hostPath"]["path"] for v in spec.get("volumes", ()) if "hostPath" in v}
        for mount in (m for c in placement.containers(spec) for m in c.get("volumeMounts", ())):
            if mount["name"] in paths and (mount.get("subPath") or mount.get("subPathExpr")):
                yield paths[mount["name"]], mount.get("subPath", "")

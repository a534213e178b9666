"""Reads RKE's containers and keys on a host, through Docker alone."""

import io
import tarfile
from contextlib import suppress

from kdeploy.clients.docker_errors import DockerNotFoundError
from kdeploy.clients.host import Host
from kdeploy.features.takeover.comparison import RkeContainer, RkeHost
from kdeploy.model import rke
from kdeploy.model.observed import HostSeen, Json

# Each has RKE's files mounted. Copying from the kubelet would also mount every pod's volumes.
_WITH_FILES = ("kube-apiserver", "etcd", "kube-proxy")


def read_rke_host(host: Host, seen: HostSeen) -> RkeHost:
    """Inspect RKE's containers on a host, and copy its certificates and keys out of one of them."""

    def inspect(name: str) -> RkeContainer:
        details: Json = host.docker.call(lambda client: client.inspect_container(name))
        mounts = {
            mount["Destination"].rstrip("/"): mount["Source"].rstrip("/") for mount in details["Mounts"]
        }
        return RkeContainer(tuple(details["Args"]), mounts, details["Config"]["User"])

    wanted = (*_WITH_FILES, "kube-controller-manager", "kubelet")
    names = [name for name in wanted if name in seen.containers and seen.containers[name].by_rke]
    source = next((name for name in _WITH_FILES if name in names), None)
    return RkeHost({name: inspect(name) for name in names}, _read_ssl_files(host, source) if source else {})


def _read_ssl_files(host: Host, container: str) -> dict[str, str]:
    """Return the files in RKE's certificate folder, by name, as this container sees them."""
    with suppress(DockerNotFoundError):
        packed = host.docker.call(lambda client: b"".join(client.get_archive(container, rke.SSL_DIR)[0]))
        with tarfile.open(fileobj=io.BytesIO(packed)) as members:
            return {
                member.name.partition("/")[2]: content.read().decode(errors="replace")
                for member in members
                if member.isfile() and (content := members.extractfile(member))
            }
    return {}

"""Which hosts a lab has, and the files that tell its user about them."""

import json
from dataclasses import dataclass
from pathlib import Path

from kdeploy import catalogue
from kdeploy.lab import debian, network
from kdeploy.lab.images import Build
from kdeploy.lab.rke.program import Release
from kdeploy.support.errors import InputError
from kdeploy.support.image_reference import ImageReference
from kdeploy.support.templating import render


@dataclass(frozen=True)
class Layout:
    """How many hosts of each kind a lab has, and how they differ."""

    nodes: int = 3
    """Hosts with every role."""
    workers: int = 0
    spare: int = 0
    """Hosts that are booted but not in cluster.yml."""
    bare: int = 0
    """Spare hosts without Docker, with a user that may use sudo."""
    modern: tuple[str, ...] = ()
    """The hosts with the newest Docker and containerd, and with Docker's containerd image store."""
    legacy_iptables: tuple[str, ...] = ()
    """The hosts whose iptables has the legacy back end."""
    real_names: bool = False
    """cluster.yml leaves images their upstream names, and has the lab's registry as a mirror."""

    def __post_init__(self) -> None:
        if self.nodes < 1 or min(self.workers, self.spare, self.bare) < 0 or self.size > network.MAX_HOSTS:
            raise InputError(
                f"a lab cannot have {self}",
                remedy=f"Ask for at least one node, and at most {network.MAX_HOSTS} hosts in all.",
            )
        with_docker = [f"n{number}" for number in range(1, self.size + 1) if self.has_docker(number)]
        for option in ("modern", "legacy_iptables"):
            names = getattr(self, option)
            if unknown := [name for name in names if name not in with_docker]:
                raise InputError(
                    f"the lab has no host {unknown[0]!r} with Docker",
                    remedy=f"Name {', '.join(with_docker)}.",
                )
            # In one order and type, so that equal layouts compare equal.
            object.__setattr__(self, option, tuple(name for name in with_docker if name in names))

    def __str__(self) -> str:
        flags = [f"--nodes {self.nodes} --workers {self.workers} --spare {self.spare} --bare {self.bare}"]
        flags += [f"--modern {name}" for name in self.modern]
        flags += [f"--legacy-iptables {name}" for name in self.legacy_iptables]
        return " ".join(flags + ["--real-names"] * self.real_names)

    @property
    def size(self) -> int:
        """The number of hosts."""
        return self.nodes + self.workers + self.spare + self.bare

    def has_docker(self, number: int) -> bool:
        """Return whether the host of this number, counted from 1, comes with Docker."""
        return number <= self.size - self.bare


def cluster_file(
    layout: Layout,
    build: Build,
    ssh_key: Path,
    *,
    as_rke: bool = False,
    defaults: bool = False,
    rke: Release | None = None,
) -> str:
    """Return the text of the lab's cluster.yml."""
    nodes = [
        {
            "name": f"n{number}",
            "address": network.host_address(number),
            "roles": ["controlplane", "etcd", "worker"] if number <= layout.nodes else ["worker"],
        }
        for number in range(1, layout.nodes + layout.workers + 1)
    ]
    substitutes = build.substitutes
    if layout.real_names:
        substitutes = {key: build.real_name(key) for key in substitutes}
    upstream_registries = {
        ImageReference.parse(image).registry for image in catalogue.images(build.version).values()
    }
    return render(
        "lab/cluster.yml.j2",
        as_rke=as_rke,
        defaults=defaults,
        nodes=nodes,
        user=debian.SSH_USER,
        ssh_key=str(ssh_key),
        for_rke=rke is not None,
        version=rke.name if rke else f"v{build.version}{'-rancher1-1' if as_rke else ''}",
        registry=network.REGISTRY,
        mirrored=sorted(upstream_registries) if layout.real_names else [],
        # Where a key serves both tools, the lab's substitute must win, or kdeploy would have no image.
        substitutes=(rke.images if rke else {}) | substitutes,
    )


def description(layout: Layout, build: Build) -> str:
    """Return the text of lab.json, which lists the hosts, the registry and an image for tests."""
    document = {
        "hosts": {f"n{n}": {"address": network.host_address(n)} for n in range(1, layout.size + 1)},
        "images": {"busybox": build.real_name("helper") if layout.real_names else build.images["helper"]},
        "registry": network.REGISTRY,
    }
    return json.dumps(document, indent=2) + "\n"

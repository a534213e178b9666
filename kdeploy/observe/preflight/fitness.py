"""What the checks know about one host."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from kdeploy.support.errors import KdeployError

# What holds the ports for a probe, whose leftovers from a broken connection end by themselves.
_PROBE_PROGRAMS = {"tcp": ("systemd-socket-",), "udp": ("systemd-socket-", "cat")}


@dataclass(frozen=True)
class DockerSeen:
    version: str
    rootless: bool = False
    remaps_users: bool = False
    has_proxy: bool = False
    strangers: tuple[str, ...] = ()
    """Containers that have a component's name, and that kdeploy did not make."""
    images: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Fitness:
    values: Mapping[str, str]
    """The output of templates/host/fitness.sh.j2, by key."""
    docker: DockerSeen | KdeployError
    clock: tuple[float, float] = (0.0, 0.0)
    """The least and the most that the host's clock can be ahead of the operator's, in seconds."""
    labelled: bool = False
    firewall_rules: str = ""
    """What its firewall says of itself; empty where that could not be read."""

    def text(self, key: str) -> str:
        return self.values.get(key, "").strip()

    def words(self, key: str) -> list[str]:
        return self.text(key).split()

    @property
    def ip(self) -> str:
        return self.text("ip")

    @property
    def is_ours(self) -> bool:
        """kdeploy has claimed it, so the components, ports and data there are no obstacle."""
        return self.labelled or bool(self.text("identity"))

    def listener(self, protocol: str, port: int) -> str | None:
        """The program that holds a port: empty text if the SSH user may not know, None if it is free."""
        for row in self.text(protocol).split(";"):
            place, _, program = row.strip().partition(" ")
            if place.endswith(f":{port}") and program not in _PROBE_PROGRAMS[protocol]:
                return program
        return None

    def serves(self, port: int) -> bool:
        """Whether something takes TCP connections at the address that peers use."""
        places = {row.strip().partition(" ")[0] for row in self.text("tcp").split(";")}
        return any(f"{address}:{port}" in places for address in (self.ip, "*", "0.0.0.0", "[::]"))


def version_of(text: str) -> tuple[int, ...] | None:
    found = re.search(r"(?:^|[ v])(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else None

"""What the simulated hosts hold, and what is counted while kdeploy works on them."""

import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime

from benchmarks.fleet.protocol import Json, Send

CONTROL_PLANE_HOSTS = 3
BASTION = "bastion"


def now() -> str:
    return datetime.now(UTC).isoformat()


@dataclass(frozen=True)
class File:
    content: bytes
    mode: int = 0o644
    owner: str = "0:0"


@dataclass
class Container:
    config: Json
    started: str | None = None

    def flag(self, name: str) -> str:
        flags: dict[str, str] = dict(word.partition("=")[::2] for word in self.config["Cmd"])
        return flags[f"--{name}"]


@dataclass
class Host:
    number: int
    files: dict[str, File] = field(default_factory=dict)
    images: set[str] = field(default_factory=set)
    pod_images: set[str] = field(default_factory=set)
    archives: dict[str, str] = field(default_factory=dict)
    """The images that it serves to other hosts, by their archives' SHA-256."""
    containers: dict[str, Container] = field(default_factory=dict)
    stand_ins: dict[int, Send] = field(default_factory=dict)
    """The ports that the port check holds open, each with its listener's output."""

    @property
    def name(self) -> str:
        return f"n{self.number}"

    @property
    def address(self) -> str:
        return f"127.1.{self.number // 250}.{self.number % 250 + 1}"

    @property
    def ip(self) -> str:
        """Only ever text: kdeploy refuses a loopback address as a node's own."""
        return self.address.replace("127.1.", "198.18.", 1)

    @property
    def is_worker(self) -> bool:
        return self.number > CONTROL_PLANE_HOSTS

    def runs(self, name: str) -> bool:
        return name in self.containers and self.containers[name].started is not None


class Tally:
    """What one `up` did, as the hosts saw it."""

    def __init__(self, round_trip: float) -> None:
        self.requests = 0
        self.workers_at_once = 0
        self.logins: Counter[str] = Counter()
        self.startups: Counter[str] = Counter()
        """For each sshd, the most connections that had not logged in yet."""
        self.changes: dict[str, set[str]] = defaultdict(set)
        self._round_trip = round_trip
        self._recent: deque[tuple[float, str]] = deque()

    def count_request(self, host: Host) -> None:
        """Count a request, and the workers that have one under way.

        Each request is held for a round trip, so all that are answered within one were under way together.
        """
        self.requests += 1
        if host.is_worker:
            moment = time.monotonic()
            self._recent.append((moment, host.name))
            while self._recent[0][0] < moment - self._round_trip:
                self._recent.popleft()
            self.workers_at_once = max(self.workers_at_once, len({name for _, name in self._recent}))


class World:
    def __init__(self, size: int, round_trip: float) -> None:
        self.hosts = {host.name: host for host in map(Host, range(1, size + 1))}
        self.by_ip = {host.ip: host for host in self.hosts.values()}
        self.control_plane = [host for host in self.hosts.values() if not host.is_worker]
        self.round_trip = round_trip
        self.tally = Tally(round_trip)

    def changed(self, host: Host, what: str) -> None:
        self.tally.changes[host.name].add(what)

    def write(self, host: Host, path: str, file: File) -> None:
        host.files[path] = file
        self.changed(host, path)

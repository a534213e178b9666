"""The lab's network: a bridge in a hub namespace that has no route out."""

import json
import shlex
from ipaddress import ip_network
from pathlib import Path

from kdeploy.lab import cache
from kdeploy.lab.daemon import Daemon
from kdeploy.lab.machine import run, wait_for
from kdeploy.support.errors import KdeployError, RefusedError
from kdeploy.support.templating import render

SUBNET = ip_network("10.213.87.0/24")
HUB_ADDRESS = str(SUBNET[1])
CALLER_ADDRESS = str(SUBNET[2])
IPV6_SUBNET = ip_network("fd6b:6465:706c::/64")
HUB_IPV6 = str(IPV6_SUBNET[1])
REGISTRY_PORT = 5000
REGISTRY = f"{HUB_ADDRESS}:{REGISTRY_PORT}"
APT_PORT = 3142
MAX_HOSTS = 200
BRIDGE = "switch"
CALLER_LINK = "kdeploy-lab"


def host_address(number: int) -> str:
    """Return the IPv4 address of the host of this number."""
    return str(SUBNET[10 + number])


class Hub:
    """The network namespace with the bridge that connects the hosts, the lab's servers and the caller."""

    def __init__(self, workspace: Path) -> None:
        self.daemon = Daemon(workspace, "hub")

    @property
    def namespace(self) -> str:
        """The path of the hub's network namespace. Raises if the lab is not running."""
        if not (pid := self.daemon.pid):
            raise KdeployError("the lab is not running", code="lab_down", remedy="Run `kdeploy lab up`.")
        return f"/proc/{pid}/ns/net"

    def command(self, *command: str | Path) -> list[str]:
        """Return the command line that runs a command in the hub's network."""
        return ["nsenter", f"--net={self.namespace}", "--", *map(str, command)]

    def start(self) -> None:
        """Create the namespace and its bridge."""
        script = render(
            "lab/hub.sh.j2", bridge=BRIDGE, address=f"{HUB_ADDRESS}/{SUBNET.prefixlen}", ipv6_address=HUB_IPV6
        )
        self.daemon.start(
            ["sh", "-c", script], lambda: "hub is ready" in self.daemon.log.read_text(), ["--net"]
        )

    def connect_caller(self) -> None:
        """Plug the caller's network namespace into the bridge, unless it already is."""
        if _caller_link_owner() == self.daemon.workspace.name:
            return
        require_free_subnet()
        self.unplug("caller")
        run(
            "ip",
            "link",
            "add",
            CALLER_LINK,
            "type",
            "veth",
            "peer",
            "name",
            "caller",
            "netns",
            self.namespace,
        )
        run(*self.command("ip", "link", "set", "caller", "master", BRIDGE, "up"))
        run("ip", "address", "add", f"{CALLER_ADDRESS}/{SUBNET.prefixlen}", "dev", CALLER_LINK)
        run("ip", "link", "set", CALLER_LINK, "up", "alias", self.daemon.workspace.name)

    def unplug(self, link: str) -> None:
        """Delete one of the hub's interfaces.

        The kernel removes a dead namespace's too, but only some time later.
        """
        if self.daemon.pid:
            run(*self.command("ip", "link", "delete", link), check=False)

    def set_cable(self, link: str, *, connected: bool) -> None:
        """Bring one of the hub's interfaces up or down, as if a cable were plugged in or pulled."""
        run(*self.command("ip", "link", "set", link, "up" if connected else "down"))

    def stop(self) -> None:
        """End the hub, and remove the caller's interface to it."""
        self.unplug("caller")
        self.daemon.kill()
        if _caller_link_owner() == self.daemon.workspace.name:
            run("ip", "link", "delete", CALLER_LINK, check=False)
            wait_for(lambda: _caller_link_owner() is None, f"the link {CALLER_LINK} to go")

    def listens(self, port: int) -> bool:
        """Return whether a server in the hub's network listens on this TCP port."""
        return bool(run(*self.command("ss", "--no-header", "--listening", "--tcp", f"sport = :{port}")))


def _caller_link_owner() -> str | None:
    """Return the name of the workspace whose lab the caller's interface leads to, or None if there is none."""
    links = json.loads(run("ip", "-json", "link", "show"))
    return next((link.get("ifalias", "") for link in links if link["ifname"] == CALLER_LINK), None)


def require_free_subnet() -> None:
    """Raise RefusedError if another lab, or anything else on this machine, uses the lab's addresses."""
    if owner := _caller_link_owner():
        note = cache.root() / owner / "directory"
        directory = shlex.quote(note.read_text(encoding="utf-8")) if note.exists() else "ITS_DIRECTORY"
        raise RefusedError(
            "another lab is running, and there is room for one at a time",
            code="lab_busy",
            remedy=f"Run `kdeploy lab down --dir {directory}` first.",
        )
    if routes := run("ip", "route", "show", "table", "all", "root", str(SUBNET)).replace("\n", "; "):
        raise RefusedError(
            f"the lab's addresses, {SUBNET}, are in use on this machine: {routes}",
            code="lab_busy",
            remedy="Give the lab its own network namespace: `unshare --net`, then `ip link set lo up`.",
        )

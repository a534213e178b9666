"""The simulator's process. It prints where the hosts listen, then a tally for each line that it reads."""

import argparse
import asyncio
import gc
import json
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import asyncssh

from benchmarks.fleet.link import SlowLink
from benchmarks.fleet.protocol import Json
from benchmarks.fleet.services import Services
from benchmarks.fleet.sshd import BastionServer, HostServer
from benchmarks.fleet.world import BASTION, Tally, World

_BASTION_ADDRESS = "127.2.0.1"


async def serve(world: World, client_key: str, bastion: bool) -> None:
    authorized, services = asyncssh.import_authorized_keys(client_key), Services(world)
    starting: Counter[str] = Counter()

    async def listen(address: str, server: Callable[[], asyncssh.SSHServer], round_trip: float) -> int:
        link: Any = SlowLink(round_trip)
        listener = await asyncssh.listen(
            address,
            0,
            tunnel=link,
            config=None,
            server_factory=server,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            authorized_client_keys=authorized,
            encoding=None,
            gss_host=None,
        )
        return int(listener.sockets[0].getsockname()[1])

    nodes: list[Json] = []
    for host in world.hosts.values():
        # Behind a bastion, the whole distance lies between kdeploy and the bastion.
        server = partial(HostServer, world, starting, host, services)
        port = await listen(host.address, server, 0 if bastion else world.round_trip)
        nodes.append(
            {
                "address": host.address,
                "port": port,
                "internal_address": host.ip,
                "hostname_override": host.name,
                "role": ["worker"] if host.is_worker else ["controlplane", "etcd"],
            }
        )
    places: Json = {"nodes": nodes}
    if bastion:
        jump = partial(BastionServer, world, starting, {(node["address"], node["port"]) for node in nodes})
        places[BASTION] = {
            "address": _BASTION_ADDRESS,
            "port": await listen(_BASTION_ADDRESS, jump, world.round_trip),
        }
    print(json.dumps(places), flush=True)

    since = time.process_time()
    while await asyncio.to_thread(sys.stdin.readline):
        tally, world.tally = world.tally, Tally(world.round_trip)
        report = {
            "cpu_seconds": time.process_time() - since,
            "requests": tally.requests,
            "workers_at_once": tally.workers_at_once,
            "logins": tally.logins,
            "startups": tally.startups,
            "changes": {name: sorted(changes) for name, changes in tally.changes.items()},
        }
        print(json.dumps(report), flush=True)
        since = time.process_time()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", type=int)
    parser.add_argument("round_trip", type=float)
    parser.add_argument("client_key")
    parser.add_argument("--bastion", action="store_true")
    arguments = parser.parse_args()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # A collection stops every host at once, which no real fleet does.
    gc.set_threshold(1_000_000)
    asyncio.run(serve(World(arguments.hosts, arguments.round_trip), arguments.client_key, arguments.bastion))


if __name__ == "__main__":
    main()

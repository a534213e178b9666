"""Decides where a host gets an image from, so that each crosses the uplink, or leaves a bundle, only once.

A control-plane host fetches the image, and passes it on. Workers serve nobody, so that one that has been broken
into cannot choose what other hosts run. Whatever fails, the host that needs the image fetches it by itself.
"""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from shlex import quote

from kdeploy.clients import transfer
from kdeploy.clients.host import Host
from kdeploy.clients.image_server import ImageServer, Offer, ServerUnreachableError, Store
from kdeploy.config import ClusterConfig
from kdeploy.desired import layout
from kdeploy.model.bundle import Bundle, architecture_of, runtime_name
from kdeploy.model.events import Notice
from kdeploy.steps.control import Control
from kdeploy.steps.pull_reporter import PullReporter
from kdeploy.steps.registry_pulls import RegistryPuller
from kdeploy.support import parallel
from kdeploy.support.errors import InputError, KdeployError, RateLimitedError
from kdeploy.support.image_reference import ImageReference

# Up to this many hosts share one server's archive, before another server is asked to make its own.
_RECEIVERS_PER_SERVER = 8

_OfferOf = Callable[[ImageServer], Offer | None]
"""Has a server make an archive of one image. It returns None if that server lacks the image."""


class ImageSupply:
    """Brings images to the hosts of one run, from any thread."""

    def __init__(
        self,
        config: ClusterConfig,
        control: Control,
        bundle: Bundle | None,
        control_plane: Callable[[], Mapping[Host, str]],
    ) -> None:
        """`control_plane` gives the hosts that may serve, the best first, each with its internal address."""
        self._config, self._control, self._bundle = config, control, bundle
        self._control_plane, self._registries = control_plane, RegistryPuller(config, control.emit)
        self._servers: dict[Host, ImageServer] = {}
        self._machines: dict[Host, str] = {}
        self._turns: dict[tuple[str, str], threading.Lock] = {}
        self._arrived: set[tuple[Host, Store, str]] = set()
        self._not_to_be_had: set[tuple[str, str]] = set()
        self._unreachable: set[tuple[Host, ImageServer]] = set()
        self._sending: Counter[ImageServer] = Counter()
        self._told: set[str] = set()
        self._lock = threading.Lock()

    def fetch_if_missing(self, host: Host, reference: str) -> None:
        """Fetch an image unless the host's Docker has it."""
        if not host.docker.has_image(reference):
            self.fetch(host, reference)

    def fetch(self, host: Host, reference: str) -> None:
        """Bring an image to a host's Docker: from another host, or else from the bundle or a registry."""
        image = ImageReference.parse(reference)
        # Docker finds a digest only under the name that it was pulled by.
        if self._config.share_images and len(self._config.nodes) > 1 and not image.digest:
            name, stores = str(image), (Store.DOCKER,)
            failure = self._stock(host, name, stores, lambda seed: self._fetch_from_outside(seed, reference))
            # The host would only meet these again.
            if failure and (failure.node == host.name or isinstance(failure, RateLimitedError)):
                failure.node = host.name
                raise failure
            if self._has(host, Store.DOCKER, name):
                return
            if self._copy(host, name, partial(_stored, name, stores), _load_command(host, name)):
                self._note(host, Store.DOCKER, name)
                return
        self._fetch_from_outside(host, reference)

    def pass_to_pods(self, host: Host, reference: str, use: str) -> None:
        """Bring an image to a host's pod runtime, if a server has it or can pull it.

        The command `use` imports it from `$archive`. A server's failure to pull it is raised.
        """
        name, stores = runtime_name(reference), (Store.PODS, Store.DOCKER)
        if failure := self._stock(host, name, stores, lambda seed: self._pull_for_pods(seed, name)):
            raise failure
        if not self._has(host, Store.PODS, name):
            self._copy(host, name, partial(_stored, name, stores), use)

    def pass_from_bundle(self, host: Host, reference: str, use: str) -> bool:
        """Bring a host one of the bundle's images for pods, and run the command `use` with it at `$archive`.

        Return False if no server could supply it.
        """
        name = runtime_name(reference)
        return self._config.share_images and (
            self._copy(host, name, partial(_stored, name, (Store.PODS,)), use)
            or self._copy(host, name, partial(self._uploaded, reference), use, spread=False)
        )

    def is_in_cluster(self, host: Host, reference: str) -> bool:
        """Whether a host that may serve this one has the image."""
        name = str(ImageReference.parse(reference))
        servers = self._servers_for(host) if self._config.share_images else ()
        return any(server.has(store, name) for server in servers for store in Store)

    def dismiss(self) -> None:
        """Tell every server to stop, without waiting for it."""
        for server in list(self._servers.values()):
            server.dismiss()

    def close(self) -> None:
        """Stop every server, and wait briefly until its archives are gone."""
        parallel.each(ImageServer.close, list(self._servers.values()))

    def _stock(
        self, host: Host, name: str, stores: tuple[Store, ...], fetch: Callable[[Host], None]
    ) -> KdeployError | None:
        """Have one server `fetch` an image for a host, unless one has it. Others that need it wait meanwhile.

        Return that server's failure. Another is asked only after a rate limit, or if that server has gone.
        """
        if not self._servers_for(host):
            return None
        key = (self._machine_of(host), name)
        with self._turns.setdefault(key, threading.Lock()):
            while (servers := self._servers_for(host)) and key not in self._not_to_be_had:
                if any(server.has(store, name) for server in servers for store in stores):
                    break
                # One host's Docker fetches all, so that shared layers come once, and in the order of need.
                own = (server for server in servers if server.host is host and Store.PODS in stores)
                seed = next(own, servers[0])
                try:
                    fetch(seed.host)
                    break
                except KdeployError as error:
                    if seed.host is not host and not seed.host.ssh.is_connected:
                        seed.failure = error
                        continue
                    if not isinstance(error, RateLimitedError):
                        self._not_to_be_had.add(key)
                    return error
        return None

    def _pull_for_pods(self, seed: Host, name: str) -> None:
        """Have a server pull an image for pods. ctr takes a login only as an argument, so then Docker pulls it."""
        if not self._registries.needs_login(name):
            with seed.transfers:
                self._registries.pull_for_pods(seed, name)
            self._note(seed, Store.PODS, name)
        elif "@" not in name:  # `docker save` drops a digest
            self._fetch_from_outside(seed, name)

    def _fetch_from_outside(self, host: Host, reference: str) -> None:
        """Bring an image to a host's Docker from the bundle, or else from a registry."""
        if self._bundle and reference in self._bundle:
            archive = self._bundle.for_docker([reference], architecture_of(self._machine_of(host)))
            with host.transfers:
                transfer.load_images(host, archive.chunks(), self._config.timeouts.pull)
        else:
            with host.transfers:
                self._registries.pull(host, reference)
        self._note(host, Store.DOCKER, str(ImageReference.parse(reference)))

    def _uploaded(self, reference: str, server: ImageServer) -> Offer:
        assert self._bundle
        archive = self._bundle.for_containerd([reference], architecture_of(server.machine))
        return server.offer_uploaded(runtime_name(reference), archive.chunks())

    def _copy(self, host: Host, name: str, offer_of: _OfferOf, use: str, *, spread: bool = True) -> bool:
        """Try the servers in turn, until one has given the host the image. Return whether one has."""

        def rank(server: ImageServer) -> tuple[int, bool]:
            return self._sending[server] // _RECEIVERS_PER_SERVER, not server.has_begun(name)

        servers = self._servers_for(host)
        for server in sorted(servers, key=rank) if spread else servers:
            try:
                if offer := offer_of(server):
                    self._send(server, offer, host, name, use)
                    return True
            except InputError:
                raise
            except KdeployError as error:
                self._explain(host, server, name, error)
        return False

    def _send(self, server: ImageServer, offer: Offer, host: Host, name: str, use: str) -> None:
        with self._lock:
            self._sending[server] += 1
        try:
            with PullReporter(host.name, name, self._control.emit) as reporter:
                server.send(offer, host, use)
                reporter.complete(offer.size)
        finally:
            with self._lock:
                self._sending[server] -= 1

    def _explain(self, host: Host, server: ImageServer, name: str, error: KdeployError) -> None:
        """Note a failed copy, and tell the user once for each server."""
        message = f"could not take {name} from {server.host.name}: {error.message}"
        if isinstance(error, ServerUnreachableError):
            self._unreachable.add((host, server))
            message += f". Hosts share images over port {layout.IMAGE_SERVER_PORT}/tcp of the control plane"
        if server.host.name not in self._told:
            self._told.add(server.host.name)
            self._control.emit(Notice(f"{message}; trying other sources", host.name))

    def _servers_for(self, host: Host) -> list[ImageServer]:
        """Return the servers that work, have the host's architecture, and are not known to be out of its reach."""
        with self._lock:
            control_plane = self._control_plane()
            for other in control_plane.keys() - self._servers.keys():
                self._servers[other] = ImageServer(other, control_plane[other], self._config.timeouts.pull)
        servers = [self._servers[other] for other in control_plane]
        if unopened := [server.open for server in servers if not (server.machine or server.failure)]:
            parallel.together(
                *unopened, *([] if host in control_plane else [partial(self._machine_of, host)])
            )
        working = [s for s in servers if not s.failure and (host, s) not in self._unreachable]
        return [server for server in working if server.machine == self._machine_of(host)]

    def _machine_of(self, host: Host) -> str:
        if (server := self._servers.get(host)) and server.machine:
            return server.machine
        if host not in self._machines:
            self._machines[host] = host.ssh.run("uname -m", timeout=host.timeout).stdout.decode().strip()
        return self._machines[host]

    def _has(self, host: Host, store: Store, name: str) -> bool:
        """Whether a host is known to have an image. The helper's arrives before the plan, which lists it too."""
        server = self._servers.get(host)
        return (host, store, name) in self._arrived or bool(server and server.has(store, name))

    def _note(self, host: Host, store: Store, name: str) -> None:
        self._arrived.add((host, store, name))
        if server := self._servers.get(host):
            server.note(store, name)


def _load_command(host: Host, name: str) -> str:
    """Return the command that loads `$archive` into a host's Docker, or else fails and leaves no such image."""
    docker, image = host.docker_cli, quote(name)
    # With the containerd image store, Docker exits 0 and lists an image that it could not unpack.
    load = f"! {docker} load --quiet <\"$archive\" 2>&1 | grep -i '^error'"
    return f"{load} && {docker} image inspect {image} >/dev/null || {{ {docker} rmi {image} >/dev/null 2>&1; false; }}"


def _stored(name: str, stores: tuple[Store, ...], server: ImageServer) -> Offer | None:
    store = next((store for store in stores if server.has(store, name)), None)
    return server.offer_stored(store, name) if store else None

"""The hosts of one run: one connection to each, and the reason why any of them failed."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

from kdeploy import catalogue
from kdeploy.clients.host import Host
from kdeploy.clients.ssh import SshPool, SshTarget
from kdeploy.config import ClusterConfig, Node, Role
from kdeploy.desired.inputs import images_for
from kdeploy.desired.layout import DataPaths
from kdeploy.engine import logins
from kdeploy.engine.helper_container import HelperContainer
from kdeploy.model.bundle import Bundle
from kdeploy.model.observed import HostSeen
from kdeploy.observe.host import observe_host, with_pod_images
from kdeploy.plan.membership import Records, Sighting
from kdeploy.state.model import Leftover, NodeRecord, State, place_of
from kdeploy.steps.control import Control
from kdeploy.steps.image_supply import ImageSupply
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError

Endpoint = tuple[str, int | None]
"""A host's SSH address and port."""
Value = TypeVar("Value")
# Up to this many hosts, the round trips that idle channels save matter more than their memory.
_MANY_HOSTS = 128
_NO_ANSWER = ("ssh_unreachable", "ssh_hangs")


class HostPool:
    """`host` gives the clients for one host. `each` works on many, and `observe` reads them through it."""

    def __init__(
        self, config: ClusterConfig, state: State | None, control: Control, bundle: Bundle | None = None
    ) -> None:
        self._config, self._state, self._control, self.bundle = config, state, control, bundle
        self.ssh = SshPool(config.timeouts.ssh, control.warn, partial(logins.with_jump_host_pin, state))
        self.images = ImageSupply(config, control, bundle, self._image_sources)
        self.helper = HelperContainer(self.images, control)
        self.allows_nat = bool(state and state.rke)
        """Whether a node's address may be translated, as RKE's files can name a host by its public address alone."""
        self.is_converging = False
        """Set for `up`: `observe` then pulls a missing helper image, and asks the components for their health."""
        records = state.nodes if state else ()
        self._records = Records(records)
        self.own_entries: Collection[Node] = ()
        """The command's own. One that has a node's name at another address is its successor, and not that node."""
        self.version = catalogue.resolve(
            state.kubernetes_version
            if state
            else config.kubernetes_version or str(catalogue.default_version())
        )
        self.paths = DataPaths(state.fixed["prefix_path"] if state else config.prefix_path)
        references = images_for(config, self.version)
        # `docker image prune` deletes the helper's image, which no container uses. The kubelet's has nsenter too.
        self._helper_images = (references["helper"], references["kubelet"])
        self._key_owners = {record.host_key: record.name for record in records if record.host_key}
        self._hosts: dict[Endpoint, Host] = {}
        self._failures: dict[Endpoint, KdeployError] = {}
        self._earlier_keys: Mapping[str, str] = {}
        self._lock = threading.Lock()
        self.is_closing = False

    def remember(self, absent: Mapping[str, KdeployError], host_keys: Mapping[str, str]) -> None:
        """Take over what the command has learnt already, by entry: which hosts are not ready, and their keys."""
        self._earlier_keys = host_keys
        for entry in self._config.nodes:
            if entry.name in absent:
                self._failures[entry.address, entry.port] = absent[entry.name]

    def record_of(self, entry: Node) -> NodeRecord | None:
        """Return an entry's record in the state that the run began with."""
        record = self._records.find(entry)
        if record and entry in self.own_entries and record.login.place != place_of(entry.address, entry.port):
            return None
        return record

    def entry_of(self, record: NodeRecord) -> Node:
        """Return a node's entry in cluster.yml, or make one up if the file no longer lists it."""
        listed = (entry for entry in self._config.nodes if self.record_of(entry) == record)
        return next(listed, None) or self.entry_for(record)

    def entry_for(self, node: NodeRecord | Leftover) -> Node:
        """Make up an entry for a host from what the state remembers of it."""
        return logins.unlisted_entry(self._config, node)

    def target(self, entry: Node) -> SshTarget:
        """Return all that is needed to log in to a host and to verify its key."""
        target = logins.node_target(entry, self.record_of(entry), self._state)
        pinned_key = target.pinned_key or self._earlier_keys.get(entry.name)
        return replace(
            target, pinned_key=pinned_key, bastion=self.bastion_target(), key_owners=self._key_owners
        )

    def bastion_target(self) -> SshTarget | None:
        return logins.bastion_target(self._config, self._state)

    def bastion_keys(self) -> dict[str, str]:
        """Return the keys that the bastion and the ProxyJump hosts showed in this run, for the state to pin."""
        return self.ssh.jump_host_keys()

    def may_be_nat(self, entry: Node) -> bool:
        """Whether the host need not have the entry's address on any of its interfaces."""
        return self.allows_nat and entry.internal_address == entry.address

    def host(self, entry: Node) -> Host:
        """Return the clients for a host. They log in when they are first used."""
        with self._lock:
            if (endpoint := (entry.address, entry.port)) not in self._hosts:
                self._hosts[endpoint] = self._new_host(entry)
            return self._hosts[endpoint]

    def each(self, work: Callable[[Node], Value], entries: Sequence[Node]) -> list[Value | KdeployError]:
        """Log in to each host and run `work` for it, on at most `concurrency` hosts at a time.

        A host's error takes the place of its result, and is remembered, so that no later call waits for
        that host again. A host that accepts the login but runs no command fails within two SSH timeouts.
        """

        def attempt(entry: Node) -> Value:
            if failure := self.failure(entry):
                raise failure
            try:
                ssh = self.host(entry).ssh
                ssh.open()
                with ssh.noticing_a_hang():
                    return work(entry)
            except KdeployError as error:
                error.node = error.node or entry.name
                self._failures[entry.address, entry.port] = error
                raise

        return parallel.attempt_each(attempt, entries, self._config.concurrency)

    def observe(self, entries: Sequence[Node]) -> list[Sighting]:
        """Read each host's facts, containers, images and files, or give the error that prevented it."""
        return self.each(self._observe_one, entries)

    def failure(self, entry: Node) -> KdeployError | None:
        """Return the error with which this host failed in `each`, if it did."""
        return self._failures.get((entry.address, entry.port))

    def failures(self, entries: Sequence[Node]) -> list[KdeployError]:
        return list(filter(None, map(self.failure, entries)))

    def dismiss_helpers(self) -> None:
        """Tell every idle root shell, and every image server, to end. It waits for none."""
        self.images.dismiss()
        for host in list(self._hosts.values()):
            host.root.dismiss()

    def close(self, *, gently: bool) -> None:
        """Close every connection. With `gently`, first wait briefly for the helper containers to go."""
        self.is_closing = True
        if gently:
            self.dismiss_helpers()
            self.images.close()
            parallel.each(
                lambda host: host.root.close(), list(self._hosts.values()), self._config.concurrency
            )
        self.ssh.close()

    def for_state(self, config: ClusterConfig, state: State | None) -> "HostPool":
        """Return a new pool for a state that was read through this one. It does not wait again for dead hosts."""
        pool = HostPool(config, state, self._control, self.bundle)
        pool._failures = {key: error for key, error in self._failures.items() if error.code in _NO_ANSWER}
        return pool

    def _new_host(self, entry: Node) -> Host:
        ssh = self.ssh.connection(self.target(entry))
        ssh.fence = self._control.require_hold
        ssh.is_one_of_many = not entry.is_critical and len(self._hosts) >= _MANY_HOSTS
        is_new = bool(self._state) and not self.record_of(entry)
        ssh.keeps_a_spare = entry.is_critical or (is_new and not ssh.is_one_of_many)
        timeout = self._config.timeouts.docker
        return Host(entry.name, ssh, entry.docker_socket, entry.sudo, self._helper_images, timeout)

    @cached_property
    def _control_plane(self) -> list[Node]:
        """The control plane's entries. Those with etcd come last, as serving images keeps a disk busy."""
        entries = (entry for entry in self._config.nodes if Role.CONTROLPLANE in entry.roles)
        return sorted(entries, key=lambda entry: Role.ETCD in entry.roles)

    def _image_sources(self) -> dict[Host, str]:
        return {self.host(e): e.internal_address for e in self._control_plane if not self.failure(e)}

    def _observe_one(self, entry: Node) -> HostSeen:
        host, retry = self.host(entry), self._control.retry
        seen = retry(
            lambda: observe_host(
                host,
                entry,
                self.paths,
                may_be_nat=self.may_be_nat(entry),
                with_health=self.is_converging,
                install_helper=self.helper.install_if_missing if self.is_converging else None,
            )
        )
        return retry(lambda: with_pod_images(host, seen, self.paths)) if self.bundle else seen

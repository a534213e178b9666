"""Turns cluster.yml's entries and the state's records into reachable hosts."""

import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TypeVar

from kdeploy import catalogue
from kdeploy.clients.host import Host
from kdeploy.clients.root_shell import NoHelperImageError
from kdeploy.clients.ssh import SshPool, SshTarget
from kdeploy.config import ClusterConfig, Node, SshLogin
from kdeploy.desired.inputs import images_for
from kdeploy.desired.layout import DataPaths
from kdeploy.model.bundle import Bundle
from kdeploy.observe.host import observe_host, with_pod_images
from kdeploy.plan.membership import Records, Sighting
from kdeploy.state.model import Leftover, NodeRecord, State
from kdeploy.steps import images
from kdeploy.steps.control import Control, StoppedError
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError
from kdeploy.support.image_reference import is_listed

Place = tuple[str, int | None]
Value = TypeVar("Value")
# Up to here, the round trips that idle channels save matter more than their memory.
_MANY_HOSTS = 128


class HostPool:
    def __init__(
        self, config: ClusterConfig, state: State | None, control: Control, bundle: Bundle | None = None
    ) -> None:
        self._config, self._state, self._control, self.bundle = config, state, control, bundle
        self.ssh = SshPool(config.timeouts.ssh)
        self.allows_nat = bool(state and state.rke)
        """RKE's files name hosts by an outside address alone."""
        self._hosts: dict[Place, Host] = {}
        self._failures: dict[Place, KdeployError] = {}
        self._installing: dict[Host, threading.Lock] = {}
        self._lock = threading.Lock()
        self._is_closing = False
        self.converges = False
        """`observe` also pulls the helper's image where it is missing, and asks how the components are."""
        self.record_of = Records(state.nodes if state else ()).find
        """By the state that the run began with."""
        self._key_owners = {r.host_key: r.name for r in (state.nodes if state else ()) if r.host_key}
        self.version = catalogue.resolve(
            state.kubernetes_version
            if state
            else config.kubernetes_version or str(catalogue.default_version())
        )
        references = images_for(config, self.version)
        # `docker image prune` takes the helper, which no container uses; the kubelet's image has nsenter too.
        self._helpers = (references["helper"], references["kubelet"])
        self.paths = DataPaths(state.fixed["prefix_path"] if state else config.prefix_path)

    def entry_of(self, record: NodeRecord) -> Node:
        """The node's own entry in cluster.yml, where it has one."""
        return next((e for e in self._config.nodes if self.record_of(e) == record), None) or self.entry_for(
            record
        )

    def entry_for(self, node: NodeRecord | Leftover) -> Node:
        """An entry for a host that cluster.yml no longer lists, with whatever key is still at hand."""
        login, lender = node.login, self._config.nodes[0]
        values: dict[str, object] = {
            "address": login.address,
            "port": login.port,
            "user": login.user,
            "docker_socket": login.docker_socket,
            "sudo": login.sudo,
            "hostname_override": node.name,
            "internal_address": node.ip if isinstance(node, NodeRecord) else "",
            "roles": node.roles if isinstance(node, NodeRecord) else frozenset(),
            "host_key": None,
        }
        if login.key_path and (key := Path(login.key_path).expanduser()).exists():
            certificate = Path(login.certificate_path).expanduser() if login.certificate_path else None
            values |= {"ssh_key": None, "ssh_key_path": key, "ssh_cert": None, "ssh_cert_path": certificate}
        return lender.model_copy(update=values)

    def host(self, entry: Node) -> Host:
        with self._lock:
            if (place := (entry.address, entry.port)) not in self._hosts:
                ssh, timeout = self.ssh.connection(self.target(entry)), self._config.timeouts.docker
                ssh.fence = self._control.require_hold
                is_newcomer = bool(self._state) and not self.record_of(entry)
                ssh.is_one_of_many = not entry.is_critical and len(self._hosts) >= _MANY_HOSTS
                ssh.keeps_a_spare = entry.is_critical or (is_newcomer and not ssh.is_one_of_many)
                self._hosts[place] = Host(
                    entry.name, ssh, entry.docker_socket, entry.sudo, self._helpers, timeout
                )
                self._installing[self._hosts[place]] = threading.Lock()
                if self.bundle:
                    images.prefer_bundle(self._hosts[place], self.bundle)
            return self._hosts[place]

    def target(self, entry: Node) -> SshTarget:
        state = self._state
        record = self.record_of(entry)
        trusted = state.trusted_host_keys.get(entry.name) if state else None
        pin = trusted or (record.host_key if record else None)
        outranks = bool(trusted or (record and record.host_key_trusted))
        target = _target(entry.name, entry, pin, outranks, self.bastion_target())
        return replace(target, key_owners=self._key_owners)

    def bastion_target(self) -> SshTarget | None:
        if not (bastion := self._config.bastion_host):
            return None
        pin = self._state.bastion_host_keys.get(bastion.address) if self._state else None
        return _target(bastion.address, bastion, pin, False, None)

    def bastion_keys(self) -> dict[str, str]:
        keys = (host.ssh.bastion_host_key for host in self._hosts.values())
        key = next(filter(None, keys), None)
        return {self._config.bastion_host.address: key} if self._config.bastion_host and key else {}

    def may_be_nat(self, entry: Node) -> bool:
        return self.allows_nat and entry.internal_address == entry.address

    def failure(self, entry: Node) -> KdeployError | None:
        return self._failures.get((entry.address, entry.port))

    def failures(self, entries: Sequence[Node]) -> list[KdeployError]:
        return list(filter(None, map(self.failure, entries)))

    def connect(self, entries: Sequence[Node]) -> list[Node]:
        """Logs in and opens a root shell where it can. Returns the entries whose hosts lack the helper's image."""
        return self._select(self._connect, entries)

    def connect_ahead(self, entries: Sequence[Node], with_helper: Collection[Node]) -> None:
        """In the background, so that logins overlap other work. A failure shows when the host is next used."""
        # Starting a helper is work on a host, which `concurrency` bounds.
        has_room = len(entries) <= self._config.concurrency

        def connect(entry: Node) -> None:
            host = self.host(entry)
            host.ssh.open()
            if has_room and entry in with_helper and not self._is_closing:
                self._ready_helper(entry)

        def connect_all() -> None:
            with suppress(StoppedError, RuntimeError):  # the run, or Python itself, has ended first
                self._each(connect, entries)

        threading.Thread(target=connect_all, daemon=True).start()

    def where(self, holds: Callable[[Host], bool], entries: Sequence[Node]) -> list[Node]:
        """`holds` may be a host's first work."""

        def ask(entry: Node) -> bool:
            host = self.host(entry)
            host.ssh.open()
            with host.ssh.noticing_a_hang():
                return self._control.retry(lambda: holds(host))

        return self._select(ask, entries)

    def install_helper(self, entries: Sequence[Node]) -> None:
        self._each(lambda entry: self._install_helper(self.host(entry)), entries)

    def observe(self, entries: Sequence[Node]) -> list[Sighting]:
        grows = self.converges and not all(map(self.record_of, entries))

        def observe_one(entry: Node) -> Sighting:
            host, retry = self.host(entry), self._control.retry
            host.ssh.open()
            read = partial(
                observe_host,
                host,
                entry,
                self.paths,
                may_be_nat=self.may_be_nat(entry),
                with_health=self.converges,
                keep_shell=grows and self._hears_of_newcomers(entry),
                supply_helper=partial(self._supply_helper, host),
            )
            with host.ssh.noticing_a_hang():
                seen = retry(read)
            return retry(lambda: with_pod_images(host, seen, self.paths)) if self.bundle else seen

        return self._each(observe_one, entries)

    def dismiss_helpers(self) -> None:
        for host in list(self._hosts.values()):
            host.root.dismiss()

    def close(self, *, gently: bool) -> None:
        self._is_closing = True
        if gently:
            self.dismiss_helpers()
            parallel.each(
                lambda host: host.root.close(), list(self._hosts.values()), self._config.concurrency
            )
        self.ssh.close()

    def _hears_of_newcomers(self, entry: Node) -> bool:
        """Through its copy of the state, or through its routes."""
        record = self.record_of(entry)
        if not (record and record.joined) or (self._state and self._state.is_converting):
            return False
        return record.is_critical or self._config.network.plugin == "static"

    def _connect(self, entry: Node) -> bool:
        host = self.host(entry)
        host.ssh.open()
        # Each starts a docker command on the host. Docker's own failure has the better diagnosis.
        # Even an empty call first asks the daemon for its version.
        tasks = (host.root.open, lambda: host.docker.call(lambda _: None))
        with host.ssh.noticing_a_hang():
            of_helper, of_docker = parallel.attempt_each(self._control.retry, tasks)
        for outcome in (of_docker, of_helper):
            if isinstance(outcome, KdeployError) and not isinstance(outcome, NoHelperImageError):
                raise outcome
        return isinstance(of_helper, NoHelperImageError)

    def _ready_helper(self, entry: Node) -> None:
        """Whatever fails here fails again when the host is observed, which has the better diagnosis."""
        host = self.host(entry)

        def start() -> None:
            with self._installing[host]:
                try:
                    host.root.open()
                except NoHelperImageError:
                    if self._state:  # a first install pulls nothing until its critical hosts have answered
                        self._install_helper(host)

        with host.ssh.noticing_a_hang(), suppress(KdeployError):
            parallel.together(start, lambda: host.docker.call(lambda _: None))

    def _supply_helper(self, host: Host, present: frozenset[str]) -> None:
        has_helper = any(is_listed(image, present) for image in self._helpers)
        with self._installing[host]:
            if self.converges and not has_helper and not host.root.is_open:
                self._install_helper(host)

    def _install_helper(self, host: Host) -> None:
        self._control.retry(lambda: images.fetch(host, self._helpers[0], self._config))
        host.root.open()

    def _select(self, work: Callable[[Node], bool], entries: Sequence[Node]) -> list[Node]:
        return list(compress(entries, (outcome is True for outcome in self._each(work, entries))))

    def _each(self, work: Callable[[Node], Value], entries: Sequence[Node]) -> list[Value | KdeployError]:
        """A host that has failed once is not made to time out again."""

        def once(entry: Node) -> Value:
            if failure := self.failure(entry):
                raise failure
            try:
                return work(entry)
            except KdeployError as error:
                error.node = error.node or entry.name
                self._failures[entry.address, entry.port] = error
                raise

        return parallel.attempt_each(once, entries, self._config.concurrency)


def _target(
    name: str, login: SshLogin, pin: str | None, trust_pin: bool, bastion: SshTarget | None
) -> SshTarget:
    key, passphrase, certificate = (
        secret.get_secret_value() if secret else None
        for secret in (login.ssh_key, login.ssh_key_passphrase, login.ssh_cert)
    )
    return SshTarget(
        name=name,
        address=login.address,
        port=login.port,
        user=login.user,
        key=key,
        key_path=login.ssh_key_path,
        passphrase=passphrase,
        certificate=certificate,
        certificate_path=login.ssh_cert_path,
        use_agent=login.ssh_agent_auth,
        proxy_command=login.ssh_proxy_command,
        host_key=login.host_key,
        pinned_key=pin,
        trust_pin=trust_pin,
        bastion=bastion,
    )

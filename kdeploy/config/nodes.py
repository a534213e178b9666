"""Nodes and the bastion, and how to log in to them."""

import re
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from kdeploy.config import syntax
from kdeploy.config.fields import (
    Block,
    Choice,
    Host,
    Items,
    LabelKey,
    Labels,
    LabelValue,
    LocalPath,
    Port,
    Secret,
    Word,
    any_case,
    as_list,
    setting,
    spelled,
)

MAX_NODES = 5000
OWN_KEYS = ("address", "internal_address", "hostname_override", "host_key")
"""The keys that no two nodes share."""


class Role(StrEnum):
    ETCD = "etcd"
    CONTROLPLANE = "controlplane"
    WORKER = "worker"


_OTHER_ROLE_NAMES = {
    "master": "the role is called controlplane",
    "node": "the role is called worker",
}
RoleName = Annotated[Role, any_case(instead=_OTHER_ROLE_NAMES)]
PoolName = Annotated[str, spelled(syntax.dns_label)]
Effect = Choice[Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]]


def _host_key(text: str) -> str:
    """Validate a host key, and return its fingerprint or its type and key, without host name or comment."""
    if re.fullmatch(r"SHA256:[A-Za-z0-9+/]{43}=?", text):
        return text.rstrip("=")
    # ssh-keyscan and known_hosts put the host's name first.
    if match := re.fullmatch(
        r"(?:\S+\s+)?((?:ssh|ecdsa)-\S+)\s+(AAAA[A-Za-z0-9+/]{40,}={0,2})(?:\s.*)?", text
    ):
        return f"{match[1]} {match[2]}"
    raise ValueError("must be a public key line (ssh-ed25519 AAAA...) or a fingerprint (SHA256:...)")


def _socket(text: str) -> str:
    path = syntax.one_line(text).removeprefix("unix://")
    if not path.startswith("/"):
        raise ValueError("must be the absolute path of a Unix socket on the host")
    return path


class Taint(Block):
    key: LabelKey = setting(..., "The taint's key.")
    value: LabelValue = setting("", "The taint's value.")
    effect: Effect = setting(..., "What happens to pods that do not tolerate the taint.")


class SshCredentials(Block):
    """Given at the top level, these apply to every host that does not give its own."""

    ssh_key: Secret | None = setting(
        None, "The content of the SSH private key. If `ssh_key_path` is set too, this key is used."
    )
    ssh_key_path: LocalPath | None = setting(
        None,
        "The path of the SSH private key on your machine. If no key is set, kdeploy tries the keys that "
        "`ssh` would.",
    )
    ssh_key_passphrase: Secret | None = setting(
        None, "The passphrase of the SSH private key, if the key is encrypted."
    )
    ssh_cert: Secret | None = setting(None, "The content of an OpenSSH user certificate for the private key.")
    ssh_cert_path: LocalPath | None = setting(
        None, "The path of an OpenSSH user certificate on your machine."
    )
    ssh_agent_auth: bool = setting(False, "Log in with the keys in your SSH agent, and read no key file.")
    ssh_proxy_command: Word | None = setting(
        None,
        "A command through which to connect, like OpenSSH's `ProxyCommand`. With `bastion_host`, the "
        "top-level command is used to reach the bastion.",
    )
    sudo: bool = setting(
        False, "Run Docker on the host through `sudo -n`. The SSH user needs sudo without a password."
    )


class SshLogin(SshCredentials):
    address: Host = setting(..., "The IP address or host name that kdeploy connects to over SSH.")
    port: Port | None = setting(None, "The SSH port. If unset, it comes from `~/.ssh/config`, or else is 22.")
    user: Annotated[str, spelled(syntax.user)] | None = setting(
        None, "The SSH user. If unset, it comes from `~/.ssh/config`, or else is your local user name."
    )
    host_key: Annotated[str, spelled(_host_key)] | None = setting(
        None,
        "The SSH host key that the host must present, as a public key line or a `SHA256:` fingerprint. If "
        "unset, kdeploy checks the state file and known_hosts, and otherwise trusts the key on first use.",
    )

    def inheriting(self, cluster: SshCredentials, *names: str) -> Self:
        """Return a copy that takes the cluster's key and certificate, and the named settings, where it has
        none.
        """
        wanted = ["ssh_key_passphrase", *names]
        if not (self.ssh_key or self.ssh_key_path):
            wanted += ["ssh_key", "ssh_key_path"]
        if not (self.ssh_cert or self.ssh_cert_path):
            wanted += ["ssh_cert", "ssh_cert_path"]
        login = self.model_copy()
        login._settle(
            ssh_agent_auth=self.ssh_agent_auth or cluster.ssh_agent_auth,
            **{name: getattr(cluster, name) for name in wanted if not self.is_set(name)},
        )
        return login


class Bastion(SshLogin):
    pass


class Node(SshLogin):
    roles: Annotated[frozenset[RoleName], BeforeValidator(as_list)] = setting(
        ...,
        "What the node runs: `etcd`, the Kubernetes control plane (`controlplane`), your workloads "
        "(`worker`), or several of these.",
        alias="role",
    )
    internal_address: Host = setting(
        "",
        "The IPv4 address or host name at which the other nodes reach this node. If unset, `address` is used.",
    )
    hostname_override: Word | None = setting(
        None, "The node's name in Kubernetes, converted to lower case. If unset, `address` is the name."
    )
    docker_socket: Annotated[str, spelled(_socket)] = setting(
        "/var/run/docker.sock", "The path of Docker's socket on the host."
    )
    pool: PoolName | None = setting(None, "The name of the entry in `pools` that this node belongs to.")
    labels: Labels = setting(dict, "Kubernetes labels to set on the node.")
    taints: Items[Taint] = setting((), "Kubernetes taints to set on the node.")

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        self._settle(internal_address=self.internal_address or self.address)
        return self

    @property
    def name(self) -> str:
        """The node's name in Kubernetes."""
        return (self.hostname_override or self.address).lower().removesuffix(".")

    @property
    def is_critical(self) -> bool:
        """Whether the node runs etcd or the control plane."""
        return bool(self.roles - {Role.WORKER})

    def __hash__(self) -> int:
        return hash((self.name, self.address))

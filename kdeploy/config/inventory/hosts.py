"""Imports an inventory's hosts as nodes and a bastion."""

import re
import shlex
from typing import Any

from kdeploy.config import document, syntax
from kdeploy.config.inventory.model import Inventory, Variables, is_template
from kdeploy.config.inventory.pools import import_pools
from kdeploy.config.starter import Draft, parse_login
from kdeploy.support.errors import InputError
from kdeploy.support.text_files import UnreadableError

ROLE_GROUPS = {
    "controlplane": ("kube_control_plane", "kube_master"),
    "etcd": ("etcd",),
    "worker": ("kube_node",),
}
# Where both spellings are set, Ansible's ssh connection takes the one with `ssh` in it.
LOGIN_VARIABLES = {
    "address": ("ansible_ssh_host", "ansible_host"),
    "port": ("ansible_ssh_port", "ansible_port"),
    "user": ("ansible_ssh_user", "ansible_user"),
    "ssh_key_path": ("ansible_ssh_private_key_file", "ansible_private_key_file"),
}


def import_hosts(inventory: Inventory, draft: Draft, user: str | None) -> Variables:
    """Add the nodes, their pools and the bastion to the draft.

    Return the variables of the first control-plane host, which stand for the cluster's.
    """
    members = {role: inventory.members(*groups) for role, groups in ROLE_GROUPS.items()}
    for role in ("controlplane", "etcd"):
        if not members[role]:
            raise UnreadableError(f"has no host in the group {' or '.join(ROLE_GROUPS[role])}")
    variables = inventory.variables()
    bastions = inventory.members("bastion") | ({"bastion"} & variables.keys())
    left_out, entries = [], {}
    for name, host in variables.items():
        if name in bastions and "bastion_host" not in draft.settings:
            draft.settings["bastion_host"] = _login(host, draft, user)
        if roles := [role for role in members if name in members[role]]:
            entries[name] = _node(host, roles, draft, user)
        elif name not in bastions:
            left_out.append(name)
    draft.nodes += entries.values()
    import_pools(inventory, variables, draft, entries)
    if left_out:
        draft.notes.append(
            f"These hosts were not imported, because they have no Kubernetes role: {', '.join(left_out)}."
        )
    _move_to_top_level(draft, "ssh_key_path")
    _move_to_top_level(draft, "ssh_proxy_command")
    _adopt_jump_host(draft)
    return next(host for name, host in variables.items() if name in members["controlplane"])


def plain_value(host: Variables, draft: Draft, *names: str) -> Any:
    """Return the value of the first of these variables that is set.

    If only Ansible can work it out, add a note to the draft and return None.
    """
    value = host.get(*names)
    if is_template(value):
        name = next(name for name in names if host.get(name) == value)
        draft.notes.append(f"{name} is a template or encrypted, and was not imported.")
        return None
    return _with_plain_strings(value)


def _with_plain_strings(value: Any) -> Any:
    """Return a value with each scalar as an ordinary string."""
    if isinstance(value, dict):
        return {key: _with_plain_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_plain_strings(item) for item in value]
    return None if value is None else str(value)


def structured_value(host: Variables, draft: Draft, name: str, kind: type) -> Any:
    """Return a variable that must be a list or a mapping, as `kind` says.

    An INI file holds one as a Python literal, which reads as YAML.
    """
    value = plain_value(host, draft, name)
    if isinstance(value, str):
        try:
            value = _with_plain_strings(document.parse(value).data)
        except UnreadableError:
            value = "unreadable"
    if value and not isinstance(value, kind):
        raise UnreadableError(f"{name} of {host.host} must be a {'list' if kind is list else 'mapping'}")
    return value or kind()


def _login(host: Variables, draft: Draft, user: str | None) -> dict[str, Any]:
    """Return a host's SSH keys of the cluster file: address, port, user and key path."""
    if is_template(host.get(*LOGIN_VARIABLES["address"])):
        raise UnreadableError(f"ansible_host of {host.host} is a template; write the address itself")
    login = {key: plain_value(host, draft, *names) for key, names in LOGIN_VARIABLES.items()}
    if user and login["user"] not in (None, user):
        draft.notes.append(f"The inventory's ansible_user overrides --user {user}, as it does in Ansible.")
    login |= {"address": login["address"] or host.host, "user": login["user"] or user}
    if re.fullmatch("[0-9]{1,5}", str(login["port"])):
        login["port"] = int(login["port"])
    if host.get("ansible_password", "ansible_ssh_pass", "ansible_ssh_password"):
        draft.notes.append("SSH passwords were not imported: kdeploy logs in with keys.")
    return {key: value for key, value in login.items() if value}


def _node(host: Variables, roles: list[str], draft: Draft, user: str | None) -> dict[str, Any]:
    """Return a host's entry for `nodes`."""
    login = _login(host, draft, user)
    address = login.pop("address")
    internal = plain_value(host, draft, "ip", "access_ip")
    if host.get("ip") and host.get("access_ip") not in (None, host.get("ip")):
        draft.notes.append("access_ip was not imported: nodes reach each other at `ip`.")
    written_name = str(plain_value(host, draft, "kube_override_hostname", "k8s_nodename") or host.host)
    name = re.sub("[_:]+", "-", written_name.lower())
    if name != written_name.lower():
        draft.notes.append(
            f"{written_name} is named {name}, since Kubernetes allows no '_' or ':' in a name."
        )
    if syntax.ip_or_none(written_name) is None and not syntax.is_dns_name(name.removesuffix(".")):
        raise UnreadableError(f"{written_name!r} cannot be a node's name: use letters, digits, '-' and '.'")
    node = {
        "address": address,
        "internal_address": internal if internal != address else None,
        "hostname_override": name if name != str(address).lower() else None,
        **login,
        "role": roles,
        "labels": structured_value(host, draft, "node_labels", dict),
        "taints": [_taint(text, host) for text in structured_value(host, draft, "node_taints", list)],
        **_ssh_route(host, draft),
    }
    return {key: value for key, value in node.items() if value}


def _taint(text: object, host: Variables) -> dict[str, str]:
    match = re.fullmatch(r"(?P<key>[^=:]+)(?:=(?P<value>[^:]*))?:(?P<effect>\w+)", str(text))
    if not match:
        raise UnreadableError(f"node_taints of {host.host} must be a list of key=value:Effect")
    return {key: value for key, value in match.groupdict().items() if value}


def _ssh_route(host: Variables, draft: Draft) -> dict[str, str]:
    """Return the ProxyCommand or the jump host among Ansible's extra SSH arguments."""
    names = ("ansible_ssh_common_args", "ansible_ssh_extra_args")
    try:
        words = [word for name in names for word in shlex.split(str(plain_value(host, draft, name) or ""))]
    except ValueError:
        raise UnreadableError(f"the SSH arguments of {host.host} have a quote that is not closed") from None
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if match := re.fullmatch(r"(?i:(?:-o)?ProxyCommand)[= ]\s*(.+)", word):
            return {"ssh_proxy_command": match[1].strip('"')}
        if match := re.fullmatch(r"(?:(?i:(?:-o)?ProxyJump)[= ]|-J)\s*(.*)", word):
            return {"jump": match[1] or following}
    if words:
        draft.notes.append("Extra SSH arguments were not imported; put them in ~/.ssh/config.")
    return {}


def _move_to_top_level(draft: Draft, key: str) -> None:
    """Move a key to the top level if every node has the same value for it."""
    shared = draft.nodes[0].get(key)
    if shared and all(node.get(key) == shared for node in draft.nodes):
        draft.settings[key] = shared
        for node in draft.nodes:
            del node[key]


def _adopt_jump_host(draft: Draft) -> None:
    """Make the nodes' jump host the `bastion_host`, if they all share one and there is no bastion yet."""
    jumps = {node.pop("jump", None) for node in draft.nodes}
    if "bastion_host" in draft.settings:
        # With a bastion, the proxy command was Ansible's way to go through it.
        for holder in (draft.settings, *draft.nodes):
            holder.pop("ssh_proxy_command", None)
    elif jumps != {None}:
        try:
            draft.settings["bastion_host"] = parse_login(jumps.pop() if len(jumps) == 1 else "")
        except InputError:
            draft.notes.append("Several jump hosts were not imported; put them in ~/.ssh/config.")

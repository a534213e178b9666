"""Hosts, groups and variables, with Ansible's rules for ranges and precedence."""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kdeploy.config.nodes import MAX_NODES
from kdeploy.config.problems import shown
from kdeploy.support.text_files import UnreadableError

_RANGE = re.compile(r"\[([0-9]{0,9}|[A-Za-z]):([0-9]{1,9}|[A-Za-z])(?::([1-9][0-9]{0,8}))?\]")
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_MAX_ENTRIES = 40 * MAX_NODES


@dataclass
class Group:
    """An inventory's group. Its hosts and children are dicts only to keep their order."""

    hosts: dict[str, None] = field(default_factory=dict)
    children: dict[str, None] = field(default_factory=dict)
    variables: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Variables:
    """The variables that apply to one host."""

    host: str
    values: dict[str, Any]

    def get(self, *names: str) -> Any:
        """Return the first of these variables that is set, with plain `{{ name }}` references filled in."""
        value = next((self.values[name] for name in names if self.values.get(name) not in (None, "")), None)
        for _ in range(5):
            if isinstance(value, str) and len(value) < 1000:
                value = _VARIABLE.sub(self._substitute, value)
        return value

    def _substitute(self, match: re.Match[str]) -> str:
        """Return a reference's value. A reference that is unknown, or may be to a secret, stays as it is."""
        value = self.values.get(match[1])
        is_secret = re.search("pass|secret|token|vault", match[1], re.IGNORECASE)
        return value if isinstance(value, str) and len(value) < 1000 and not is_secret else match[0]


def is_template(value: object) -> bool:
    """Return whether a value is a Jinja template or is encrypted, so that only Ansible can work it out."""
    return any(mark in str(value) for mark in ("{{", "{%", "$ANSIBLE_VAULT"))


def group_name(text: str) -> str:
    """Normalize a group's name.

    kubespray and kubeasz each changed their groups from `kube-node` to `kube_node`.
    """
    return text.replace("-", "_")


@dataclass
class Inventory:
    """An Ansible inventory: each host's own variables, and the groups."""

    hosts: dict[str, dict[str, Any]] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=lambda: {"all": Group()})
    entries: int = 0

    def group(self, name: str) -> Group:
        """Return the group of this name, creating it if need be."""
        return self.groups.setdefault(group_name(name), Group())

    def add_hosts(self, pattern: str, group: str, variables: dict[str, Any], line: int | None) -> None:
        """Add the hosts of a pattern such as `node[01:10]:2222` to a group."""
        match = re.fullmatch(r"((?:[^:\[\]]|\[[^\]]*\])+):([0-9]+)", pattern)
        port = {"ansible_port": match[2]} if match else {}
        for name in _expand(match[1] if match else pattern, line):
            self.hosts.setdefault(name, {}).update(port | variables)
            self.group(group).hosts[name] = None
            self.entries += 1
            if len(self.hosts) > MAX_NODES or self.entries > _MAX_ENTRIES:
                raise UnreadableError(f"has more than {MAX_NODES:,} hosts, the most for one cluster", line)

    def adopt_groups_listed_as_hosts(self) -> list[str]:
        """Treat a group that is listed as a host as a child group, and return a note for each.

        People write `[etcd]` for `[etcd:children]`, and mean the group.
        """
        notes = []
        for name, variables in list(self.hosts.items()):
            meant = self.groups.get(group_name(name))
            if variables or not meant or name in meant.hosts or not (meant.hosts or meant.children):
                continue
            del self.hosts[name]
            for parent, group in self.groups.items():
                if name in group.hosts:
                    del group.hosts[name]
                    group.children[group_name(name)] = None
                    notes.append(f"{name}, listed as a host of {parent}, was read as the group of that name.")
        return notes

    def members(self, *names: str) -> set[str]:
        """Return the hosts of these groups and of all groups below them."""
        reached, waiting = set(), [name for name in names if name in self.groups]
        while waiting:
            if (name := waiting.pop()) not in reached:
                reached.add(name)
                waiting += self.groups[name].children
        return {host for name in reached for host in self.groups[name].hosts}

    def variables(self) -> dict[str, Variables]:
        """Return each host's variables, merged by Ansible's precedence.

        A child group wins over its parent, a later name over its sibling, and the host over all.
        """
        seen = {host: dict(self.groups["all"].variables) for host in self.hosts}
        depths = self._depths()
        for name in sorted(self.groups.keys() - {"all"}, key=lambda name: (depths[name], name)):
            if values := self.groups[name].variables:
                for host in self.members(name):
                    seen[host].update(values)
        return {
            host: Variables(host, seen[host] | own | {"inventory_hostname": host})
            for host, own in self.hosts.items()
        }

    def _depths(self) -> dict[str, int]:
        """Return how far each group is below `all`. Raises UnreadableError for a cycle."""
        depths = dict.fromkeys(self.groups, 1) | {"all": 0}
        for _ in range(100):
            deeper = [
                (depths[name] + 1, child)
                for name, group in self.groups.items()
                for child in group.children
                if depths[child] <= depths[name]
            ]
            if not deeper:
                return depths
            depths |= {child: depth for depth, child in sorted(deeper)}
        raise UnreadableError(
            f"the group {shown(deeper[0][1])} is listed among its own children; remove the cycle"
        )


def _expand(pattern: str, line: int | None) -> Iterator[str]:
    """Yield each host name of a pattern, expanding ranges such as `[01:10]` and `[a:f]`."""
    match = _RANGE.search(pattern)
    if len(pattern) > 253 or (not match and re.search(r"[\[\]=\s]", pattern) and "::" not in pattern):
        raise UnreadableError("expected a host's name, or a range such as node[01:10]", line)
    if not match:
        yield pattern
        return
    first, last, step = match[1] or "0", match[2], int(match[3] or 1)
    items: Iterator[str] = iter(())
    if first.isdigit() and last.isdigit():
        width = len(first) if first.startswith("0") else 0
        items = (str(number).zfill(width) for number in range(int(first), int(last) + 1, step))
    elif first.isalpha() and last.isalpha():
        letters = string.ascii_letters
        items = iter(letters[letters.index(first) : letters.index(last) + 1 : step])
    is_empty = True
    for item in items:
        is_empty = False
        yield from _expand(pattern[: match.start()] + item + pattern[match.end() :], line)
    if is_empty:
        raise UnreadableError(
            f"the range {match[0]} must go from low to high, with either numbers or letters at both ends",
            line,
        )

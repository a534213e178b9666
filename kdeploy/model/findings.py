"""The names of the preflight checks, and what they report."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kdeploy.support.errors import InputError, KdeployError, RefusedError, combine, counted

SKIPPABLE = (
    "systemd",
    "tools",
    "docker",
    "docker-version",
    "containerd-version",
    "snap-docker",
    "cgroups",
    "processor",
    "modules",
    "interface",
    "swap",
    "disk",
    "clock",
    "ports-free",
    "ports-open",
    "resolv-conf",
    "leftovers",
    "selinux",
    "firewall",
    "proxy",
    "registry",
    "api-endpoint",
    "api-vip",
    "docker-settings",
    "mount-helpers",
)
PORT_CHECKS = ("ports-free", "ports-open")
SSH = "ssh"
FOREIGN = "foreign"
REGISTRY = "registry"
ENDPOINT = "api-endpoint"
API_VIP = "api-vip"
DOCKER_SETTINGS = "docker-settings"
MOUNT_HELPERS = "mount-helpers"


@dataclass(frozen=True)
class Finding:
    """An error or a warning that one check reports about one node."""

    check: str
    node: str
    level: Literal["error", "warning"]
    message: str
    remedy: str
    code: str = "preflight"
    """For the check `ssh`, the code of the error that kept the host from being read."""

    def __str__(self) -> str:
        return f"{self.node}: [{self.check}] {self.message}. {self.remedy}"


@dataclass(frozen=True)
class CheckResult:
    """The nodes that were checked, and all the findings."""

    nodes: tuple[str, ...]
    findings: tuple[Finding, ...]

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.level == "error")

    def excusing(self, *checks: str) -> "CheckResult":
        """Return a copy in which the errors of these checks are only warnings."""
        found = (replace(f, level="warning") if f.check in checks else f for f in self.findings)
        return replace(self, findings=tuple(found))

    def require(self) -> None:
        """Raise one error that lists every failed check, if there is any."""
        if errors := self.errors:
            raise failure(errors)


def failure(errors: Sequence[Finding]) -> KdeployError:
    """Build the error for these failed checks. A host with another tool's installation makes it a refusal.

    If the only fault is that hosts could not be read, the error is theirs, as in every other command.
    """
    if all(finding.check == SSH for finding in errors):
        return combine([KdeployError(f.message, code=f.code, node=f.node, remedy=f.remedy) for f in errors])
    lines = "\n".join(f"  {finding}" for finding in errors)
    if foreign := [finding for finding in errors if finding.check == FOREIGN]:
        return RefusedError(
            f"found a Kubernetes or etcd installation from another tool, so nothing was changed:\n{lines}",
            code="foreign_host",
            node=foreign[0].node,
        )
    names = sorted({finding.check for finding in errors if finding.check in SKIPPABLE})
    nodes = {finding.node for finding in errors}
    flags = " ".join(f"--skip-check {name}" for name in names)
    return KdeployError(
        f"{counted(len(errors), 'check')} failed:\n{lines}",
        code="preflight",
        node=nodes.pop() if len(nodes) == 1 else None,
        remedy="Fix these problems and run the command again"
        + (f", or skip the checks: {flags}" if names else "."),
    )


def skipped(names: Iterable[str], *, ignore_docker_version: bool = False) -> frozenset[str]:
    """Validate the names of checks to skip, and return them as a set.

    Each of `names` may be a comma-separated list, or `all`.
    """
    requested = {name.strip() for text in names for name in text.split(",") if name.strip()}
    if unknown := sorted(requested - {*SKIPPABLE, "all"}):
        raise InputError(
            f"{unknown[0]!r} is not a check that can be skipped",
            remedy=f"Use `all`, or one of {', '.join(SKIPPABLE)}.",
        )
    if ignore_docker_version:
        requested.add("docker-version")
    return frozenset(SKIPPABLE if "all" in requested else requested)


def without(findings: Iterable[Finding], skip: Collection[str]) -> tuple[Finding, ...]:
    """Return the findings of the checks that are not skipped, sorted by node with errors first."""
    kept = (finding for finding in findings if finding.check not in skip)
    return tuple(sorted(kept, key=lambda finding: (finding.node, finding.level)))

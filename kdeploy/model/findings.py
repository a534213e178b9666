"""The checks' names, and what they report."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kdeploy.support.errors import InputError, KdeployError, RefusedError, counted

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
    check: str
    node: str
    level: Literal["error", "warning"]
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.node}: [{self.check}] {self.message}. {self.remedy}"


@dataclass(frozen=True)
class CheckResult:
    nodes: tuple[str, ...]
    findings: tuple[Finding, ...]

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.level == "error")

    def excusing(self, *checks: str) -> "CheckResult":
        """With the errors of these checks as warnings."""
        found = (replace(f, level="warning") if f.check in checks else f for f in self.findings)
        return replace(self, findings=tuple(found))

    def require(self) -> None:
        """Raises one error that lists every failed check."""
        if errors := self.errors:
            raise failure(errors)


def failure(errors: Sequence[Finding]) -> KdeployError:
    lines = "\n".join(f"  {finding}" for finding in errors)
    if foreign := [finding for finding in errors if finding.check == FOREIGN]:
        return RefusedError(
            f"another installer has been at work here, so nothing was changed:\n{lines}",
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
        remedy="Put these right and run the command again" + (f", or waive them: {flags}" if names else "."),
    )


def skipped(names: Iterable[str], *, ignore_docker_version: bool = False) -> frozenset[str]:
    """Each of `names` may be a comma-separated list."""
    given = {name.strip() for text in names for name in text.split(",") if name.strip()}
    if unknown := sorted(given - {*SKIPPABLE, "all"}):
        raise InputError(
            f"{unknown[0]!r} is not a check that can be skipped",
            remedy=f"Use `all`, or one of {', '.join(SKIPPABLE)}.",
        )
    if ignore_docker_version:
        given.add("docker-version")
    return frozenset(SKIPPABLE if "all" in given else given)


def without(findings: Iterable[Finding], skip: Collection[str]) -> tuple[Finding, ...]:
    kept = (finding for finding in findings if finding.check not in skip)
    return tuple(sorted(kept, key=lambda finding: (finding.node, finding.level)))

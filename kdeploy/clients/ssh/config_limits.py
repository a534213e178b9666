"""Names the ssh_config lines that would change a host's login, and that kdeploy cannot honour."""

from collections.abc import Iterator

from kdeploy.clients.ssh.config_file import MISSPELT
from kdeploy.clients.ssh.config_lookup import Lookup, numeric_address
from kdeploy.clients.ssh.route import Route, Unhonoured
from kdeploy.clients.ssh.target import SshTarget


def unhonoured_lines(found: Lookup, target: SshTarget, route: Route) -> Iterator[Unhonoured]:
    """Yield the lines that apply to this host and make a difference, given what cluster.yml sets."""
    is_direct = not (route.jump or route.proxy_command)
    methods = found.value("preferredauthentications", "publickey").split(",")
    uses_files_command = bool(route.proxy_command and not target.proxy_command)
    # For each keyword: whether it matters here, and what kdeploy does instead.
    login = {
        "bindaddress": (is_direct, "the system chooses the source address"),
        "bindinterface": (is_direct, "the system chooses the interface"),
        "pkcs11provider": (not target.names_key, "load the token's keys with `ssh-add -s`"),
        "preferredauthentications": ("publickey" not in methods, "kdeploy logs in only with keys"),
        "proxyusefdpass": (uses_files_command, "the ProxyCommand must relay the connection itself"),
        "verifyhostkeydns": (not (target.host_key or target.pinned_key), "SSHFP records are not looked up"),
    }
    for keyword, (matters, instead) in login.items():
        if matters and (line := found.enabled(keyword)):
            yield Unhonoured(line.place, f"{line.written} is not supported; {instead}")
    if (line := found.line("pubkeyauthentication")) and line.value == "no":
        yield Unhonoured(line.place, f"{line.written} no is not supported; kdeploy logs in only with keys")
    if (line := found.enabled("knownhostscommand")) and not target.host_key:
        yield Unhonoured(line.place, f"{line.written} is not run", decides_host_key=True)
    if (line := found.enabled("canonicalizehostname")) and _may_be_renamed(found, is_direct):
        reason = f"{line.written} is not supported; give the host's full name"
        yield Unhonoured(line.place, reason, decides_host_key=True)
    # Whether ssh expands these depends on its version.
    for line in found.lines("include") + ([] if target.user else found.lines("user")):
        if any("%" in value or "${" in value for value in line.values):
            yield Unhonoured(line.place, f"tokens and variables in {line.written} are not expanded")
    for line in found.lines(MISSPELT):
        yield Unhonoured(line.place, f"{line.written} is not a keyword; check its spelling")


def _may_be_renamed(found: Lookup, is_direct: bool) -> bool:
    """Whether CanonicalizeHostname could give the host another name."""
    if numeric_address(found.host) or not (is_direct or found.value("canonicalizehostname") == "always"):
        return False
    is_short = found.host.count(".") <= int(found.value("canonicalizemaxdots", "1"))
    return bool(
        (is_short and found.enabled("canonicaldomains")) or found.enabled("canonicalizepermittedcnames")
    )

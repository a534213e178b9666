"""The spelling rules of names, addresses, ranges and durations. Each raises ValueError with advice."""

import ipaddress
import re
from urllib.parse import urlsplit

from kdeploy.config.problems import shown

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_DNS_NAME = re.compile(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*")
_LABEL_WORD = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_LABEL_RULE = "up to 63 letters, digits, '-', '_' and '.', starting and ending with a letter or digit"
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h|d)")
_BIND_OPTIONS = frozenset(("ro", "rw", "z", "Z", "nocopy", "consistent", "cached", "delegated")) | {
    prefix + mode for prefix in ("", "r") for mode in ("shared", "slave", "private")
}


def ip_or_none(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Parse an IP address, or return None if the text is not one."""
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def is_dns_name(text: str) -> bool:
    """Return whether the text is a lower-case DNS name, as Kubernetes requires."""
    return len(text) <= 253 and bool(_DNS_NAME.fullmatch(text))


def host(text: str) -> str:
    """Validate an IP address, a DNS name or a name from ~/.ssh/config."""
    bare = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    if (address := ip_or_none(bare)) and re.fullmatch(r"[\w:.%-]+", bare, re.ASCII):
        return str(address)
    if re.fullmatch(r"[0-9.]+", text):
        raise ValueError(
            f"{shown(text)} is not an IP address: write four numbers from 0 to 255, without leading zeros"
        )
    if not re.fullmatch(r"\w[\w.-]{0,252}", text, re.ASCII):
        raise ValueError(
            f"{shown(text.rpartition('@')[2])} must be an IP address or a host name alone, "
            "with no user, port, scheme or prefix length"
        )
    return text


def ip(text: str) -> str:
    """Validate an IP address, and return it in its normal form."""
    if address := ip_or_none(text):
        return str(address)
    raise ValueError(f"{shown(text)} is not an IP address")


def ipv4(text: str) -> str:
    """Validate an IPv4 address."""
    if ":" in ip(text):
        raise ValueError(f"{shown(text)} is IPv6, and this address has to be IPv4")
    return text


def domain(text: str) -> str:
    """Validate a DNS name, and return it in lower case without a final dot."""
    name = text.lower().removesuffix(".")
    if not is_dns_name(name):
        raise ValueError(f"{shown(text)} is not a DNS name: use letters, digits, '-' and '.'")
    return name


def dns_label(text: str) -> str:
    """Validate one lower-case DNS label."""
    if not re.fullmatch(_DNS_LABEL, text):
        raise ValueError(f"{shown(text)} is not a name of up to 63 lower-case letters, digits and '-'")
    return text


def certificate_name(text: str) -> str:
    """Validate a certificate's alternative name: a host, an IP address or a wildcard."""
    if text.startswith("*."):
        return "*." + domain(text[2:])
    return host(text).lower().removesuffix(".")


def split_port(text: str) -> tuple[str, int | None]:
    """Split `host[:port]` into a validated host and its port, or None."""
    match = re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,9})", text)
    if not match:
        return host(text), None
    if not 0 < int(match[2]) < 65536:
        raise ValueError(f"port {match[2]} is not between 1 and 65535")
    return host(match[1]), int(match[2])


def join_port(name: str, port: int | None) -> str:
    """Return `host[:port]`, with brackets around an IPv6 address."""
    return (f"[{name}]" if ":" in name else name) + (f":{port}" if port else "")


def endpoint(text: str) -> str:
    """Validate `host[:port]`, and return it without `https://` or a final slash."""
    return join_port(*split_port(text.lower().removeprefix("https://").removesuffix("/")))


def name_server(text: str) -> str:
    """Validate an IP address with an optional port."""
    name, port = split_port(text)
    return join_port(ip(name), port) if port else ip(name)


def url(text: str) -> str:
    """Validate an HTTP or HTTPS URL. The message leaves the text out, since a URL can hold a password."""
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\s\x00-\x1f]", text):
        raise ValueError("must be a URL such as https://host.example.com:8443, without spaces")
    return text


def registry(text: str) -> str:
    """Validate a registry, and return it as `host[:port][/path]`.

    Docker Hub's other names become docker.io.
    """
    server, _, path = re.sub(r"^https?://", "", text).rstrip("/").partition("/")
    if "@" in text or not re.fullmatch(r"([a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*)?", path):
        raise ValueError(
            "must be a registry as host[:port][/path], with a lower-case path and no credentials"
        )
    server = endpoint(server)
    if server in ("index.docker.io", "registry-1.docker.io"):
        server = "docker.io"
    return server if path in ("", "v1", "v2") else f"{server}/{path}"


def image(text: str) -> str:
    """Validate a container image's name."""
    repository = r"([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?/)?[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*"
    if not re.fullmatch(repository + r"(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?", text, re.ASCII):
        raise ValueError(f"{shown(text)} is not an image name such as registry.example.com/team/image:tag")
    return text


def cluster_range(text: str) -> str:
    """Validate an IPv4 range, which an IPv6 one may follow after a comma."""
    parts = [part.strip() for part in text.split(",")]
    try:
        networks = [ipaddress.ip_network(part, strict=False) for part in parts if "/" in part]
    except ValueError:
        networks = []
    if len(networks) != len(parts):
        raise ValueError(f"{shown(text)} is not an IPv4 CIDR such as 10.42.0.0/16")
    if [network.version for network in networks] not in ([4], [4, 6]):
        raise ValueError(
            "must be one IPv4 CIDR or, for dual stack, an IPv4 CIDR followed by an IPv6 CIDR, as in "
            "10.42.0.0/16,fd00:42::/56"
        )
    return ",".join(map(str, networks))


def ipv4_part(ranges: str) -> ipaddress.IPv4Network:
    """Return the IPv4 network of a validated `cluster_range`."""
    return ipaddress.IPv4Network(ranges.partition(",")[0])


def ipv6_part(ranges: str) -> ipaddress.IPv6Network | None:
    """Return the IPv6 network of a validated `cluster_range`, or None."""
    return ipaddress.IPv6Network(text) if (text := ranges.partition(",")[2]) else None


def port_range(text: str) -> str:
    """Validate a range of ports, such as `30000-32767`."""
    match = re.fullmatch(r"([0-9]{1,5}) *- *([0-9]{1,5})", text)
    if not match or not 0 < int(match[1]) <= int(match[2]) < 65536:
        raise ValueError(f"{shown(text)} is not a port range such as 30000-32767")
    return f"{int(match[1])}-{int(match[2])}"


def seconds(text: str) -> float:
    """Parse a duration such as `90`, `5m` or `1h30m` into seconds."""
    spelled = text + "s" if text[-1:].isdigit() and not re.search("[a-z]", text) else text
    if not spelled or _DURATION_PART.sub("", spelled):
        raise ValueError(f"{shown(text)} is not a duration such as 90, 90s, 5m or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in _DURATION_PART.findall(spelled))


def label_key(text: str) -> str:
    """Validate the key of a Kubernetes label or taint."""
    prefix, slash, name = text.rpartition("/")
    if not _LABEL_WORD.fullmatch(name) or (slash and not is_dns_name(prefix)):
        raise ValueError(f"{shown(text)} is not a valid key: use an optional dns.prefix/ and {_LABEL_RULE}")
    return text


def label_value(text: str) -> str:
    """Validate the value of a Kubernetes label or taint, which may be empty."""
    if text and not _LABEL_WORD.fullmatch(text):
        raise ValueError(f"{shown(text)} is not a value that Kubernetes accepts: use {_LABEL_RULE}")
    return text


def flag_name(text: str) -> str:
    """Validate a flag's name, and return it without leading dashes."""
    name = text.lstrip("-")
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ValueError("is not a flag name; write `name: value`, with no spaces or '=' in the name")
    return name


def variable(text: str) -> str:
    """Validate an environment variable, written as `NAME=value`."""
    if not re.match(r"[A-Za-z_][\w.-]*=", text, re.ASCII):
        raise ValueError("must be written NAME=value")
    return text


def bind(text: str) -> str:
    """Validate a Docker bind mount. A lone path is Docker's anonymous volume."""
    parts = text.split(":")
    source, target = parts[0], parts[min(1, len(parts) - 1)]
    is_volume = re.fullmatch(r"[A-Za-z0-9][\w.-]+", source, re.ASCII)
    if len(parts) > 3 or not (source.startswith("/") or is_volume) or not re.match("/+[^/]", target):
        raise ValueError(f"{shown(text)} is not a Docker bind: write /host/path:/container/path[:options]")
    if len(parts) == 3 and (unknown := set(parts[2].split(",")) - _BIND_OPTIONS):
        raise ValueError(f"{shown(min(unknown))} is not a bind option such as ro, rw, z or rshared")
    return text


def host_path(text: str) -> str:
    """Validate and normalize an absolute path on a host.

    It goes into unit files and Docker binds, so characters that have a meaning there are refused.
    """
    if not re.fullmatch(r"/[\w./+@~-]*", text, re.ASCII) or ".." in text.split("/"):
        raise ValueError(f"{shown(text)} must be an absolute path of letters, digits and . _ - + @ ~ /")
    return "/" + "/".join(part for part in text.split("/") if part not in ("", "."))


def interface(text: str) -> str:
    """Validate a network interface's name."""
    if not re.fullmatch(r"\w[\w.@:-]{0,14}", text, re.ASCII):
        raise ValueError(f"{shown(text)} is not a network interface name such as eth0")
    return text


def one_line(text: str) -> str:
    """Validate that the text is one line, without control characters."""
    if re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", text):
        raise ValueError("must be one line of printable text")
    return text


def user(text: str) -> str:
    """Validate an SSH user's name."""
    if not re.fullmatch(r"\w[\w.@\\+:$-]*", text):
        raise ValueError(f"{shown(text)} is not a user name")
    return text

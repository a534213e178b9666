"""The proxy variables of a host's services."""

import re
from collections.abc import Iterable, Mapping

from kdeploy.config import ClusterConfig


def variables(config: ClusterConfig, dockers: Mapping[str, str], nodes: Iterable[str] = ()) -> dict[str, str]:
    """Return HTTP_PROXY, HTTPS_PROXY and NO_PROXY for a host's services, or nothing without a proxy.

    `dockers` are the variables of the host's Docker, which stand in for what cluster.yml does not set. `nodes`
    are names and addresses to exempt.
    """
    proxy = config.proxy
    exempt = list(proxy.no_proxy) if proxy else []
    if proxy and (proxy.http or proxy.https):
        urls = {"HTTP_PROXY": proxy.http, "HTTPS_PROXY": proxy.https}
    else:
        urls = {name: dockers.get(name) for name in ("HTTP_PROXY", "HTTPS_PROXY")}
        exempt += re.findall(r"[^,\s]+", dockers.get("NO_PROXY", ""))
    if not any(urls.values()):
        return {}
    services = config.services
    exempt += ["localhost", "127.0.0.1", ".svc", f".{services.kubelet.cluster_domain}"]
    exempt += [*services.ranges, *nodes]
    return {name: url for name, url in urls.items() if url} | {"NO_PROXY": ",".join(dict.fromkeys(exempt))}


def environment_file(values: Mapping[str, str]) -> str:
    """Return the text of a systemd EnvironmentFile."""
    escaped = {name: re.sub(r'["\\`$]', r"\\\g<0>", value) for name, value in values.items()}
    return "".join(f'{name}="{value}"\n' for name, value in escaped.items())

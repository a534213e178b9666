"""The pod network of the tools that bring none."""

import json

from kdeploy.lab.host import Host


def bridge(host: Host) -> str:
    """A CNI configuration that is enough for the node to be Ready."""
    ipam = {"type": "host-local", "subnet": f"10.42.{host.number}.0/24"}
    plugin = {"type": "bridge", "isDefaultGateway": True, "ipam": ipam}
    return json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [plugin]})

"""Restores the iptables rules for pods' `hostPort`s, which are written only when a pod starts."""

import base64
import json
from shlex import quote

from kdeploy.plan.actions import RestoreHostPorts
from kdeploy.steps.context import Context

_PLUGINS = "/opt/cni/bin"


def restore_host_ports(context: Context, node: str, action: RestoreHostPorts) -> None:
    """Call the portmap plugin for each pod again, with what the runtime has recorded of its first call."""
    root = context.host(node).root
    for path in action.records:
        if not (text := root.run(f"cat {quote(path)} 2>/dev/null || true")):
            continue  # the pod has gone since
        record = json.loads(text)
        network = json.loads(base64.b64decode(record["config"]))
        namespace = next(entry["sandbox"] for entry in record["result"]["interfaces"] if entry.get("sandbox"))
        for plugin in (plugin for plugin in network["plugins"] if plugin["type"] == "portmap"):
            request = plugin | {
                "name": network["name"],
                "cniVersion": network["cniVersion"],
                "prevResult": record["result"],
                "runtimeConfig": {"portMappings": record["capabilityArgs"]["portMappings"]},
            }
            root.run(
                f"printf %s {quote(json.dumps(request))} | CNI_COMMAND=ADD CNI_PATH={_PLUGINS} "
                f"CNI_CONTAINERID={quote(record['containerId'])} CNI_NETNS={quote(namespace)} "
                f"CNI_IFNAME={quote(record['ifName'])} {_PLUGINS}/portmap >&2",
                remedy="Delete the pods on this node that use a `hostPort`. Their replacements get new "
                "iptables rules.",
            )

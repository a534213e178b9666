"""The metrics-server add-on, which serves `kubectl top` and autoscaling."""

from kdeploy.desired.addons.declaration import AddonInputs, BuiltinAddon
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json


def _objects(inputs: AddonInputs) -> list[Json]:
    monitoring = inputs.cluster.config.monitoring
    flags = {
        "cert-dir": "/tmp",
        "secure-port": 10250,
        "metric-resolution": "15s",
        "kubelet-preferred-address-types": "InternalIP",
        "kubelet-use-node-status-port": "true",
    }
    # It refuses to be given both a CA and the flag that skips verification.
    if monitoring.options.get("kubelet-insecure-tls", "false") == "false":
        flags["kubelet-certificate-authority"] = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
    objects = placement.from_template(
        "metrics-server",
        image=inputs.cluster.images["metrics_server"],
        replicas=monitoring.replicas,
        arguments=placement.arguments(flags, monitoring.options),
    )
    [deployment] = placement.of_kind(objects, "Deployment")
    placement.place(deployment, monitoring, monitoring.metrics_server_priority_class_name)
    return objects


ADDONS = [
    BuiltinAddon(
        name="metrics-server",
        is_wanted=lambda config: config.monitoring.provider != "none",
        objects=_objects,
        images=lambda _, images: [images["metrics_server"]],
        is_urgent=True,  # it serves nothing until its second scrape
    )
]
